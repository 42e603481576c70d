//! Vendor code runs in a copy of this program, so that a wedged or crashing driver takes only the copy.
//! The copy answers with one line of JSON at a time.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use torchup_core::machine::DriverFailure;

use super::{Detail, cuda, nvml};
use crate::process::{End, Line, Running};

/// The hidden first argument that makes the program such a copy.
pub const ARGUMENT: &str = "__driver";
/// Tells answers from whatever the vendor's code prints.
const MARK: &str = "\u{1e}torchup ";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Task {
    ListByNvml(Detail),
    ExamineCuda,
    TryAccess,
    Links,
    DetailsByNvml,
    DetailsByCuda,
    Bench(super::bench::BenchTask),
    Feed(super::feed::Plan),
    /// With `all`, `CUDA_VISIBLE_DEVICES` is set aside.
    ListByCuda {
        all: bool,
    },
}

pub struct Child(Result<Running, DriverFailure>);

fn unusable(error: impl std::fmt::Display) -> DriverFailure {
    DriverFailure::Unusable(error.to_string())
}

/// For a child that gave no answer that can be read.
pub(super) fn unanswered(end: End) -> DriverFailure {
    if end == End::TimedOut {
        DriverFailure::TimedOut
    } else {
        DriverFailure::Crashed(end.describe().to_string())
    }
}

impl Child {
    pub fn start(task: &Task) -> Self {
        Self::start_by(task, Running::start)
    }

    /// For a task that waits to be told something.
    pub fn start_in_dialogue(task: &Task, adjust: impl FnOnce(&mut Command)) -> Self {
        Self::start_by(task, |command| {
            adjust(command);
            Running::spawn(command, Stdio::piped())
        })
    }

    /// A copy that has died says so in its next answer.
    pub fn tell(&mut self, order: impl Serialize) {
        if let Some(mut stdin) = self.0.as_mut().ok().and_then(Running::take_stdin) {
            let _ = writeln!(stdin, "{}", serde_json::to_string(&order).unwrap_or_default());
        }
    }

    fn start_by(task: &Task, run: impl FnOnce(&mut Command) -> std::io::Result<Running>) -> Self {
        let start = || {
            let program = std::env::current_exe().ok().or_else(|| std::env::args_os().next().map(Into::into));
            let mut command = Command::new(program.unwrap_or_default());
            command.arg(ARGUMENT).arg(serde_json::to_string(task)?);
            if matches!(task, Task::ListByCuda { all: true } | Task::DetailsByCuda) {
                command.env_remove("CUDA_VISIBLE_DEVICES").env("CUDA_DEVICE_ORDER", "PCI_BUS_ID");
            }
            if let Task::Bench(bench) = task {
                command.env("CUDA_VISIBLE_DEVICES", bench.visible());
            }
            run(&mut command)
        };
        Self(start().map_err(|error| DriverFailure::Crashed(error.to_string())))
    }

    pub fn answer<T: DeserializeOwned>(&mut self, limit: Duration) -> Result<T, DriverFailure> {
        let running = self.0.as_mut().map_err(|failure| failure.clone())?;
        let deadline = Instant::now() + limit;
        loop {
            if let Line::Out(line) = running.next_line(Some(deadline)).map_err(unanswered)?
                && let Some((_, json)) = line.split_once(MARK)
            {
                return serde_json::from_str(json).map_err(|_| unanswered(End::Unreadable))?;
            }
        }
    }
}

fn write(answer: &Result<impl Serialize, DriverFailure>) {
    let line = serde_json::to_string(answer).unwrap_or_default();
    // A parent that has stopped listening has no more use for us.
    if std::io::stdout().write_all(format!("{MARK}{line}\n").as_bytes()).is_err() {
        std::process::exit(1);
    }
}

/// In the copy: gives the parent one answer.
pub fn send(answer: &impl Serialize) {
    write(&Ok(answer));
}

/// In the copy: waits for what the parent tells it, if anything.
pub fn hear<T: DeserializeOwned>() -> Option<T> {
    serde_json::from_str(&std::io::stdin().lines().next()?.ok()?).ok()
}

/// In the copy: does the task.
pub fn serve(task: &str) {
    let done = serde_json::from_str(task).map_err(unusable).and_then(|task| match task {
        Task::ListByNvml(detail) => nvml::list(detail),
        Task::Feed(plan) => super::feed::serve(&plan),
        Task::Links => super::links::serve(),
        Task::DetailsByNvml => super::details::by_nvml(),
        Task::DetailsByCuda => super::details::by_cuda(),
        Task::Bench(bench) => super::bench::serve(&bench),
        Task::ExamineCuda => super::examine::serve(),
        Task::TryAccess => {
            crate::survey::try_access();
            Ok(())
        }
        Task::ListByCuda { .. } => cuda::list(),
    });
    if let Err(failure) = done {
        write(&Err::<(), _>(failure));
    }
}
