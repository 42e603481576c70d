//! Asking a job's Pythons to note the exceptions that end them, where its errors cannot be read.

use std::io;
use std::path::PathBuf;
use std::process::Command;

use crate::owned::Scratch;
use crate::places;

pub struct LastException(Scratch);

impl LastException {
    pub fn ask_for(command: &mut Command) -> io::Result<Self> {
        let folder = Scratch::within(&std::env::temp_dir())?;
        std::fs::write(folder.path().join("sitecustomize.py"), include_str!("../../probes/last_words.py"))?;
        let mut path = std::env::join_paths([places::absolute(folder.path())]).map_err(io::Error::other)?;
        if let Some(present) = places::path_variable("PYTHONPATH") {
            path.extend([places::LIST_SEPARATOR.to_string().as_ref(), present.as_os_str()]);
        }
        command.env("PYTHONPATH", path);
        Ok(Self(folder))
    }

    pub fn file(&self) -> PathBuf {
        self.0.path().join("words")
    }
}
