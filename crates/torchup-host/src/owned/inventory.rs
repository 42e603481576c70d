//! The files in an env, and which of them are the env's.

use std::collections::{BTreeSet, HashMap};
use std::io::Result;
use std::path::{Path, PathBuf};

use super::records::{self, Record};
use super::tree::{Listing, Scope, key};
use super::{OwnedPath, remove_if_empty, skeleton};
use crate::env::STATE_FOLDER;

/// Paths are relative to `root`.
pub struct Inventory {
    pub root: PathBuf,
    pub listing: Listing,
    pub records: Vec<Record>,
    /// For each file, the places in `records` of those that list it.
    listed: HashMap<String, Vec<usize>>,
}

impl Inventory {
    pub fn take(root: &Path, scope: &Scope) -> Result<Self> {
        let (listing, records) = (Listing::read(root, scope)?, records::read_all(root));
        let mut listed: HashMap<String, Vec<usize>> = HashMap::new();
        for (place, record) in records.iter().enumerate() {
            for file in &record.files {
                listed.entry(key(file)).or_default().push(place);
            }
        }
        Ok(Self { root: root.to_owned(), listing, records, listed })
    }

    /// The records that list a file, or that it is a part of.
    pub fn records_of(&self, file: &Path) -> Vec<&Record> {
        let places = self.listed.get(&key(file)).into_iter().flatten();
        let mut found: Vec<&Record> = places.map(|&place| &self.records[place]).collect();
        if found.is_empty() && skeleton::is_record(file) {
            found.extend(self.records.iter().filter(|record| match record.installer {
                records::Installer::Conda => record.path == file,
                records::Installer::Wheel(_) => {
                    record.path.parent().is_some_and(|info| file.starts_with(info))
                }
            }));
        }
        found
    }

    /// Whether it is the env's own, apart from any package.
    pub fn is_skeleton(&self, file: &Path) -> bool {
        let has_listed_source = || {
            skeleton::source_of_bytecode(file).is_some_and(|source| self.listed.contains_key(&key(&source)))
        };
        file.starts_with(STATE_FOLDER) && file != Path::new(STATE_FOLDER)
            || skeleton::contains(&self.root, file)
            || skeleton::is_bytecode(file) && has_listed_source()
    }

    /// Nothing that lies beyond a link is owned: the link may lead to a person's own checkout.
    pub fn claim(&self, file: &Path) -> Option<OwnedPath> {
        let is_owned = self.listing.files.contains(file)
            && (self.listed.contains_key(&key(file)) || skeleton::is_record(file) || self.is_skeleton(file));
        is_owned.then(|| OwnedPath(self.root.join(file)))
    }

    /// For a settings file that differs from `before` only by the lines that we add.
    pub fn claim_edited_settings(&self, file: &Path, before: &Path) -> Option<OwnedPath> {
        let path = self.root.join(file);
        if !skeleton::is_pip_settings(file) || !self.listing.files.contains(file) {
            return None;
        }
        let theirs = skeleton::without_our_pip_settings(&path)?;
        (skeleton::without_our_pip_settings(before)? == theirs).then_some(OwnedPath(path))
    }

    /// Evidence goes after what it vouches for, and what makes the folder an env goes last. So a removal that
    /// is cut short can be run again.
    pub fn removal_rank(file: &Path) -> u8 {
        if file.starts_with(STATE_FOLDER) {
            4
        } else if file == Path::new("pyvenv.cfg") || file.starts_with("conda-meta") {
            3
        } else if skeleton::is_record(file) {
            1 + u8::from(file.ends_with("RECORD"))
        } else {
            0
        }
    }

    /// Removes every owned file, and the folders that this empties.
    pub fn remove_all(&self) -> Result<()> {
        let mut owned: Vec<(&PathBuf, OwnedPath)> =
            self.listing.files.iter().filter_map(|file| Some((file, self.claim(file)?))).collect();
        owned.sort_by_cached_key(|(file, _)| Self::removal_rank(file));
        let mut folders: BTreeSet<&Path> =
            owned.iter().flat_map(|(file, _)| file.ancestors().skip(1)).collect();
        folders
            .extend(self.listing.folders.iter().map(PathBuf::as_path).filter(|folder| is_made_empty(folder)));
        owned.into_iter().try_for_each(|(_, file)| file.remove())?;
        for folder in folders.into_iter().rev().filter(|folder| folder.file_name().is_some()) {
            remove_if_empty(&self.root.join(folder));
        }
        Ok(())
    }
}

/// The folders that installers make with nothing in them, or leave so.
pub fn is_made_empty(folder: &Path) -> bool {
    let spelled = key(folder).to_ascii_lowercase();
    skeleton::is_usual_folder(&spelled)
        || ["lib/python", "lib/site-packages", "include/python", STATE_FOLDER]
            .iter()
            .any(|start| spelled.starts_with(start))
}
