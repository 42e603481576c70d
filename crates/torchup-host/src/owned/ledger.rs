//! A list of the files that we write into a folder of the user's, kept in that folder while the work lasts.

use std::collections::BTreeSet;
use std::io::{Result, Write};
use std::path::{Path, PathBuf};

use super::{OwnedPath, stays_inside};

/// One path on each line, relative to the list's own folder.
pub struct Ledger(PathBuf);

impl Ledger {
    /// What an earlier run has noted stays.
    pub fn open(path: &Path) -> Result<Self> {
        fs_err::create_dir_all(path.with_file_name(""))?;
        let ledger = Self(path.to_owned());
        ledger.note("").map(|()| ledger)
    }

    /// Before the file is written, so that a kill leaves none unlisted.
    pub fn note(&self, name: &str) -> Result<()> {
        let line = if name.contains('\n') { "" } else { name };
        fs_err::OpenOptions::new()
            .create(true)
            .append(true)
            .open(&self.0)?
            .write_all(format!("{line}\n").as_bytes())
    }

    pub fn names(&self) -> Result<BTreeSet<String>> {
        Ok(fs_err::read_to_string(&self.0)?
            .lines()
            .filter(|line| !line.is_empty())
            .map(str::to_owned)
            .collect())
    }

    /// The listed files that lie in the folder itself, and not beyond a link.
    pub fn claims(&self) -> Result<Vec<(String, OwnedPath)>> {
        let folder = self.0.with_file_name("");
        let is_within = |name: &String| {
            let mut above = Path::new(name).ancestors().skip(1).filter(|above| above.file_name().is_some());
            stays_inside(Path::new(name))
                && !folder.join(name).is_dir()
                && !above.any(|above| folder.join(above).is_symlink())
        };
        let claim = |name: String| (name.clone(), OwnedPath(folder.join(name)));
        Ok(self.names()?.into_iter().filter(is_within).map(claim).collect())
    }

    pub fn close(self) -> Result<()> {
        OwnedPath(self.0).remove()
    }
}
