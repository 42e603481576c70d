//! Making a venv in a folder that holds a person's files.
//!
//! uv would write its own `.gitignore` and `bin/activate` over theirs. So the venv is made apart, and moved in.

use std::path::Path;

use torchup_core::problem::{Problem, Result};

use super::journal::change_folder;
use super::{relocation, snapshot, state_folder};
use crate::owned::OwnedPath;
use crate::owned::tree::{self, Listing, Scope};
use crate::places;

/// These tell git and backup programs to pass over the whole folder.
const FOR_A_BARE_ENV: [&str; 2] = [".gitignore", "CACHEDIR.TAG"];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Existing {
    Replace,
    Keep,
}

fn move_in(staged: &Path, root: &Path, existing: Existing) -> Result<()> {
    relocation::retarget_activation(staged, staged, root)?;
    let (listing, is_shared) = (Listing::read(staged, &Scope::default())?, snapshot::is_shared(root));
    for folder in &listing.folders {
        fs_err::create_dir_all(root.join(folder))?;
    }
    for file in &listing.files {
        let (path, saved) = (root.join(file), snapshot::folder(root).join(file));
        let is_taken = path.symlink_metadata().is_ok();
        let is_marker = FOR_A_BARE_ENV.iter().any(|name| file == Path::new(name));
        let stays = is_marker || existing == Existing::Keep || file == Path::new("lib64");
        if is_taken && stays || is_marker && is_shared {
            continue;
        }
        // The commit sets the snapshot's copy aside for its owner, and a rollback puts it back.
        if let Some(spare) = OwnedPath::with_copy(&path, &saved) {
            spare.remove()?;
        }
        tree::duplicate(&staged.join(file), &path)?;
    }
    Ok(())
}

pub(super) fn create<E: From<Problem>>(
    root: &Path,
    make: impl FnOnce(&Path) -> Result<(), E>,
) -> Result<(), E> {
    if places::entries(root) == [state_folder(root)] {
        return make(root);
    }
    let staged = change_folder(root).join("new");
    make(&staged)?;
    Ok(move_in(&staged, root, Existing::Replace)?)
}

pub(super) fn restore<E: From<Problem>>(
    root: &Path,
    make: impl FnOnce(&Path) -> Result<(), E>,
) -> Result<(), E> {
    let staged = change_folder(root).join("new");
    make(&staged)?;
    Ok(move_in(&staged, root, Existing::Keep)?)
}
