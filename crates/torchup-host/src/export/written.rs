//! The text files that `export` writes. A checksum in each tells whether somebody has edited it since.

use std::path::{Path, PathBuf};

use torchup_core::export::MARK;
use torchup_core::export::lock::{PyLock, ReadError};
use torchup_core::msg;
use torchup_core::problem::{Problem, Result};

use crate::store;

const CHECKSUM: &str = "# checksum: ";
const CHECKSUM_DIGITS: usize = 16;
const LARGEST_FILE: u64 = 32 << 20;

/// Adds the checksum as the second line of a file that we wrote whole.
pub fn with_checksum(content: &str) -> String {
    match content.split_once('\n') {
        Some((heading, rest)) if heading.starts_with(MARK) => {
            format!("{heading}\n{CHECKSUM}{}\n{rest}", &store::sha256(content)[..CHECKSUM_DIGITS])
        }
        _ => content.to_owned(),
    }
}

fn without_checksum(text: &str) -> String {
    let lines = text.split_inclusive('\n').enumerate();
    lines.filter(|(at, line)| !(*at == 1 && line.starts_with(CHECKSUM))).map(|(_, line)| line).collect()
}

/// What follows the heading and the checksum, if it has those.
pub(super) fn body(text: &str) -> String {
    without_checksum(text).split_inclusive('\n').skip(usize::from(text.starts_with(MARK))).collect()
}

pub(super) fn is_unedited(text: &str) -> bool {
    text.starts_with(MARK) && with_checksum(&without_checksum(text)) == text
}

/// Empty if there is no such file. Line ends are read as `\n`, so git's changing them is no edit.
pub(super) fn read(path: &Path) -> Result<String> {
    if path.exists() { store::read_text(path, LARGEST_FILE) } else { Ok(String::new()) }
}

/// A file that is about to be written.
#[derive(Debug, Clone)]
pub struct Output {
    pub path: PathBuf,
    pub content: String,
}

impl Output {
    /// Whether writing would lose anything that somebody else wrote. A newer torchup's lock is refused outright.
    pub fn would_lose_edits(&self) -> Result<bool> {
        let present = read(&self.path)?;
        if let Err(newer @ ReadError::Newer { .. }) = PyLock::read(&present) {
            let problem = Problem::bad_input(msg!("lock-unreadable", path = self.path.display()));
            return Err(problem.detail(newer.message()).hint(msg!("export-output-hint")));
        }
        let is_same = without_checksum(&present) == without_checksum(&self.content).replace("\r\n", "\n");
        Ok(!present.is_empty() && !is_same && !is_unedited(&present))
    }

    /// Through a link, the file that it points to is written.
    pub fn write(&self) -> Result<()> {
        store::replace(&self.path.canonicalize().unwrap_or_else(|_| self.path.clone()), &self.content)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_text_is_replaced_freely() {
        let folder = tempfile::tempdir().unwrap();
        let [old, new] = ["a==1", "a==2"].map(|line| format!("{MARK} requirements`.\n{line}\n"));
        let output = Output { path: folder.path().join("out"), content: with_checksum(&new) };
        assert!(!output.would_lose_edits().unwrap());
        for (present, is_lost) in [
            (with_checksum(&old), false),
            (with_checksum(&old).replace('\n', "\r\n"), false),
            (with_checksum(&old) + "b\n", true),
            (with_checksum(&old).replacen('\n', " mine\n", 1), true),
            (old.clone(), true),
            (new.clone(), false),
            ("mine\n".to_owned(), true),
        ] {
            std::fs::write(&output.path, &present).unwrap();
            assert_eq!(output.would_lose_edits().unwrap(), is_lost, "{present}");
        }
    }
}
