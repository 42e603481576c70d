//! An env as it was before a change, as a copy made of hard links.
//!
//! Installers replace files and do not write into them, so a link keeps the old content at no cost.

use std::io::Result;
use std::path::{Path, PathBuf};

use super::journal::{Journal, change_folder};
use super::{PROJECT_SIGNS, state_folder};
use crate::owned::tree::{self, Listing, Scope};
use crate::owned::{self, Inventory, OLD_ENV, OwnedPath, Record, SET_ASIDE};
use crate::places;

pub(super) fn folder(root: &Path) -> PathBuf {
    change_folder(root).join("before")
}

/// Returns what it has saved.
pub(super) fn save(root: &Path, scope: &Scope) -> Result<Listing> {
    let (listing, saved) = (Listing::read(root, scope)?, folder(root));
    fs_err::create_dir_all(&saved)?;
    for path in &listing.folders {
        fs_err::create_dir_all(saved.join(path))?;
    }
    for file in &listing.files {
        match tree::duplicate(&root.join(file), &saved.join(file)) {
            Err(error) if tree::is_out_of_reach(&error) && !owned::is_in_site_packages(file) => {}
            other => other?,
        }
    }
    Ok(listing)
}

pub(super) fn inventory(root: &Path) -> Result<Inventory> {
    Inventory::take(&folder(root), &Scope::default())
}

fn unused_name(folder: &Path, stem: &str) -> PathBuf {
    let mut names = (1..usize::MAX).map(|number| folder.join(format!("{stem}-{number}")));
    names.find(|path| path.symlink_metadata().is_err()).unwrap_or_default()
}

/// A new folder's name, for files that may be the user's and cannot stay where they are.
pub(super) fn set_aside_folder(root: &Path) -> PathBuf {
    unused_name(&state_folder(root), SET_ASIDE)
}

fn copy_into(from: &Path, to: &Path, file: &Path) -> Result<()> {
    fs_err::create_dir_all(to.join(file).with_file_name(""))?;
    tree::duplicate(&from.join(file), &to.join(file))
}

/// The files that a person has edited, of the packages that have since been replaced or removed.
fn lost_edits<'a>(root: &Path, before: &'a Inventory) -> Vec<&'a PathBuf> {
    let is_replaced =
        |record: &&Record| !tree::is_one_file(&before.root.join(&record.path), &root.join(&record.path));
    let edited = before.records.iter().filter(is_replaced).flat_map(|record| record.edited(&before.root));
    let is_lost = |file: &&PathBuf| {
        // Where packages share a file, it is the last one's.
        before.records_of(file).len() == 1
            && before.listing.files.contains(*file)
            && !tree::same_content(&before.root.join(file), &root.join(file))
    };
    edited.filter(is_lost).collect()
}

/// Installers do not ask whose file they overwrite, or who has edited it. Returns where the user's own went,
/// if there were any.
pub(super) fn rescue_overwritten(
    root: &Path,
    before: &Inventory,
    journal: &Journal,
) -> Result<Option<PathBuf>> {
    let aside = set_aside_folder(root);
    // An env that was emptied is kept whole.
    if !journal.emptied {
        lost_edits(root, before).into_iter().try_for_each(|file| copy_into(&before.root, &aside, file))?;
    }
    let is_lost = |file: &&PathBuf| {
        before.claim(file).is_none() && !tree::same_content(&before.root.join(file), &root.join(file))
    };
    let lost: Vec<&PathBuf> = before.listing.files.iter().filter(is_lost).collect();
    if !lost.is_empty() {
        let now = Inventory::take(root, &journal.scope.clone().unwrap_or_default())?;
        for file in lost {
            let was_removed = !now.listing.files.contains(file) && owned::is_in_site_packages(file);
            if was_removed || now.claim(file).is_some() {
                copy_into(&before.root, &aside, file)?;
            }
        }
    }
    Ok(aside.exists().then_some(aside))
}

/// Whether the folder is someone's project or home too, as after `python -m venv .`.
pub(super) fn is_shared(root: &Path) -> bool {
    let holds_home =
        places::home().zip(root.canonicalize().ok()).is_some_and(|(home, root)| home.starts_with(root));
    holds_home || PROJECT_SIGNS.iter().any(|sign| root.join(sign).exists())
}

/// Copied and not moved: the snapshot must stay whole until the journal is gone. Returns where it is.
pub(super) fn keep_old_env(root: &Path, before: &Inventory) -> Result<PathBuf> {
    let staged = change_folder(root).join("old");
    fs_err::create_dir_all(&staged)?;
    for file in before.listing.files.iter().filter(|file| before.claim(file).is_some()) {
        copy_into(&before.root, &staged, file)?;
    }
    let move_to = |place: PathBuf| {
        OwnedPath::in_state_folder(root, &staged).map_or(Ok(()), |old| old.move_to(&place)).map(|()| place)
    };
    let within = || move_to(unused_name(&state_folder(root), OLD_ENV));
    if is_shared(root) {
        return within();
    }
    // A link's own folder is on the disk that was too small.
    let real = if root.is_symlink() { places::real(root) } else { root.to_owned() };
    let beside = unused_name(&real.with_file_name(""), &format!("{}.old", places::file_name(&real)));
    // The env may be a mount point, or lie in a folder that is not the user's.
    move_to(beside).or_else(|_| within())
}
