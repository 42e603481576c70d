//! When a mirror dies or has fallen behind, uv is run again with the next that the user allows.

use std::process::Command;
use std::sync::{MutexGuard, PoisonError};

use torchup_core::message::Message;
use torchup_core::msg;
use torchup_core::network::Service;
use torchup_core::problem::Result;
use torchup_core::resolve::Query;
use torchup_core::text::without_credentials;

use super::Uv;
use super::settings::Settings;
use crate::process::interrupt;

/// A source of PyPI's packages.
#[derive(Debug, Clone)]
pub struct Index {
    pub name: String,
    /// `None` leaves it to uv.
    pub url: Option<String>,
}

/// The address of the index that applies with no mirror.
pub fn default_index(settings: &Settings) -> Option<String> {
    let named = settings.sources.default_url().map(str::to_owned);
    Some(named.or_else(|| super::find::pypi_of(&super::find()?))?.trim_end_matches('/').to_owned())
}

fn service(outcome: &Result<String>) -> Service {
    outcome.as_ref().map_or_else(|problem| Service::of_uv(&problem.details), |_| Service::Sound)
}

impl Uv {
    /// The one in use comes first.
    pub(super) fn indexes(&self) -> MutexGuard<'_, Vec<Index>> {
        self.indexes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs the command that `build` makes for this query, and again after each mirror that gives way.
    pub(super) fn run_on_mirrors(
        &self,
        query: &Query,
        build: impl Fn() -> Result<Command>,
        failure: &Message,
        on_line: &mut dyn FnMut(&str),
    ) -> Result<String> {
        let mirrors = &self.network.mirrors;
        loop {
            let outcome = self.run_on_index(&mut build()?, failure, on_line);
            let said = match &outcome {
                Err(problem) if service(&outcome) == Service::Unreachable => problem.details.concat(),
                _ => return outcome,
            };
            let is_named = |link: &&String| {
                without_credentials(&mirrors.moved(link))
                    .split('#')
                    .next()
                    .is_some_and(|url| said.contains(url))
            };
            if query.terms.links.iter().find(is_named).and_then(|link| mirrors.move_from(link)).is_none() {
                return outcome;
            }
        }
    }

    /// An index that does better than ours takes its place.
    fn run_on_index(
        &self,
        command: &mut Command,
        failure: &Message,
        on_line: &mut dyn FnMut(&str),
    ) -> Result<String> {
        let mut best = Self::run(command, failure.clone(), on_line);
        let all = self.indexes().clone();
        let Some((mut in_use, others)) = all.split_first().filter(|_| !self.settings.offline) else {
            return best;
        };
        for other in others {
            if service(&best) == Service::Sound {
                break;
            }
            self.config_files.use_default_index(other.url.as_deref(), command);
            let outcome = Self::run(command, failure.clone(), on_line);
            if interrupt::was_requested() {
                return outcome;
            }
            if service(&outcome) > service(&best) {
                let is_behind = service(&best) == Service::Lacking;
                let why = if is_behind { msg!("mirror-is-behind") } else { msg!("mirror-does-not-deliver") };
                self.network.mirrors.note_switch(&in_use.name, &other.name, &why);
                let mut indexes = self.indexes();
                indexes.retain(|index| index.name != in_use.name);
                indexes.sort_by_key(|index| index.name != other.name);
                (in_use, best) = (other, outcome);
            } else if service(&outcome) < service(&best) {
                // Dead, where ours answers: each further try would only wait for it.
                self.indexes().retain(|index| index.name != other.name);
            }
        }
        best
    }
}
