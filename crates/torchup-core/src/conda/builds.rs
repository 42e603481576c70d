//! conda-forge's builds of torch, judged by the same selection as wheels, but with their own kernels and pairings.

use super::{Package, version};
use crate::catalog::{Build, Catalog, Confidence, FAMILY};
use crate::project::conda::CondaSpec;
use crate::python::PythonVersion;
use crate::select::{self, Builder, Pin, Request, Selection, Source, Sources};
use crate::target::Target;
use crate::version::{MajorMinor, Variant, series, without_label};
use crate::wheel::Wheel;

/// conda's names for [`FAMILY`].
pub const NAMES: [&str; 3] = ["pytorch", "torchvision", "torchaudio"];
/// Tells the builds for a Jetson from those for Arm servers, which have the same names up to their hashes.
const ARM_VARIANT: &str = "arm-variant";
const TEGRA: &str = "tegra";
/// From this CUDA on, one build serves both.
const FIRST_WITHOUT_TEGRA: u32 = 13;

/// From a build string such as `cuda129_mkl_py313_h623d66f_303` or `cpu_generic_py311_0`.
fn variant(build: &str) -> Option<Variant> {
    match build.split_once("cuda") {
        Some((_, rest)) => {
            let digits = rest.trim_start_matches('_').split(|c: char| !c.is_ascii_digit()).next()?;
            format!("cu{digits}").parse().ok()
        }
        None => build.contains("cpu").then_some(Variant::Cpu),
    }
}

fn needs<'a>(package: &'a Package, name: &'a str) -> impl Iterator<Item = CondaSpec> + 'a {
    let of_name = package.depends.iter().filter(move |need| need.split(' ').next() == Some(name));
    of_name.filter_map(|need| need.parse().ok())
}

/// The wheel that this package is like. Its location is the package's exact spec.
fn as_wheel(package: &Package) -> Option<Wheel> {
    let name = FAMILY[NAMES.iter().position(|name| *name == package.name)?];
    let minor = package.build.split_once("py3")?.1.split(|c: char| !c.is_ascii_digit()).next()?;
    let is_threaded =
        package.depends.iter().any(|need| need.starts_with("python_abi") && need.ends_with('t'));
    let (version, variant, abi) =
        (&package.version, variant(&package.build)?, if is_threaded { "t" } else { "" });
    let floor =
        |need: &String| need.strip_prefix("__glibc >=")?.split(',').next()?.parse::<MajorMinor>().ok();
    let glibc = package.depends.iter().filter_map(floor).max();
    let glibc = glibc.map(|glibc| format!(".manylinux_{}_{}", glibc.major, glibc.minor)).unwrap_or_default();
    Wheel::parse(
        &format!("{name}-{version}+{variant}-cp3{minor}-cp3{minor}{abi}-any{glibc}.whl"),
        package.exact_spec(),
    )
}

/// The packages that are for this kind of machine, each with the wheel that it is like.
pub(crate) struct Offer<'a> {
    packages: Vec<(&'a Package, Wheel)>,
    is_for_jetson: bool,
}

impl<'a> Offer<'a> {
    fn new(packages: &'a [Package], target: &Target) -> Self {
        let is_for_jetson = target.cards.iter().any(|card| card.capability.is_early_jetson());
        // An env's packages come without their dependencies, but `arm-variant` is then among them.
        let has_tegra = packages.iter().any(|package| package.name == ARM_VARIANT && package.build == TEGRA);
        let is_for_machine = |(package, wheel): &(&Package, Wheel)| {
            let is_tegra =
                has_tegra || needs(package, ARM_VARIANT).any(|need| need.build.as_deref() == Some(TEGRA));
            let cuda = wheel.variant.as_ref().and_then(Variant::cuda);
            cuda.is_none_or(|cuda| cuda.major >= FIRST_WITHOUT_TEGRA || is_tegra == is_for_jetson)
        };
        let all = packages.iter().filter_map(|package| Some((package, as_wheel(package)?)));
        Self { packages: all.filter(is_for_machine).collect(), is_for_jetson }
    }

    /// `like` is the nearest of PyTorch's own builds, which stands in where the catalog has no row.
    pub fn build(&self, like: Build, catalog: &Catalog, target: &Target) -> Build {
        let Some(cuda) = like.variant.cuda() else {
            return Build { confidence: Confidence::Verified, on_pypi: false, ..like };
        };
        let is_tegra = self.is_for_jetson && cuda.major < FIRST_WITHOUT_TEGRA;
        let row = catalog.conda_forge.iter().find(|row| {
            row.cuda.contains(&cuda)
                && row.tegra == is_tegra
                && row.platform.is_none_or(|platform| platform == target.platform)
                && row.from.is_none_or(|first| series(&like.torch) >= first)
        });
        match row {
            Some(row) => {
                Build { sass: row.sass.clone(), confidence: Confidence::Verified, on_pypi: false, ..like }
            }
            None => Build { confidence: Confidence::Assumed, on_pypi: false, ..like },
        }
    }

    /// The builds of a companion whose own dependencies admit this torch, best first.
    pub fn companions(&self, name: &str, torch: &Pin, python: PythonVersion) -> Vec<Pin> {
        let is_torch = |(_, wheel): &&(&Package, Wheel)| Some(&wheel.location) == torch.location.as_ref();
        let Some((torch, torch_wheel)) = self.packages.iter().find(is_torch) else { return Vec::new() };
        let cuda = |wheel: &Wheel| wheel.variant.as_ref().and_then(Variant::cuda);
        let pairs = |(package, wheel): &&(&Package, Wheel)| {
            let is_same_kind = match cuda(wheel).zip(cuda(torch_wheel)) {
                Some((own, torchs)) => own.major == torchs.major && own <= torchs,
                None => wheel.variant == torch_wheel.variant,
            };
            wheel.name == name
                && is_same_kind
                && wheel.fits_python(python)
                && needs(package, NAMES[0]).all(|need| need.admits(&torch.version, &torch.build))
        };
        let mut found: Vec<_> = self.packages.iter().filter(pairs).collect();
        found.sort_by(|(one, one_wheel), (other, other_wheel)| {
            version::compare(&other.version, &one.version).then(cuda(other_wheel).cmp(&cuda(one_wheel)))
        });
        let pin = |(_, wheel): &(&Package, Wheel)| Pin {
            name: name.to_owned(),
            version: Some(wheel.version.clone()),
            source: Source::Conda,
            location: Some(wheel.location.clone()),
            wanted: false,
        };
        found.into_iter().map(pin).collect()
    }
}

/// `packages` are what the channel offers, best first. Each pin's location is the spec to install.
pub fn select(request: &mut Request, packages: &[Package]) -> Selection {
    let offer = Offer::new(packages, request.target);
    let wheels = offer.packages.iter().map(|(_, wheel)| wheel.clone()).collect();
    request.sources = Sources { wheels, ..Sources::default() };
    request.installed.clear();
    let mut selection = select::select_built_by(request, Builder::CondaForge(&offer));
    selection.rejected.iter_mut().for_each(|lost| lost.source = Source::Conda);
    if let Some(choice) = &mut selection.choice {
        choice.source = Source::Conda;
        // conda's package brings the triton that it was built for.
        choice.triton = None;
        for pin in &mut choice.family {
            (pin.source, pin.version) = (Source::Conda, pin.version.as_ref().map(without_label));
        }
    }
    selection
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_build_string_gives_the_variant_and_the_python() {
        let wheel = |name: &str, build: &str| {
            let package =
                Package { name: name.into(), version: "2.5.1".into(), build: build.into(), depends: vec![] };
            let fits = |wheel: &Wheel| wheel.fits_python("3.11".parse().unwrap());
            as_wheel(&package).filter(fits).map(|wheel| format!("{} {}", wheel.name, wheel.version))
        };
        assert_eq!(wheel("pytorch", "cuda126_generic_py311_h03c30a9_208").unwrap(), "torch 2.5.1+cu126");
        assert_eq!(wheel("torchvision", "cuda118py311habec9e3_0").unwrap(), "torchvision 2.5.1+cu118");
        assert_eq!(wheel("torchaudio", "cuda_126py311h1_0").unwrap(), "torchaudio 2.5.1+cu126");
        assert_eq!(wheel("pytorch", "cpu_mkl_py311_h1_100").unwrap(), "torch 2.5.1+cpu");
        assert_eq!(wheel("pytorch", "cuda126_generic_py312_h1_0"), None);
    }
}
