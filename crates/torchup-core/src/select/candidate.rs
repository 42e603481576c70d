//! Every build that could be had, in order of preference.

use std::cmp::Reverse;

use super::{Builder, Request, Source, TorchIndex};
use crate::catalog::{Build, Defect, DriverSupport};
use crate::target::Card;
use crate::version::{Variant, Version, without_label};
use crate::wheel::Wheel;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Candidate {
    pub build: Build,
    pub source: Source,
}

/// An unlabelled wheel that could not be opened is taken for PyPI's.
pub fn variant_of(wheel: &Wheel, request: &Request) -> Option<Variant> {
    let of_pypi = || Some(request.catalog.release(&wheel.version)?.pypi_variant(request.target.platform));
    wheel.variant.clone().or_else(of_pypi)
}

/// The first card on which this kind of build is known to fail.
pub fn defect<'a>(variant: &Variant, request: &Request<'a>) -> Option<(&'a Card, &'a Defect)> {
    let (catalog, target) = (request.catalog, request.target);
    let of_card =
        |card: &'a Card| Some((card, catalog.defect(variant, card.name.as_deref(), card.capability)?));
    target.cards.iter().find_map(of_card)
}

/// Among the builds of one release, best first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    Authors,
    /// Its CUDA knows every card, and nothing is known against it.
    Sound,
    AuthorsWithDefect,
    Doubtful,
}

fn standing(variant: &Variant, hint: Option<&Variant>, request: &Request) -> Standing {
    let knows =
        |card: &Card| variant.cuda().is_none_or(|cuda| request.catalog.cuda_knows(cuda, card.capability));
    match (hint == Some(variant), defect(variant, request).is_some()) {
        (true, false) => Standing::Authors,
        (true, true) => Standing::AuthorsWithDefect,
        (false, false) if request.target.cards.iter().all(knows) => Standing::Sound,
        (false, _) => Standing::Doubtful,
    }
}

pub fn ranked(request: &Request, builder: Builder) -> Vec<Candidate> {
    let (catalog, platform) = (request.catalog, request.target.platform);
    let candidate = |version: &Version, variant: &Variant, source| {
        let build = catalog.build(&without_label(version), variant, platform);
        match builder {
            Builder::Pytorch => Candidate { build, source },
            Builder::CondaForge(offer) => {
                Candidate { build: offer.build(build, catalog, request.target), source }
            }
        }
    };
    let of_wheel = |wheel: &Wheel, source| {
        let fits = wheel.name == "torch" && wheel.fits_platform(platform);
        Some(candidate(&wheel.version, &variant_of(wheel, request).filter(|_| fits)?, source))
    };

    let mut all: Vec<Candidate> = Vec::new();
    if request.sources.pypi {
        let builds = catalog.releases.iter().flat_map(|release| catalog.builds_of(release, platform));
        all.extend(builds.map(|build| Candidate {
            source: if build.on_pypi { Source::Pypi } else { Source::TorchIndex },
            build,
        }));
    }
    all.extend(request.sources.wheels.iter().filter_map(|wheel| of_wheel(wheel, Source::FindLinks)));
    if let Some(backend) = request.backend.as_ref().filter(|_| request.sources.pypi) {
        // For a backend that the catalog lacks or lags on, the index itself says what exists.
        match &request.sources.torch_index {
            TorchIndex::Live(listed) if listed.contains_key(backend) => {
                let published =
                    listed[backend].iter().filter_map(|wheel| of_wheel(wheel, Source::TorchIndex));
                all.extend(published.filter(|candidate| {
                    !candidate.build.on_pypi && catalog.release(&candidate.build.torch).is_some()
                }));
            }
            TorchIndex::Live(_)
                if backend.cuda().is_none() || catalog.builds.iter().all(|row| row.variant != *backend) =>
            {
                let possible = catalog
                    .releases
                    .iter()
                    .map(|release| candidate(&release.torch, backend, Source::TorchIndex));
                all.extend(possible.filter(|candidate| !candidate.build.on_pypi));
            }
            _ => {}
        }
    }
    let installed = request.installed.get("torch");
    all.extend(
        installed
            .and_then(|torch| Some(candidate(&torch.version, torch.variant.as_ref()?, Source::Installed))),
    );

    let hint = request.hint().map(|hint| hint.value);
    // An installed build with a defect gives way, but only to a sound build of the same release.
    let defective = installed
        .filter(|torch| torch.variant.as_ref().is_some_and(|variant| defect(variant, request).is_some()))
        .map(|torch| without_label(&torch.version));
    all.sort_by_cached_key(|Candidate { build, source }| {
        let cuda = build.variant.cuda();
        let support = cuda.map(|cuda| request.target.driver_support(cuda, catalog));
        let full = support == Some(DriverSupport::Full);
        let mends = defective.as_ref() == Some(&build.torch)
            && standing(&build.variant, None, request) == Standing::Sound;
        (
            request.upgrade || *source != Source::Installed && !mends,
            Reverse(build.torch.clone()),
            standing(&build.variant, hint.as_ref(), request),
            !build.on_pypi,
            // The newest that the driver fully supports; failing that, the nearest above it.
            (support, Reverse(cuda.filter(|_| full)), build.variant.clone()),
            *source,
        )
    });
    all.dedup();
    all
}
