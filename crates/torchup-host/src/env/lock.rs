//! One writer at a time for each env. The kernel lets go of the lock when its holder dies.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use torchup_core::problem::Result;

use crate::owned::{self, OwnedPath};
use crate::places;

pub const LOCK_FILE: &str = "lock";

/// Leaves no trace if nothing else was written: not in another's env, nor an empty env of its own.
pub struct EnvLock {
    root: PathBuf,
    root_existed: bool,
    file: Option<File>,
}

fn lock_path(root: &Path) -> PathBuf {
    super::state_folder(root).join(LOCK_FILE)
}

impl EnvLock {
    /// Calls `on_wait` if another run holds the lock, and then waits for it.
    pub fn acquire(root: &Path, on_wait: impl FnOnce()) -> Result<Self> {
        let mut on_wait = Some(on_wait);
        loop {
            if let Some(lock) = Self::attempt(root, on_wait.is_none())? {
                return Ok(lock);
            }
            on_wait.take().into_iter().for_each(|tell| tell());
        }
    }

    pub fn try_acquire(root: &Path) -> Result<Option<Self>> {
        Self::attempt(root, false)
    }

    fn attempt(root: &Path, wait: bool) -> Result<Option<Self>> {
        let (root_existed, path) = (root.exists(), lock_path(root));
        // Scratch disks are purged, and the link to one stays.
        super::missing_target(root).map_or(Ok(()), fs_err::create_dir_all)?;
        fs_err::create_dir_all(super::state_folder(root))?;
        let file: File = match fs_err::OpenOptions::new().create(true).append(true).read(true).open(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
            opened => opened?.into(),
        };
        match if wait { file.lock().map_err(TryLockError::Error) } else { file.try_lock() } {
            Err(TryLockError::WouldBlock) => return Ok(None),
            // Lustre without `flock` has no locks, and refusing would shut its users out.
            Err(TryLockError::Error(error)) if error.kind() == std::io::ErrorKind::Unsupported => {}
            Err(TryLockError::Error(error)) => return Err(error.into()),
            Ok(()) => {}
        }
        // The last holder may have removed the file that we locked.
        let is_current = path
            .metadata()
            .is_ok_and(|now| file.metadata().is_ok_and(|held| super::same_inode(&now, &held) != Some(false)));
        Ok(is_current.then(|| Self { root: root.to_owned(), root_existed, file: Some(file) }))
    }

    pub fn root(&self) -> &Path {
        &self.root
    }
}

impl Drop for EnvLock {
    fn drop(&mut self) {
        let state = super::state_folder(&self.root);
        // Where a user's files have outlasted an env, our folder says that another may be made around them.
        let marks_the_place = super::kind_of(&self.root).is_none() && places::entries(&self.root).len() > 1;
        if marks_the_place || places::entries(&state) != [lock_path(&self.root)] {
            return;
        }
        let _ = OwnedPath::in_state_folder(&self.root, &lock_path(&self.root)).map(OwnedPath::remove);
        // Windows keeps the name of a deleted file until it is closed.
        drop(self.file.take());
        owned::remove_if_empty(&state);
        if !self.root_existed {
            owned::remove_if_empty(&self.root);
        }
    }
}
