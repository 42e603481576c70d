//! What the package index, and the wheel itself, say of a release.

use std::collections::BTreeMap;
use std::path::Path;

use torchup_core::catalog::{COMPANIONS, LiveRelease};
use torchup_core::env::variant_in_version_py;
use torchup_core::machine::Platform;
use torchup_core::msg;
use torchup_core::python::PythonVersion;
use torchup_core::requirement::Requirement;
use torchup_core::resolve::{Builds, Query, Resolver, Terms};
use torchup_core::version::{MajorMinor, Variant, Version, show_specifiers};
use torchup_host::net::Network;
use torchup_host::places;
use torchup_host::storage::{Storage, StorageOptions};
use torchup_host::uv::resolver::Versions;
use torchup_host::uv::settings::Settings;
use torchup_host::uv::{self, Uv};

use crate::Result;

/// The wheel that is opened. The others are known by their metadata.
pub const MEASURED: Platform = Platform::LinuxX86_64;
const ANY_GLIBC: Option<MajorMinor> = Some(MajorMinor::new(2, 40));

#[derive(Debug, Clone)]
pub struct Evidence {
    pub torch: Version,
    pub pythons: BTreeMap<Platform, Vec<PythonVersion>>,
    /// The CUDA variant of PyPI's wheel, on each platform whose metadata names one.
    pub pypi: BTreeMap<Platform, Variant>,
    /// The newest of each that the metadata allows, which may be too new: theirs does not protect them.
    pub companions: BTreeMap<&'static str, Version>,
    pub triton: Option<String>,
    pub sass: Vec<u32>,
    pub ptx: Vec<u32>,
}

pub struct Index(Uv);

/// The `sm_` and `compute_` numbers in the list that `torch.cuda.get_arch_list` reads.
fn architectures(library: &[u8]) -> (Vec<u32>, Vec<u32>) {
    let list = regex::bytes::Regex::new(r"(?-u)sm_\d+[af]?(?: (?:sm|compute)_\d+[af]?)+").unwrap();
    let longest = list.find_iter(library).max_by_key(regex::bytes::Match::len);
    let names = String::from_utf8_lossy(longest.map_or(&[], |found| found.as_bytes()));
    let numbers = |prefix| {
        let numbers: std::collections::BTreeSet<u32> =
            names.split(' ').filter_map(|name| name.strip_prefix(prefix)?.parse().ok()).collect();
        numbers.into_iter().collect()
    };
    (numbers("sm_"), numbers("compute_"))
}

impl Index {
    pub fn new() -> Result<Self> {
        let settings = Settings::of_user()?;
        let program = uv::find().map_or_else(|| uv::install_privately(&settings), Ok)?;
        let storage = Storage::resolve(&StorageOptions::default())?;
        let network = Network::new(&settings, &[], std::sync::Arc::new(|warning| eprintln!("{warning}")))?;
        Ok(Self(Uv::new(program, settings, &storage, &network)?))
    }

    fn resolve(
        &self,
        requirements: &[String],
        platform: Platform,
        python: PythonVersion,
        alone: bool,
    ) -> Option<Vec<(String, Version)>> {
        let terms =
            Terms { platform: Some((platform, ANY_GLIBC)), builds: Builds::Refused, ..Terms::default() };
        let query = Query::new(requirements.iter().map(|line| Requirement::own(line)), terms);
        let resolved = Versions(&self.0).resolve(&Query { no_dependencies: alone, ..query }, python).ok()?;
        resolved.into_iter().map(|package| Some((package.name, package.version?))).collect()
    }

    /// Oldest first.
    pub fn releases_after(&self, known: &Version) -> Vec<Version> {
        let mut newer: Vec<Version> = Vec::new();
        loop {
            let range = [format!(
                "torch>{known}{}",
                newer.first().map(|next| format!(",<{next}")).unwrap_or_default()
            )];
            let newest = |python| Some(self.resolve(&range, MEASURED, python, true)?.pop()?.1);
            let Some(release) = PythonVersion::all().into_iter().filter_map(newest).max() else {
                return newer;
            };
            newer.insert(0, release);
        }
    }

    fn unpack(&self, torch: &Version, python: PythonVersion, folder: &Path) -> Result<()> {
        let mut command =
            self.0.command(&["pip", "install", "--no-deps", "--python-platform", "x86_64-manylinux_2_40"]);
        command
            .args(["--python-version", &python.to_string(), &format!("torch==={torch}"), "--target"])
            .arg(folder);
        eprintln!("opening the wheel of torch {torch}");
        Ok(Uv::run(&mut command, msg!("uv-install-failed"), &mut |_| ()).map(drop)?)
    }

    pub fn examine(&self, torch: &Version) -> Result<Evidence> {
        let pin = format!("torch=={torch}");
        let has_wheel =
            |platform, python| self.resolve(std::slice::from_ref(&pin), platform, python, true).is_some();
        let on = |platform| {
            (
                platform,
                PythonVersion::all()
                    .into_iter()
                    .filter(|&python| has_wheel(platform, python))
                    .collect::<Vec<_>>(),
            )
        };
        let mut pythons: BTreeMap<Platform, Vec<PythonVersion>> = Platform::ALL.into_iter().map(on).collect();
        let python = *pythons[&MEASURED].first().ok_or(format!("the index has no wheel of torch {torch}"))?;
        for versions in pythons.values_mut() {
            versions.sort();
        }

        let cuda_on = |platform| {
            let live = LiveRelease::from_resolution(&self.resolve(
                std::slice::from_ref(&pin),
                platform,
                python,
                false,
            )?)?;
            Some((platform, Variant::Cuda(live.cuda?)))
        };
        let mut pypi: BTreeMap<Platform, Variant> = Platform::ALL.into_iter().filter_map(cuda_on).collect();
        let companion = |name: &'static str| {
            let resolved = self.resolve(&[pin.clone(), name.to_owned()], MEASURED, python, false)?;
            Some((name, resolved.into_iter().find(|(found, _)| found == name)?.1))
        };

        let folder = tempfile::tempdir()?;
        self.unpack(torch, python, folder.path())?;
        let variant =
            variant_in_version_py("torch", &std::fs::read_to_string(folder.path().join("torch/version.py"))?);
        pypi.extend(variant.map(|variant| (MEASURED, variant)));
        let (sass, ptx) = architectures(&std::fs::read(folder.path().join("torch/lib/libtorch_python.so"))?);
        let metadata: String = places::entries(folder.path())
            .iter()
            .flat_map(|path| std::fs::read_to_string(path.join("METADATA")))
            .collect();
        let mut needs = metadata
            .lines()
            .filter_map(|line| line.strip_prefix("Requires-Dist:")?.trim().parse::<Requirement>().ok());
        let triton =
            needs.find(|need| need.name() == "triton").map(|need| show_specifiers(need.specifiers()));
        Ok(Evidence {
            torch: torch.clone(),
            pythons,
            pypi,
            companions: COMPANIONS.into_iter().filter_map(companion).collect(),
            triton,
            sass,
            ptx,
        })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_longest_list_is_the_build_s_own() {
        let library = b"sm_80 sm_90\0\xffsm_120 sm_75 sm_90a sm_100 compute_120\0";
        assert_eq!(super::architectures(library), (vec![75, 100, 120], vec![120]));
    }
}
