//! A project's own wheel or fork of torch or a companion. The catalog knows nothing of such a build, so it is
//! installed as it is, and the proof judges it. The rest of the family is chosen to match.

use super::{Choice, Pin, Reason, Rejection, Request, Selection, Source, Sources, select_stock};
use crate::catalog::{COMPANIONS, FAMILY};
use crate::env::InstalledFamily;
use crate::msg;
use crate::project::{Located, OwnBuild, Project};
use crate::python::PythonVersion;
use crate::requirement::{Markers, Requirement};
use crate::target::Target;
use crate::version::{Variant, Version, without_label};
use crate::wheel::Wheel;

fn builds_for(request: &Request, python: PythonVersion) -> Vec<OwnBuild> {
    let mut builds = request.project.own_builds(&Markers::new(request.target.platform, python));
    for wheel in builds.iter_mut().filter_map(|build| build.wheel.as_mut()) {
        let opened = request.sources.own_wheels.iter().find(|opened| opened.location == wheel.location);
        wheel.variant = opened.and_then(|opened| opened.variant.clone()).or(wheel.variant.take());
    }
    builds
}

/// Whether the options ask for another torch than the one that the project brings, or built its wheels against.
fn is_overruled(build: &OwnBuild, request: &Request) -> bool {
    let variant = build.wheel.as_ref().and_then(|wheel| wheel.variant.as_ref());
    let is_other_variant = variant.zip(request.backend.as_ref()).is_some_and(|(own, wanted)| own != wanted);
    is_other_variant || request.torch.is_some() && (build.name == FAMILY[0] || build.wheel.is_some())
}

fn pin_of(build: &OwnBuild) -> Pin {
    let version = build.wheel.as_ref().map(|wheel| wheel.version.clone());
    Pin { name: build.name.clone(), version, source: Source::Project, location: None, wanted: true }
}

/// Until it is installed, a build that does not say is taken for the kind that this machine needs.
fn likely_variant(request: &Request, version: &Version) -> Variant {
    let (catalog, platform) = (request.catalog, request.target.platform);
    let release = catalog.release(&without_label(version)).unwrap_or(catalog.newest());
    let usual = if request.wants_cpu() { Variant::Cpu } else { release.pypi_variant(platform) };
    request.backend.clone().unwrap_or(usual)
}

/// The wheel, taken for this variant, with the companions that PyTorch built for that.
fn with_wheel_as(request: &Request, wheel: &Wheel, variant: &Variant) -> Selection {
    let mut wheels = request.sources.wheels.clone();
    wheels.retain(|other| other.name != FAMILY[0]);
    let mut own = wheel.clone();
    own.variant = Some(variant.clone());
    wheels.push(own);
    let trial = Request {
        // The catalog's kernels and drivers are those of PyTorch's builds.
        target: &Target { cards: Vec::new(), ..request.target.clone() },
        backend: Some(variant.clone()),
        sources: Sources { wheels, ..request.sources.clone() },
        ..request.clone()
    };
    select_stock(&trial, &|candidate| candidate.source == Source::FindLinks)
}

fn with_wheel(request: &Request, wheel: &Wheel) -> Selection {
    let (torch, platform) = (without_label(&wheel.version), request.target.platform);
    let variant = wheel.variant.clone().unwrap_or_else(|| likely_variant(request, &torch));
    let mut selection = with_wheel_as(request, wheel, &variant);
    // Where none was built for its variant, PyPI's companions are those that pip would take.
    if selection.choice.is_none()
        && let Some(release) = request.catalog.release(&torch)
        && let Some(choice) = with_wheel_as(request, wheel, &release.pypi_variant(platform)).choice
    {
        let build = request.catalog.build(&torch, &variant, platform);
        return Selection { choice: Some(Choice { variant, build, ..choice }), rejected: Vec::new() };
    }
    if selection.choice.is_none() && selection.rejected.is_empty() {
        selection.rejected.push(Rejection {
            torch,
            variant,
            source: Source::Project,
            reason: Reason::OtherPlatform,
        });
    }
    selection
}

/// Only its build can tell a fork's version, so the companions are left to the resolver.
fn with_fork(request: &Request, python: PythonVersion) -> Selection {
    let (project, markers) = (request.project, Markers::new(request.target.platform, python));
    let limits = project.limits(FAMILY[0], &markers);
    let pinned = limits.iter().find_map(|limit| crate::project::exact_version(&limit.value));
    let torch = pinned.map_or_else(|| request.catalog.newest().torch.clone(), without_label);
    let variant = likely_variant(request, &torch);
    if let Some(limit) = project.python.iter().find(|limit| !python.can_meet(&limit.value))
        && !request.python_is_forced
    {
        let reason = Reason::PythonPin(limit.to_string());
        return Selection {
            choice: None,
            rejected: vec![Rejection { torch, variant, source: Source::Project, reason }],
        };
    }
    let source = if request.sources.pypi { Source::Pypi } else { Source::FindLinks };
    let open =
        |name: &str| Pin { name: name.to_owned(), version: None, source, location: None, wanted: true };
    let asked_for =
        FAMILY.into_iter().filter(|name| *name == FAMILY[0] || project.wants(name, &markers).is_some());
    let choice = Choice {
        build: request.catalog.build(&torch, &variant, request.target.platform),
        family: asked_for.map(open).collect(),
        torch,
        variant,
        python,
        source: Source::Project,
        confirmed: false,
        triton: None,
        notes: Vec::new(),
    };
    Selection { choice: Some(choice), rejected: Vec::new() }
}

/// The stock torch that these companions' releases were made for, if it can be had.
fn with_stock_torch(request: &Request, own: &[OwnBuild]) -> Selection {
    let mut project = request.project.clone();
    for (wheel, build) in own.iter().filter_map(|build| Some((build.wheel.as_ref()?, build))) {
        let version = without_label(&wheel.version);
        let mut releases = request.catalog.releases.iter();
        if let Some(release) = releases.find(|release| release.companion(&wheel.name).contains(&version)) {
            let value = Requirement::own(&format!("{}=={}", FAMILY[0], release.torch));
            project.constraints.push(Located { value, origin: build.origin.clone() });
        }
    }
    let paired = select_stock(&Request { project: &project, ..request.clone() }, &|_| true);
    if paired.choice.is_some() { paired } else { select_stock(request, &|_| true) }
}

/// The project as the rest of the family sees it. A wheel that gives way still stands for its version.
fn without_own(request: &Request, own: &[OwnBuild], overruled: &[OwnBuild]) -> (Project, InstalledFamily) {
    let (mut project, mut installed) = (request.project.clone(), request.installed.clone());
    for build in own.iter().filter(|build| COMPANIONS.contains(&build.name.as_str())) {
        project.requirements.retain(|need| need.value.name() != build.name);
        project.constraints.retain(|need| need.value.name() != build.name);
        installed.remove(&build.name);
    }
    for build in overruled {
        if let Some(wheel) = build.wheel.as_ref().filter(|_| request.torch.is_none()) {
            let value = Requirement::own(&format!("{}=={}", wheel.name, without_label(&wheel.version)));
            project.constraints.push(Located { value, origin: build.origin.clone() });
        }
    }
    (project, installed)
}

fn for_python(request: &Request, python: PythonVersion) -> Selection {
    let (overruled, own): (Vec<OwnBuild>, Vec<OwnBuild>) =
        builds_for(request, python).into_iter().partition(|build| is_overruled(build, request));
    let (project, installed) = without_own(request, &own, &overruled);
    let trial = Request { project: &project, installed, pythons: vec![vec![python]], ..request.clone() };
    let torch = own.iter().find(|build| build.name == FAMILY[0]);
    let mut selection = match torch.map(|torch| &torch.wheel) {
        Some(Some(wheel)) => with_wheel(&trial, wheel),
        Some(None) => with_fork(&trial, python),
        None => with_stock_torch(&trial, &own),
    };
    let Some(choice) = &mut selection.choice else { return selection };
    if let Some(torch) = torch {
        (choice.source, choice.confirmed, choice.triton) = (Source::Project, false, None);
        choice.notes = vec![match torch.wheel {
            Some(_) => msg!("choice-own-wheel", origin = torch.origin),
            None => msg!("choice-own-fork", origin = torch.origin),
        }];
    }
    for build in &own {
        choice.family.retain(|pin| pin.name != build.name);
        choice.family.push(pin_of(build));
    }
    choice.family.sort_by_key(|pin| FAMILY.iter().position(|name| *name == pin.name));
    let note = |build: &OwnBuild| msg!("choice-own-overruled", name = build.name, origin = build.origin);
    choice.notes.extend(overruled.iter().map(note));
    selection
}

/// `None` if the project brings no build of its own for any of the Pythons.
pub fn select(request: &Request) -> Option<Selection> {
    if !request.project.may_have_own_build() {
        return None;
    }
    let mut pythons: Vec<PythonVersion> = request.pythons.concat();
    pythons.retain(|&python| !builds_for(request, python).is_empty());
    let fits = |&python: &PythonVersion| {
        builds_for(request, python)
            .iter()
            .filter_map(|build| build.wheel.as_ref())
            .all(|wheel| wheel.fits_python(python))
    };
    if request.torch.is_none() && pythons.iter().any(fits) {
        pythons.retain(fits);
    }
    let mut selections = pythons.into_iter().map(|python| for_python(request, python));
    let first = selections.next()?;
    if first.choice.is_some() {
        return Some(first);
    }
    Some(selections.find(|selection| selection.choice.is_some()).unwrap_or(first))
}

impl Choice {
    /// With what the project's own torch has turned out to be.
    #[must_use]
    pub fn as_installed(mut self, installed: &InstalledFamily, target: &Target) -> Self {
        if let Some(torch) = installed.get(FAMILY[0]).filter(|_| self.source == Source::Project) {
            self.torch = without_label(&torch.version);
            self.variant = torch.variant.clone().unwrap_or(self.variant);
            self.build =
                crate::catalog::Catalog::embedded().build(&self.torch, &self.variant, target.platform);
        }
        self
    }
}
