//! A resolve proves nothing of the code, so each of the project's packages is imported.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Serialize;
use torchup_core::catalog::FAMILY;
use torchup_core::env::Env;
use torchup_core::lock::Lock;
use torchup_core::message::Message;
use torchup_core::problem::{Problem, Result};
use torchup_core::project::modules::{Cause, cause};
use torchup_core::requirement::Markers;
use torchup_core::{msg, text};
use torchup_host::env::packages;
use torchup_host::python::imports;

use crate::Context;
use crate::request::SetupRequest;

const LONGEST_ERROR: usize = 297;
/// The checks of torch import numpy, and the rest are tools.
const NOT_IMPORTED: [&str; 4] = ["numpy", "pip", "setuptools", "wheel"];

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Failed {
    pub package: String,
    pub version: String,
    pub error: String,
}

#[derive(Debug, Clone, Default, Serialize, JsonSchema)]
pub struct Imports {
    pub passed: Vec<String>,
    pub failed: Vec<Failed>,
    /// These want a card at import, and there is none here.
    pub not_run: Vec<String>,
}

/// The packages that the project names.
pub(crate) fn direct(request: &SetupRequest, lock: &Lock) -> BTreeSet<String> {
    let (mut project, platform) = (request.project.clone(), request.target.platform);
    project.translate_conda();
    let needs = project.phases(platform, &Markers::new(platform, lock.python)).requirements;
    needs
        .iter()
        .map(|need| need.name().to_owned())
        .filter(|name| !lock.query.excluded.contains(name))
        .collect()
}

impl Imports {
    pub(crate) fn add(
        &mut self,
        context: &Context,
        env: &Env,
        mut names: BTreeSet<String>,
        has_card: bool,
    ) -> Result<()> {
        names.retain(|name| !FAMILY.contains(&name.as_str()) && !NOT_IMPORTED.contains(&name.as_str()));
        if names.is_empty() {
            return Ok(());
        }
        let installed = packages::list(env).into_iter().filter(|package| names.remove(&package.name));
        let (modules, packages): (Vec<_>, Vec<_>) =
            installed.filter_map(|package| Some((imports::module_of(&package)?, package))).unzip();
        let progress = context.progress(msg!("progress-imports", count = modules.len()));
        let outcomes =
            imports::try_each(env, &modules, &context.storage()?, &mut |module| progress.update(module))?;
        for (package, outcome) in packages.into_iter().zip(outcomes) {
            match outcome {
                None => self.passed.push(package.name),
                Some(error) if !has_card && cause(&error) == Cause::NeedsGpu => {
                    self.not_run.push(package.name);
                }
                Some(error) => {
                    let error = text::shorten(&text::join(error.split_whitespace(), " "), LONGEST_ERROR);
                    self.failed.push(Failed {
                        package: package.name,
                        version: package.version.to_string(),
                        error,
                    });
                }
            }
        }
        Ok(())
    }

    /// Those that other versions might mend.
    fn mendable(&self) -> Vec<&Failed> {
        self.failed.iter().filter(|failed| cause(&failed.error) == Cause::Versions).collect()
    }

    /// How many imports other versions might mend, and what went wrong.
    pub(crate) fn reason_to_retry(&self) -> Option<(usize, Message)> {
        let failed = self.mendable();
        let packages = text::list(failed.iter().map(|failed| &failed.package));
        Some((failed.len(), msg!("retry-import-failed", packages = packages, error = failed.first()?.error)))
    }

    pub fn problem(&self) -> Option<Problem> {
        let packages = text::list(self.failed.iter().map(|failed| &failed.package));
        let mut problem = Problem::failed(msg!("import-failed", packages = packages));
        problem.details.extend(
            self.failed
                .iter()
                .map(|Failed { package, version, error }| format!("{package} {version}: {error}")),
        );
        if !self.mendable().is_empty() {
            problem.hints.push(msg!("import-hint-versions"));
        }
        if self.mendable().len() < self.failed.len() {
            problem.hints.push(msg!("import-hint-system"));
        }
        (!self.failed.is_empty()).then_some(problem)
    }
}
