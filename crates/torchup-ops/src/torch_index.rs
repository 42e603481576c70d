//! Asking the PyTorch index: which builds it has, and what else the chosen one needs from it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use torchup_core::listing::{FORBIDDEN, NoAnswer};
use torchup_core::mirror::Sought;
use torchup_core::msg;
use torchup_core::problem::{Problem, Result};
use torchup_core::project::Project;
use torchup_core::python::PythonVersion;
use torchup_core::requirement::Requirement;
use torchup_core::resolve::{Builds, Failure, Query, Resolver, Terms};
use torchup_core::select::{self, Choice, Pin, Request, Selection, Source, TorchIndex};
use torchup_core::target::Target;
use torchup_core::torch_index::Follower;
use torchup_host::net::torch_index::{DEFAULT, Pages};
use torchup_host::uv::resolver::Versions;

use crate::Context;
use crate::sources::Sources;

fn wanted_from_index(choice: &Choice) -> impl Iterator<Item = &Pin> {
    choice.family.iter().filter(|pin| pin.source == Source::TorchIndex && pin.wanted)
}

/// Lists each variant that would win, until the choice stands. The error names who did not answer, and why.
fn select_listed(sources: &Sources, request: &mut Request) -> Result<Selection, (String, NoAnswer)> {
    let mut refusal = None;
    loop {
        let selection = select::select(request);
        let (TorchIndex::Live(listed), Some(index)) =
            (&mut request.sources.torch_index, &sources.torch_index)
        else {
            return Ok(selection);
        };
        let is_tentative = |choice: &&Choice| {
            wanted_from_index(choice).next().is_some() && !listed.contains_key(&choice.variant)
        };
        let Some(choice) = selection.choice.as_ref().filter(is_tentative) else {
            return match refusal {
                Some(refusal) if listed.values().all(Vec::is_empty) => Err(refusal),
                _ => Ok(selection),
            };
        };
        let sought = Sought {
            variant: choice.variant.clone(),
            python: choice.python,
            platform: request.target.platform,
            packages: wanted_from_index(choice)
                .filter_map(|pin| Some((pin.name.clone(), pin.version.clone()?)))
                .collect(),
        };
        let wheels = match sources.list_torch(index, &sought) {
            // An object store with only some of the variants says this of the others.
            Err(denied @ (_, NoAnswer::Denied(FORBIDDEN))) => {
                refusal = Some(denied);
                Vec::new()
            }
            answer => answer?,
        };
        listed.insert(sought.variant, wheels);
    }
}

/// Asks the PyTorch index only for the variants that would otherwise win.
pub(crate) fn select_live(context: &Context, sources: &Sources, request: &mut Request) -> Selection {
    select_listed(sources, request).unwrap_or_else(|(url, reason)| {
        context.warn(match reason {
            NoAnswer::Denied(_) => msg!("torch-index-denied", url = url, reason = reason),
            NoAnswer::Unreachable(_) => msg!("torch-index-unreachable", url = url, reason = reason),
        });
        request.sources.torch_index = TorchIndex::Unreachable;
        select::select(request)
    })
}

/// Finds the files that a choice's wheels need from the PyTorch index, once for each choice.
pub(crate) struct FurtherLinks<'a> {
    sources: &'a Sources,
    project: &'a Project,
    target: &'a Target,
    known: RefCell<BTreeMap<Wheels, Vec<String>>>,
}

/// Their URLs, and the Python that they are for.
type Wheels = (Vec<String>, PythonVersion);

impl<'a> FurtherLinks<'a> {
    pub fn new(sources: &'a Sources, project: &'a Project, target: &'a Target) -> Self {
        Self { sources, project, target, known: RefCell::default() }
    }

    /// The packages to which the project itself gives a source.
    fn settled(&self) -> BTreeSet<String> {
        let lines = self.project.requirements.iter().chain(&self.project.constraints).map(|need| &need.value);
        let by_url = lines.filter(|need| need.url().is_some()).map(|need| need.name().to_owned());
        by_url.chain(self.sources.settings.routes.iter().map(|route| route.package.clone())).collect()
    }

    /// A source that does not answer lacks nothing, and the resolve will report it.
    fn are_met_elsewhere(&self, needs: &[Requirement], python: PythonVersion) -> bool {
        let platform = Some((self.target.platform, self.target.glibc));
        let terms = Terms { platform, builds: Builds::Refused, ..Terms::default() };
        let Ok(uv) = self.sources.uv() else { return true };
        let Err(error) = Versions(uv).resolve(&Query::new(needs.to_vec(), terms).alone(), python) else {
            return true;
        };
        !matches!(
            error.failure,
            Failure::Absent(_) | Failure::NoWheel { .. } | Failure::Conflict | Failure::Python
        )
    }

    fn follow(&self, index: &str, choice: &Choice, wheels: &[String]) -> Result<Vec<String>> {
        let network = &self.sources.network;
        let mirror = if index == DEFAULT { network.mirrors.torch_in_use(&choice.variant) } else { None };
        let index = mirror.as_deref().unwrap_or(index);
        let follower = Follower {
            index: &Pages::new(&network.client, index, &choice.variant),
            variant: &choice.variant,
            platform: self.target.platform,
            glibc: self.target.glibc,
            python: choice.python,
            are_met_elsewhere: &|needs| self.are_met_elsewhere(needs, choice.python),
            settled: self.settled(),
        };
        follower.follow(wheels).map_err(|reason| {
            Problem::failed(msg!("links-unreachable", url = index, reason = reason))
                .hint(msg!("network-mirror-hint"))
        })
    }

    pub fn of(&self, choice: &Choice) -> Result<Vec<String>> {
        let wheels: Vec<String> = wanted_from_index(choice).filter_map(|pin| pin.location.clone()).collect();
        let Some(index) = &self.sources.torch_index else { return Ok(Vec::new()) };
        let key = (wheels, choice.python);
        if let Some(links) = self.known.borrow().get(&key) {
            return Ok(links.clone());
        }
        let links = self.follow(index, choice, &key.0)?;
        self.known.borrow_mut().insert(key, links.clone());
        Ok(links)
    }
}
