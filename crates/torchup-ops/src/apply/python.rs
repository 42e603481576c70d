//! Finding a Python, and making a venv of it.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use torchup_core::conda::request::CondaRequest;
use torchup_core::msg;
use torchup_core::problem::{Exit, Result};
use torchup_core::resolve::search::Reach;
use torchup_host::conda::Solve;
use torchup_host::env::transaction::Transaction;
use torchup_host::env::{self, activation};
use torchup_host::places;
use torchup_host::python::discover::{self, Facts};

use super::Applier;
use super::conda::fill;
use crate::change::lock_and_recover;

impl Applier<'_, '_> {
    /// The interpreters of the chosen Python that are on this machine and really run.
    fn pythons_at_hand(&self) -> impl Iterator<Item = (Facts, PathBuf)> {
        let at_hand = discover::interpreters().into_iter().filter(|found| found.version == self.lock.python);
        let asked = at_hand.filter_map(|found| Some((discover::ask(&found.path).ok()?, found.path)));
        asked.filter(|(facts, _)| facts.can_run_torch)
    }

    /// Wheels are the same for every patch release, so another will do when the project's cannot be had.
    fn nearest_patch(&self) -> Option<PathBuf> {
        let request = Some(&self.lock.interpreter).filter(|request| request.given_patch().is_none())?;
        let (facts, path) = self.pythons_at_hand().next()?;
        let pin = request.limits.iter().find(|limit| !limit.value.contains(&facts.full_version))?;
        self.context.warn(msg!("python-patch-relaxed", pin = pin, version = facts.full_version));
        Some(path)
    }

    /// A Python for a venv, from conda-forge. `None` leaves it to uv, whose downloads many cannot reach.
    fn python_from_conda(&self) -> Result<Option<PathBuf>> {
        let conda = if self.sources.reach() == Reach::Online { self.sources.conda_at_hand() } else { None };
        let Some((conda, data)) = conda.zip(places::user_data()) else { return Ok(None) };
        let (python, exact) = (self.lock.python, self.lock.interpreter.pinned_patch(self.lock.python));
        let version = exact.as_ref().map_or_else(|| python.to_string(), ToString::to_string);
        let root = data.join("torchup").join("python").join(version);
        let lock = lock_and_recover(self.context, &root)?;
        let interpreter = || env::at(&root).filter(|env| env.python.is_some()).map(|env| env.interpreter);
        if interpreter().is_some() {
            return Ok(interpreter());
        }
        let (mut transaction, mut request) =
            (Transaction::begin(&lock)?, CondaRequest::python_alone(python, exact));
        let solve = Solve { is_private: true, ..Solve::default() };
        match transaction.run_conda(&conda, || fill(self.context, &conda, &root, &mut request, &solve)) {
            Ok(()) => transaction.commit().map(|_| interpreter()),
            Err(problem) if problem.exit == Exit::Failed => {
                let reason = problem.details.last().cloned().unwrap_or_default();
                self.context.warn(msg!("conda-python-failed", python = python, reason = reason));
                Ok(None)
            }
            Err(problem) => Err(problem),
        }
    }

    /// An interpreter's path; or else a version, for uv to fetch.
    fn base_python(&self) -> Result<OsString> {
        let request = &self.lock.interpreter;
        let suitable = || self.pythons_at_hand().find(|(facts, _)| request.admits(&facts.full_version));
        let found = match request.path.clone().or_else(|| Some(suitable()?.1)) {
            Some(path) => Some(path),
            None => self.python_from_conda()?.or_else(|| self.nearest_patch()),
        };
        let version = || request.given.clone().unwrap_or_else(|| self.lock.python.to_string());
        Ok(found.map_or_else(|| version().into(), Into::into))
    }

    fn write_venv(&mut self, base: &OsStr, is_new: bool) -> Result<()> {
        let (uv, python) = (self.sources.uv()?, self.lock.python);
        let transaction = self.change.transaction()?;
        let progress = self.context.progress(msg!("progress-venv", python = python));
        let make = |folder: &Path| uv.make_venv(folder, base, &mut |line| progress.update(line));
        let outcome = if is_new { transaction.create_venv(make) } else { transaction.restore_venv(make) };
        outcome.map_err(|problem| problem.or_hint(msg!("python-get-hint", python = python)))
    }

    pub(super) fn make_venv(&mut self) -> Result<()> {
        self.write_venv(&self.base_python()?, true)
    }

    pub(super) fn restore_scripts(&mut self) -> Result<()> {
        let env = self.env()?;
        self.write_venv(places::real(&env.interpreter).as_os_str(), false)?;
        // The new scripts lack our hooks.
        activation::set(&env, [])
    }
}
