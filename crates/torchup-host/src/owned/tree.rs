//! Listing, copying and comparing the files of an env's folder.

use std::collections::BTreeSet;
use std::fs::Metadata;
use std::io::{BufRead, BufReader, ErrorKind, Result};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{records, skeleton};
use crate::env::STATE_FOLDER;
use crate::env::lock::LOCK_FILE;
use crate::places;

/// In the state folder, the snapshot and the journal of a change.
pub const CHANGE_FOLDER: &str = "change";

/// The part of a folder that is the env. A project that is its own venv has much else in it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Scope {
    /// Top folders that no installer has written to, such as `src`, `data` and `.git`.
    skipped: BTreeSet<String>,
    /// Links that stand for one of the env's own folders, such as a `lib` on another disk.
    followed: BTreeSet<PathBuf>,
}

impl Scope {
    /// It ends at every link.
    pub fn of(root: &Path) -> Self {
        let mut folders = places::entries(root);
        folders.retain(|path| path.is_dir() && !path.is_symlink());
        let names =
            folders.iter().filter_map(|folder| Some(folder.file_name()?.to_string_lossy().into_owned()));
        let mut skipped: BTreeSet<String> = names.filter(|name| !skeleton::is_usual_folder(name)).collect();
        if !skipped.is_empty() {
            let listed = records::read_all(root).into_iter().flat_map(|record| record.files);
            let tops: BTreeSet<String> =
                listed.filter_map(|file| Some(key(Path::new(file.iter().next()?)))).collect();
            skipped.retain(|name| !tops.contains(&key(Path::new(name))));
        }
        Self { skipped, followed: BTreeSet::new() }
    }

    /// Installers write through such links, so a change can be undone only by going the same way.
    pub fn with_linked_folders(root: &Path) -> Self {
        let sites = records::site_folders(root);
        let folders =
            sites.iter().flat_map(|site| site.ancestors()).chain(["bin", STATE_FOLDER].map(Path::new));
        let is_link = |folder: &&Path| {
            folder.file_name().is_some() && root.join(folder).is_symlink() && root.join(folder).is_dir()
        };
        Self { followed: folders.filter(is_link).map(Path::to_owned).collect(), ..Self::of(root) }
    }

    pub fn skips(&self, relative: &Path) -> bool {
        if let Ok(within) = relative.strip_prefix(STATE_FOLDER) {
            return within.starts_with(CHANGE_FOLDER)
                || within == Path::new(LOCK_FILE)
                || super::is_handed_to_user(within);
        }
        relative.iter().next().is_some_and(|top| self.skipped.contains(&*top.to_string_lossy()))
    }
}

/// Equal for two spellings of one relative path.
pub fn key(relative: &Path) -> String {
    let parts: Vec<_> = relative.iter().map(|part| part.to_string_lossy()).collect();
    if cfg!(any(windows, target_os = "macos")) { parts.join("/").to_lowercase() } else { parts.join("/") }
}

/// Relative paths. A link counts as a file, so none of them leads out of the scope.
#[derive(Debug, Default)]
pub struct Listing {
    pub files: BTreeSet<PathBuf>,
    /// Those of the files that are links.
    pub links: Vec<PathBuf>,
    /// A folder comes before those in it.
    pub folders: BTreeSet<PathBuf>,
}

impl Listing {
    pub fn read(root: &Path, scope: &Scope) -> Result<Self> {
        let (mut listing, mut todo) = (Self::default(), vec![PathBuf::new()]);
        while let Some(folder) = todo.pop() {
            let entries = match fs_err::read_dir(root.join(&folder)) {
                Err(error) if folder.file_name().is_some() && is_out_of_reach(&error) => continue,
                other => other?,
            };
            for entry in entries {
                let entry = entry?;
                let (path, kind) = (folder.join(entry.file_name()), entry.file_type()?);
                if scope.skips(&path) {
                    continue;
                }
                if kind.is_dir() || kind.is_symlink() && scope.followed.contains(&path) {
                    listing.folders.insert(path.clone());
                    todo.push(path);
                } else if kind.is_file() || kind.is_symlink() {
                    if kind.is_symlink() {
                        listing.links.push(path.clone());
                    }
                    listing.files.insert(path);
                }
            }
        }
        Ok(listing)
    }
}

/// A job has just removed it, or it is another user's.
pub fn is_out_of_reach(error: &std::io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied)
}

/// `None` where the system does not tell.
#[allow(clippy::unnecessary_wraps)]
pub fn same_inode(a: &Metadata, b: &Metadata) -> Option<bool> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        Some((a.dev(), a.ino()) == (b.dev(), b.ino()))
    }
    #[cfg(not(unix))]
    {
        let _ = (a, b);
        None
    }
}

/// Whether they are hard links to one file.
pub fn is_one_file(a: &Path, b: &Path) -> bool {
    let identity = |path: &Path| crate::disk::links(path, &path.symlink_metadata().ok()?);
    identity(a).is_some_and(|file| identity(b) == Some(file))
}

/// Links where it can, and copies where the filesystem has no hard links. `to` appears whole, and never
/// replaces a file.
pub fn duplicate(from: &Path, to: &Path) -> Result<()> {
    #[cfg(unix)]
    if let Ok(target) = from.read_link() {
        return fs_err::os::unix::fs::symlink(target, to);
    }
    match fs_err::hard_link(from, to) {
        Err(error) if !matches!(error.kind(), ErrorKind::AlreadyExists | ErrorKind::NotFound) => {
            let staged =
                tempfile::Builder::new().prefix(skeleton::COPY_PREFIX).tempfile_in(to.with_file_name(""))?;
            let staged = staged.into_temp_path();
            fs_err::copy(from, &staged)?;
            Ok(staged.persist_noclobber(to)?)
        }
        linked => linked,
    }
}

/// Whether the bytes of `part` are the first bytes of `whole`.
pub fn is_start_of(part: &Path, whole: &Path) -> Result<bool> {
    let (mut part, mut whole) =
        (BufReader::new(fs_err::File::open(part)?), BufReader::new(fs_err::File::open(whole)?));
    loop {
        let (left, right) = (part.fill_buf()?, whole.fill_buf()?);
        let length = left.len().min(right.len());
        if length == 0 || left[..length] != right[..length] {
            return Ok(left.is_empty());
        }
        part.consume(length);
        whole.consume(length);
    }
}

/// A file that cannot be read is like no other.
pub fn same_content(a: &Path, b: &Path) -> bool {
    let (Ok(first), Ok(second)) = (a.symlink_metadata(), b.symlink_metadata()) else { return false };
    if first.is_symlink() || second.is_symlink() {
        return a.read_link().ok() == b.read_link().ok();
    }
    first.len() == second.len() && (is_one_file(a, b) || is_start_of(a, b).unwrap_or(false))
}
