//! The one place where a program is started, so that each is logged. `clippy.toml` refuses any other.

use std::io;
use std::process::{self, Command, ExitStatus};
use std::time::Instant;

use torchup_core::command_log;
use torchup_core::message::Message;
use torchup_core::msg;
use torchup_core::shell::Shell;

use super::End;

/// The `tracing` target of the log. Each event has a `message`, and a `pid` if there is a process.
pub const LOG_TARGET: &str = "torchup::command";

fn shown(command: &Command) -> String {
    let text = |word: &std::ffi::OsStr| word.to_string_lossy().into_owned();
    let variables = command.get_envs().filter_map(|(name, value)| Some((text(name), text(value?))));
    let words = [command.get_program()].into_iter().chain(command.get_args()).map(text);
    command_log::line(if cfg!(windows) { Shell::PowerShell } else { Shell::Posix }, variables, words)
}

fn log_failure(command: &Command, error: &io::Error) {
    tracing::debug!(target: LOG_TARGET, "{}", msg!("log-not-started", command = shown(command), reason = error));
}

/// A process whose start has been logged, and whose end has not.
pub struct LogEntry {
    pid: u32,
    started: Instant,
}

impl LogEntry {
    pub fn begin(command: &Command, pid: u32) -> Self {
        tracing::debug!(target: LOG_TARGET, pid, "$ {}", shown(command));
        Self { pid, started: Instant::now() }
    }

    pub fn end(self, how: &Message) {
        let seconds = self.started.elapsed().as_secs_f64();
        tracing::debug!(target: LOG_TARGET, pid = self.pid, "{how} ({seconds:.3} s)");
    }
}

/// A child that logs its end when that is first seen.
pub struct Child {
    process: process::Child,
    entry: Option<LogEntry>,
}

impl Child {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        #[expect(clippy::disallowed_methods)]
        let process = command.spawn().inspect_err(|error| log_failure(command, error))?;
        Ok(Self { entry: Some(LogEntry::begin(command, process.id())), process })
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    pub fn take_stdin(&mut self) -> Option<process::ChildStdin> {
        self.process.stdin.take()
    }

    fn log_end(&mut self, how: &Message) {
        if let Some(entry) = self.entry.take() {
            entry.end(how);
        }
    }

    fn ended(&mut self, status: ExitStatus) -> End {
        let end = End::from(status);
        self.log_end(&end.describe());
        end
    }

    pub fn try_wait(&mut self) -> io::Result<Option<End>> {
        Ok(self.process.try_wait()?.map(|status| self.ended(status)))
    }

    pub fn wait(&mut self) -> io::Result<End> {
        self.process.wait().map(|status| self.ended(status))
    }

    /// Ends it unless it has ended. It must still be waited for.
    pub fn kill(&mut self) {
        if !matches!(self.try_wait(), Ok(Some(_))) {
            self.log_end(&msg!("log-stopped"));
            let _ = self.process.kill();
        }
    }
}

#[cfg(windows)]
impl std::os::windows::io::AsRawHandle for Child {
    fn as_raw_handle(&self) -> std::os::windows::io::RawHandle {
        self.process.as_raw_handle()
    }
}

/// Becomes the command, and so returns only if it cannot start.
#[cfg(unix)]
pub fn exec(command: &mut Command) -> io::Error {
    LogEntry::begin(command, process::id());
    #[expect(clippy::disallowed_methods)]
    let error = std::os::unix::process::CommandExt::exec(command);
    log_failure(command, &error);
    error
}
