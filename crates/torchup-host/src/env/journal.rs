//! `.torchup/change/journal.json`: what a change has done, so that a rollback can tell its work from a person's.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use torchup_core::problem::Result;

use super::state_folder;
use crate::owned::OwnedPath;
use crate::owned::tree::{CHANGE_FOLDER, Scope};
use crate::store;

const FORMAT: u32 = 2;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Journal {
    /// The wheels that the change installs.
    pub packages: BTreeSet<String>,
    /// conda was run.
    pub conda: bool,
    /// The old env was taken away, to make a new one.
    pub emptied: bool,
    /// What the snapshot covers. In format 1 that is the whole folder, and the change may have removed any of it.
    pub scope: Option<Scope>,
    /// An installer has failed or is still running, so there may be files that no record lists.
    pub wheels_unfinished: bool,
    pub conda_unfinished: bool,
    pub uv_caches: BTreeSet<PathBuf>,
    pub conda_caches: BTreeSet<PathBuf>,
}

pub(super) fn change_folder(root: &Path) -> PathBuf {
    state_folder(root).join(CHANGE_FOLDER)
}

pub(super) fn path(root: &Path) -> PathBuf {
    change_folder(root).join("journal.json")
}

impl Journal {
    pub fn read(root: &Path) -> Result<Option<Self>> {
        let mut journal: Option<Self> = store::read(&path(root), FORMAT)?;
        // Format 1 does not say how far the change got.
        if let Some(journal) = journal.as_mut().filter(|journal| journal.scope.is_none()) {
            journal.emptied = true;
            (journal.wheels_unfinished, journal.conda_unfinished) = (true, journal.conda);
        }
        Ok(journal)
    }

    pub fn write(&self, root: &Path) -> Result<()> {
        store::write(&path(root), FORMAT, self)
    }
}

/// Ends the change, whichever way it went.
pub(super) fn close(root: &Path) -> Result<()> {
    OwnedPath::in_state_folder(root, &path(root)).map_or(Ok(()), OwnedPath::remove)?;
    // What cannot be removed now, as on NFS while a job holds it open, goes in the next run.
    let _ = OwnedPath::in_state_folder(root, &change_folder(root)).map(OwnedPath::remove);
    Ok(())
}
