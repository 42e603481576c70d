//! A change to an env that happens whole or not at all, even across a kill.
//!
//! An env cannot be built elsewhere and moved in, so it is changed in place. A snapshot comes first,
//! then a journal. For as long as the journal exists, the snapshot is the truth.

use std::path::{Path, PathBuf};

use torchup_core::message::Message;
use torchup_core::msg;
use torchup_core::problem::{Problem, Result};

use super::journal::{self, Journal};
use super::links::{self, FolderLink};
use super::lock::EnvLock;
pub use super::rollback::Rollback;
use super::rollback::{self, Occasion};
use super::{new_venv, snapshot};
use crate::conda::Conda;
use crate::owned::Inventory;
use crate::owned::tree::Scope;
use crate::process::interrupt;
use crate::uv::Uv;

/// Whether a change has begun and not ended.
pub fn is_pending(root: &Path) -> bool {
    journal::path(root).exists()
}

/// Undoes the change of a run that was killed, if there was one.
pub fn recover(lock: &EnvLock) -> Result<Option<Rollback>> {
    let root = lock.root();
    let journal = Journal::read(root)?;
    let rollback = journal.map(|journal| rollback::run(root, &journal, Occasion::AfterKill)).transpose()?;
    journal::close(root)?;
    Ok(rollback)
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Committed {
    /// Where the old env went, if it was replaced.
    pub old_env: Option<PathBuf>,
    /// Where the user's files went that an installer has overwritten or removed.
    pub set_aside: Option<PathBuf>,
}

impl Committed {
    /// What to tell the user.
    pub fn notes(&self) -> Vec<Message> {
        let old_env = self.old_env.iter().map(|old| msg!("env-old-kept", path = old.display()));
        old_env
            .chain(self.set_aside.iter().map(|aside| msg!("env-set-aside", path = aside.display())))
            .collect()
    }
}

/// It rolls back when it is dropped, unless it was committed. Only [`Transaction::roll_back`] tells how that went.
#[must_use]
pub struct Transaction<'a> {
    lock: &'a EnvLock,
    journal: Journal,
    links: Vec<FolderLink>,
    is_open: bool,
}

/// A path that is not UTF-8 cannot be written to the journal.
fn is_storable(path: &Path) -> bool {
    path.to_str().is_some()
}

impl<'a> Transaction<'a> {
    /// Call [`recover`] first, to learn what it did.
    pub fn begin(lock: &'a EnvLock) -> Result<Self> {
        interrupt::defer();
        let root = lock.root();
        // Another snapshot would take the place of the only good one.
        recover(lock)?;
        let scope = Scope::with_linked_folders(root);
        let saved = snapshot::save(root, &scope).and_then(|listing| links::find(root, &listing));
        let journal = Journal { scope: Some(scope), ..Journal::default() };
        match saved.map_err(Problem::from).and_then(|links| journal.write(root).map(|()| links)) {
            Ok(links) => Ok(Self { lock, journal, links, is_open: true }),
            Err(problem) => {
                let _ = journal::close(root);
                Err(problem)
            }
        }
    }

    /// Notes in the journal that an installer is at work, for as long as it has not succeeded.
    fn run_installer<T, E: From<Problem>>(
        &mut self,
        unfinished: fn(&mut Journal) -> &mut bool,
        may_replace: &dyn Fn(&str) -> bool,
        work: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let had_failed = std::mem::replace(unfinished(&mut self.journal), true);
        self.journal.write(self.lock.root())?;
        let root = self.lock.root();
        let detached = links::detach(root, &self.links, may_replace).map_err(Problem::from)?;
        let outcome = work();
        links::put_back(root, &detached).map_err(Problem::from)?;
        let done = outcome?;
        *unfinished(&mut self.journal) = had_failed;
        self.journal.write(self.lock.root())?;
        Ok(done)
    }

    /// `work` has uv install or remove packages. Name those that it installs, as far as they are known.
    /// `may_replace` is false of each package that is sure to stay as it is.
    pub fn install_wheels<T, E: From<Problem>>(
        &mut self,
        uv: &Uv,
        packages: impl IntoIterator<Item = String>,
        may_replace: impl Fn(&str) -> bool,
        work: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        self.journal.packages.extend(packages);
        self.journal.uv_caches.extend(uv.cache_dir().ok().filter(|cache| is_storable(cache)));
        self.run_installer(|journal| &mut journal.wheels_unfinished, &may_replace, work)
    }

    /// `work` has conda install or remove packages.
    pub fn run_conda<T, E: From<Problem>>(
        &mut self,
        conda: &Conda,
        work: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        self.journal.conda = true;
        self.journal
            .conda_caches
            .extend(conda.likely_package_folders().into_iter().filter(|cache| is_storable(cache)));
        self.run_installer(|journal| &mut journal.conda_unfinished, &|_| true, work)
    }

    /// `make` makes a venv in the folder that it is given, which need not be the env's own.
    pub fn create_venv<E: From<Problem>>(
        &mut self,
        make: impl FnOnce(&Path) -> Result<(), E>,
    ) -> Result<(), E> {
        new_venv::create(self.lock.root(), make)
    }

    /// Of the venv that `make` makes, it takes only the files that this one has lost.
    pub fn restore_venv<E: From<Problem>>(
        &mut self,
        make: impl FnOnce(&Path) -> Result<(), E>,
    ) -> Result<(), E> {
        new_venv::restore(self.lock.root(), make)
    }

    /// Makes room for a new env, and leaves the user's files where they are. The commit then keeps the old env.
    pub fn empty_env(&mut self) -> Result<()> {
        let root = self.lock.root();
        self.journal.emptied = true;
        self.journal.write(root)?;
        Ok(Inventory::take(root, &Scope::of(root))?.remove_all()?)
    }

    /// If it fails, the change is rolled back.
    pub fn commit(mut self) -> Result<Committed> {
        let root = self.lock.root();
        let before = snapshot::inventory(root)?;
        let set_aside = snapshot::rescue_overwritten(root, &before, &self.journal)?;
        let old_env = self.journal.emptied.then(|| snapshot::keep_old_env(root, &before)).transpose()?;
        journal::close(root)?;
        self.is_open = false;
        Ok(Committed { old_env, set_aside })
    }

    /// If it fails, the journal stays, and the next run's [`recover`] tries again.
    pub fn roll_back(mut self) -> Result<Rollback> {
        self.undo()
    }

    fn undo(&mut self) -> Result<Rollback> {
        self.is_open = false;
        let rollback = rollback::run(self.lock.root(), &self.journal, Occasion::SameRun)?;
        journal::close(self.lock.root())?;
        Ok(rollback)
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        if self.is_open {
            let _ = self.undo();
        }
    }
}

#[cfg(test)]
mod tests;
