//! conda-forge's builds of torch, judged by the same selection as wheels.

use super::Package;
use crate::catalog::FAMILY;
use crate::select::{self, Builder, Request, Selection, Source, Sources};
use crate::version::{Variant, without_label};
use crate::wheel::Wheel;

/// conda's names for [`FAMILY`].
pub const NAMES: [&str; 3] = ["pytorch", "torchvision", "torchaudio"];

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

/// The wheel that this package is like. Its location is the package's exact spec.
fn as_wheel(package: &Package) -> Option<Wheel> {
    let name = FAMILY[NAMES.iter().position(|name| *name == package.name)?];
    let minor = package.build.split_once("py3")?.1.split(|c: char| !c.is_ascii_digit()).next()?;
    let is_threaded =
        package.depends.iter().any(|need| need.starts_with("python_abi") && need.ends_with('t'));
    let (version, variant, abi) =
        (&package.version, variant(&package.build)?, if is_threaded { "t" } else { "" });
    Wheel::parse(
        &format!("{name}-{version}+{variant}-cp3{minor}-cp3{minor}{abi}-any.whl"),
        package.exact_spec(),
    )
}

/// `packages` are what the channel offers, best first. Each pin's location is the spec to install.
pub fn select(request: &mut Request, packages: &[Package]) -> Selection {
    request.sources =
        Sources { wheels: packages.iter().filter_map(as_wheel).collect(), ..Sources::default() };
    request.installed.clear();
    let mut selection = select::select_built_by(request, Builder::CondaForge);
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
