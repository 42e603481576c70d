//! A person's links in site-packages, such as to their own checkout of a package.
//!
//! An installer would delete and overwrite through them, where no snapshot reaches. So they are taken away
//! while it works. One whose place it takes is set aside by the commit, or put back by the rollback.

use std::collections::BTreeSet;
use std::io::Result;
use std::path::{Path, PathBuf};

use torchup_core::catalog::FAMILY;
use torchup_core::project::neighbours::is_cuda_runtime;

use super::snapshot;
use crate::owned::tree::{self, Listing};
use crate::owned::{self, Installer, OwnedPath, Record};

#[derive(Debug)]
pub(super) struct FolderLink {
    /// Relative to the env.
    path: PathBuf,
    /// The wheels that have files beyond it. Empty if anything else has.
    wheels: BTreeSet<String>,
}

/// `listing` is that of the env as its snapshot has just taken it.
pub(super) fn find(root: &Path, listing: &Listing) -> Result<Vec<FolderLink>> {
    let may_lead_to_folder = |link: &&PathBuf| !root.join(link).is_file() && owned::is_in_site_packages(link);
    let candidates: Vec<&PathBuf> = listing.links.iter().filter(may_lead_to_folder).collect();
    if candidates.is_empty() {
        return Ok(Vec::new());
    }
    let before = snapshot::inventory(root)?;
    let describe = |link: &PathBuf| {
        let is_beyond = |record: &&Record| record.files.iter().any(|file| file.starts_with(link));
        let name = |record: &Record| match &record.installer {
            Installer::Wheel(name) => Some(name.clone()),
            Installer::Conda => None,
        };
        let wheels: Option<_> = before.records.iter().filter(is_beyond).map(name).collect();
        FolderLink { path: link.clone(), wheels: wheels.unwrap_or_default() }
    };
    Ok(candidates.into_iter().filter(|link| before.claim(link).is_none()).map(describe).collect())
}

/// Returns the links that it took away. A build needs torch, so one is left if it holds only torch and its
/// libraries, and they are sure to stay.
pub(super) fn detach(
    root: &Path,
    links: &[FolderLink],
    may_replace: &dyn Fn(&str) -> bool,
) -> Result<Vec<PathBuf>> {
    let stays =
        |name: &String| (FAMILY.contains(&name.as_str()) || is_cuda_runtime(name)) && !may_replace(name);
    let mut detached = Vec::new();
    for FolderLink { path, wheels } in links {
        if (wheels.is_empty() || !wheels.iter().all(stays))
            && let Some(link) = OwnedPath::with_copy(&root.join(path), &snapshot::folder(root).join(path))
        {
            link.remove()?;
            detached.push(path.clone());
        }
    }
    Ok(detached)
}

pub(super) fn put_back(root: &Path, detached: &[PathBuf]) -> Result<()> {
    for link in detached.iter().filter(|link| root.join(link).symlink_metadata().is_err()) {
        fs_err::create_dir_all(root.join(link).with_file_name(""))?;
        tree::duplicate(&snapshot::folder(root).join(link), &root.join(link))?;
    }
    Ok(())
}
