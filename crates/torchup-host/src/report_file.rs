//! The file that takes a job's report. A week's job must not end in "no such folder".

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use torchup_core::msg;
use torchup_core::problem::{Exit, Problem, Result};

pub struct ReportFile {
    path: PathBuf,
    /// A pipe's reader takes the last writer's leaving for the end, so a stream stays open.
    stream: Option<std::fs::File>,
}

fn unwritable(path: &Path, exit: Exit, error: &io::Error) -> Problem {
    Problem::new(
        exit,
        msg!("io-failed", reason = msg!("file-unwritable", path = path.display(), reason = error)),
    )
    .hint(msg!("run-json-file-hint"))
}

/// A network disk reports a full quota only when the data reaches it.
fn write_through(path: &Path, content: &str) -> io::Result<()> {
    let mut file = std::fs::File::create(path)?;
    file.write_all(content.as_bytes())?;
    file.sync_data()
}

impl ReportFile {
    /// Fails unless the file takes data. Leaves it empty, so that an earlier report cannot pass for this run's.
    pub fn create(path: &Path) -> Result<Self> {
        // `/dev/stdout` may lead to a plain file, which holds the job's own output.
        let is_stream = path.starts_with("/dev/fd")
            || path.starts_with("/proc")
            || path.parent() == Some(Path::new("/dev"))
            || path.exists() && !path.is_file();
        let opened = if is_stream {
            // A device that takes nothing refuses even no bytes.
            OpenOptions::new()
                .append(true)
                .open(path)
                .and_then(|mut file| file.write(&[]).map(|_| Some(file)))
        } else {
            std::fs::write(path, "\n").and_then(|()| std::fs::write(path, "")).map(|()| None)
        };
        let stream = opened.map_err(|error| unwritable(path, Exit::BadInput, &error))?;
        Ok(Self { path: path.to_owned(), stream })
    }

    pub fn write(self, content: &str) -> Result<()> {
        let written = match self.stream {
            Some(mut stream) => stream.write_all(content.as_bytes()),
            None => write_through(&self.path, content),
        };
        written.map_err(|error| unwritable(&self.path, Exit::Failed, &error))
    }
}
