//! What is known of PyTorch's builds, NVIDIA's drivers and NVIDIA's cards: `data/catalog.toml`.

mod defects;
mod hardware;
mod newer;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use defects::Defect;
pub use hardware::{Architecture, DriverRow, DriverSupport};
pub use newer::LiveRelease;

use crate::machine::{Capability, Platform};
use crate::python::PythonVersion;
use crate::version::{MajorMinor, Variant, Version, VersionSpecifiers, series};

/// The packages that are built against one build of torch.
pub const COMPANIONS: [&str; 2] = ["torchvision", "torchaudio"];
pub const FAMILY: [&str; 3] = ["torch", "torchvision", "torchaudio"];

#[derive(Debug, Clone, Deserialize)]
pub struct Catalog {
    pub format: u32,
    pub as_of: String,
    /// Oldest first.
    pub releases: Vec<Release>,
    pub builds: Vec<BuildRow>,
    pub conda_forge: Vec<CondaForgeRow>,
    pub defects: Vec<Defect>,
    pub drivers: Vec<DriverRow>,
    pub architectures: Vec<Architecture>,
    pub cards: BTreeMap<Capability, Vec<String>>,
    pub sources: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Release {
    pub torch: Version,
    /// The versions that pair with this torch, best first.
    pub torchvision: Vec<Version>,
    pub torchaudio: Vec<Version>,
    pub triton: Option<VersionSpecifiers>,
    pub triton_python_below: Option<PythonVersion>,
    /// Where PyPI's wheel is not the CPU build.
    pub pypi: BTreeMap<Platform, Variant>,
    pythons: Pythons,
    #[serde(default)]
    pythons_on: BTreeMap<Platform, Pythons>,
    /// A Python that torch has wheels for and its companions do not.
    pub no_companions_for: Option<PythonVersion>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
struct Pythons(Vec<PythonVersion>);

impl TryFrom<String> for Pythons {
    type Error = crate::message::Message;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.split_whitespace().map(str::parse).collect::<Result<_, _>>().map(Self)
    }
}

impl Release {
    pub fn pythons(&self, platform: Platform) -> &[PythonVersion] {
        &self.pythons_on.get(&platform).unwrap_or(&self.pythons).0
    }

    pub fn pypi_variant(&self, platform: Platform) -> Variant {
        self.pypi.get(&platform).cloned().unwrap_or(Variant::Cpu)
    }

    pub fn companion(&self, name: &str) -> &[Version] {
        match name {
            "torchvision" => &self.torchvision,
            "torchaudio" => &self.torchaudio,
            _ => &[],
        }
    }

    /// What torch itself asks of triton there, if anything.
    pub fn triton_for(&self, platform: Platform, python: PythonVersion) -> Option<&VersionSpecifiers> {
        let applies = platform == Platform::LinuxX86_64
            && self.triton_python_below.is_none_or(|limit| python.minor < limit.minor);
        self.triton.as_ref().filter(|_| applies)
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BuildRow {
    pub platform: Platform,
    pub variant: Variant,
    pub series: Vec<MajorMinor>,
    #[serde(default)]
    pub sass: Vec<u32>,
    #[serde(default)]
    pub ptx: Vec<u32>,
    pub glibc: Option<MajorMinor>,
    pub macos: Option<MajorMinor>,
    pub confidence: Confidence,
    pub sources: Vec<String>,
}

/// The kernels of conda-forge's builds for some versions of CUDA. The first row that fits counts.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CondaForgeRow {
    pub cuda: Vec<MajorMinor>,
    pub platform: Option<Platform>,
    /// The first series of torch that it holds for.
    pub from: Option<MajorMinor>,
    /// The build for a Jetson.
    #[serde(default)]
    pub tegra: bool,
    pub sass: Vec<u32>,
    pub sources: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Confidence {
    Measured,
    Verified,
    Reported,
    Inferred,
    Recalled,
    /// Not in the catalog: taken from the nearest build that is.
    Assumed,
}

impl Confidence {
    pub fn is_certain(self) -> bool {
        matches!(self, Self::Measured | Self::Verified | Self::Reported)
    }
}

/// One release of torch, for one platform and one variant.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Build {
    /// With no label.
    pub torch: Version,
    pub variant: Variant,
    pub sass: Vec<u32>,
    pub glibc: Option<MajorMinor>,
    pub macos: Option<MajorMinor>,
    pub on_pypi: bool,
    pub confidence: Confidence,
}

impl Build {
    pub fn has_kernels(&self, card: Capability) -> bool {
        self.variant.cuda().is_some_and(|cuda| self.sass.iter().any(|&code| card.runs(code, cuda)))
    }
}

/// Whether this torch was built against NumPy 1, and so cannot talk to NumPy 2.
pub fn needs_numpy_1(torch: &Version, platform: Platform) -> bool {
    let first_with_2 = if platform == Platform::WindowsX86_64 { [2, 4, 1] } else { [2, 3, 0] };
    torch.only_release() < Version::new(first_with_2)
}

static EMBEDDED: LazyLock<Catalog> = LazyLock::new(|| {
    Catalog::parse(include_str!("../../data/catalog.toml")).expect("a test parses the embedded catalog")
});

impl Catalog {
    pub fn embedded() -> &'static Self {
        &EMBEDDED
    }

    pub fn parse(text: &str) -> Result<Self, toml::de::Error> {
        toml::from_str(text)
    }

    pub fn release(&self, torch: &Version) -> Option<&Release> {
        self.releases.iter().find(|release| release.torch == *torch)
    }

    pub fn oldest(&self) -> &Release {
        &self.releases[0]
    }

    pub fn newest(&self) -> &Release {
        &self.releases[self.releases.len() - 1]
    }

    pub fn builds_of<'a>(
        &'a self,
        release: &'a Release,
        platform: Platform,
    ) -> impl Iterator<Item = Build> + 'a {
        let (series, on_pypi) = (series(&release.torch), release.pypi_variant(platform));
        let rows =
            self.builds.iter().filter(move |row| row.platform == platform && row.series.contains(&series));
        rows.map(move |row| Build {
            torch: release.torch.clone(),
            variant: row.variant.clone(),
            sass: row.sass.clone(),
            glibc: row.glibc,
            macos: row.macos,
            on_pypi: row.variant == on_pypi,
            confidence: row.confidence,
        })
    }

    /// The catalog's row for a build, or else the nearest row, marked as assumed.
    pub fn build(&self, torch: &Version, variant: &Variant, platform: Platform) -> Build {
        let release = self.release(torch);
        let known =
            release.and_then(|release| self.builds_of(release, platform).find(|b| b.variant == *variant));
        known.unwrap_or_else(|| {
            let nearest = self.nearest_row(series(torch), variant, platform);
            Build {
                torch: torch.clone(),
                variant: variant.clone(),
                sass: nearest.map(|row| row.sass.clone()).unwrap_or_default(),
                glibc: None,
                macos: None,
                on_pypi: false,
                confidence: Confidence::Assumed,
            }
        })
    }

    /// The same CUDA major matters most, then the CUDA minor, then the release.
    fn nearest_row(&self, torch: MajorMinor, variant: &Variant, platform: Platform) -> Option<&BuildRow> {
        let number = |version: MajorMinor| u64::from(version.major) * 100 + u64::from(version.minor);
        let distance = |a, b| number(a).abs_diff(number(b));
        let same_kind = |row: &&BuildRow| {
            row.platform == platform && row.variant.cuda().is_some() == variant.cuda().is_some()
        };
        self.builds.iter().filter(same_kind).min_by_key(|row| {
            let cuda = row.variant.cuda().zip(variant.cuda()).map(|(a, b)| distance(a, b));
            (cuda, row.series.iter().map(|&series| distance(series, torch)).min())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_embedded_catalog_holds_together() {
        let catalog = Catalog::embedded();
        assert!(catalog.releases.is_sorted_by_key(|release| &release.torch));
        for release in &catalog.releases {
            for platform in
                Platform::ALL.into_iter().filter(|&platform| !release.pythons(platform).is_empty())
            {
                let on_pypi = catalog.builds_of(release, platform).filter(|build| build.on_pypi).count();
                assert_eq!(on_pypi, 1, "{} on {platform}", release.torch);
            }
        }
        for row in &catalog.builds {
            assert_eq!(row.variant.cuda().is_some(), !row.sass.is_empty(), "{row:?}");
            assert!(
                row.variant.cuda().is_none_or(|cuda| catalog.drivers.iter().any(|d| d.cuda == cuda)),
                "{row:?}"
            );
            assert!(row.sources.iter().all(|source| catalog.sources.contains_key(source)), "{row:?}");
        }
        let of_defects = catalog.defects.iter().map(|defect| &defect.sources);
        for sources in catalog.conda_forge.iter().map(|row| &row.sources).chain(of_defects) {
            assert!(!sources.is_empty() && sources.iter().all(|source| catalog.sources.contains_key(source)));
        }
    }

    #[test]
    fn an_unknown_build_borrows_from_the_nearest() {
        let build = Catalog::embedded().build(
            &"2.40.0".parse().unwrap(),
            &"cu139".parse().unwrap(),
            Platform::LinuxX86_64,
        );
        assert_eq!(build.confidence, Confidence::Assumed);
        assert!(build.has_kernels(Capability(120)) && !build.has_kernels(Capability(70)));
    }
}
