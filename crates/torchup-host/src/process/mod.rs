//! Children: each has a deadline, and none outlives us.

pub mod family;
pub mod interrupt;
#[cfg(any(target_os = "macos", test))]
pub(crate) mod startup;
pub mod table;

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::RwLock;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use torchup_core::message::Message;
use torchup_core::msg;
use torchup_core::problem::{Problem, Result};

/// How often a wait looks for an interrupt, or for a child whose own children hold its pipes open.
const TICK: Duration = Duration::from_millis(100);
const LONGEST_LINE: u64 = 4 << 20;
const KEPT_ERROR_LINES: usize = 200;

/// Read-locked for as long as a child is being started.
static STARTING: RwLock<()> = RwLock::new(());

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Line {
    Out(String),
    Err(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    Exited(i32),
    Signalled(i32),
    TimedOut,
    Interrupted,
}

impl End {
    pub fn is_success(self) -> bool {
        self == Self::Exited(0)
    }

    pub fn describe(self) -> Message {
        match self {
            Self::Exited(code) => match crash_name(code) {
                Some(status) => msg!("process-crashed", status = status),
                None => msg!("process-exited", code = code),
            },
            Self::Signalled(signal) => msg!("process-signalled", signal = signal_name(signal)),
            Self::TimedOut => msg!("process-timed-out"),
            Self::Interrupted => msg!("interrupted"),
        }
    }
}

impl From<ExitStatus> for End {
    fn from(status: ExitStatus) -> Self {
        #[cfg(unix)]
        if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&status) {
            return Self::Signalled(signal);
        }
        Self::Exited(status.code().unwrap_or(-1))
    }
}

/// Windows has no signals: a crash ends a process with the fault's `NTSTATUS` for its exit code.
fn crash_name(code: i32) -> Option<String> {
    let status = code.cast_unsigned();
    let name = match status {
        0xc000_0005 => "ACCESS_VIOLATION",
        0xc000_0017 => "NO_MEMORY",
        0xc000_001d => "ILLEGAL_INSTRUCTION",
        0xc000_00fd => "STACK_OVERFLOW",
        0xc000_012d => "COMMITMENT_LIMIT",
        0xc000_0135 => "DLL_NOT_FOUND",
        0xc000_0139 => "ENTRYPOINT_NOT_FOUND",
        0xc000_0142 => "DLL_INIT_FAILED",
        0xc000_0374 => "HEAP_CORRUPTION",
        // Also what `abort()` ends with.
        0xc000_0409 => "STACK_BUFFER_OVERRUN",
        _ => return None,
    };
    Some(format!("STATUS_{name} ({status:#010X})"))
}

fn signal_name(signal: i32) -> String {
    let names = [
        (2, "SIGINT"),
        (4, "SIGILL"),
        (6, "SIGABRT"),
        (8, "SIGFPE"),
        (9, "SIGKILL"),
        (11, "SIGSEGV"),
        (15, "SIGTERM"),
    ];
    names
        .iter()
        .find(|(number, _)| *number == signal)
        .map_or_else(|| signal.to_string(), |(_, name)| (*name).to_owned())
}

/// A child whose output arrives line by line. Dropping it ends the child, and so, on Linux, does the
/// end of the thread that started it.
pub struct Running {
    child: Option<Child>,
    lines: Receiver<Line>,
    last_errors: VecDeque<String>,
    #[cfg(windows)]
    _leash: Option<crate::windows::job::Leash>,
}

fn forward(pipe: impl Read + Send + 'static, wrap: fn(String) -> Line, lines: SyncSender<Line>) {
    std::thread::spawn(move || {
        let (mut pipe, mut bytes) = (BufReader::new(pipe), Vec::new());
        while pipe.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut bytes).is_ok_and(|count| count > 0) {
            let line = String::from_utf8_lossy(&bytes).trim_end_matches(['\n', '\r']).to_owned();
            if lines.send(wrap(line)).is_err() {
                break;
            }
            bytes.clear();
        }
    });
}

impl Running {
    pub fn start(command: &mut Command) -> std::io::Result<Self> {
        Self::spawn(command, Stdio::null())
    }

    /// All of its standard input.
    pub fn send(&mut self, input: String) {
        if let Some(mut stdin) = self.take_stdin() {
            std::thread::spawn(move || stdin.write_all(input.as_bytes()));
        }
    }

    pub fn take_stdin(&mut self) -> Option<std::process::ChildStdin> {
        self.child.as_mut()?.stdin.take()
    }

    pub fn spawn(command: &mut Command, stdin: Stdio) -> std::io::Result<Self> {
        #[cfg(target_os = "linux")]
        // SAFETY: prctl is async-signal-safe, and the closure touches no memory.
        unsafe {
            std::os::unix::process::CommandExt::pre_exec(command, || {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                Ok(())
            });
        }
        let _starting = STARTING.read();
        let mut child = command.stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let (sender, lines) = sync_channel(1024);
        if let Some((stdout, stderr)) = child.stdout.take().zip(child.stderr.take()) {
            forward(stdout, Line::Out, sender.clone());
            forward(stderr, Line::Err, sender);
        }
        Ok(Self {
            #[cfg(windows)]
            _leash: crate::windows::job::Leash::on(&child),
            child: Some(child),
            lines,
            last_errors: VecDeque::new(),
        })
    }

    /// The next line, or how the child ended.
    pub fn next_line(&mut self, deadline: Option<Instant>) -> Result<Line, End> {
        let mut pause = Duration::from_micros(100);
        let mut ended = None;
        loop {
            if interrupt::was_requested() {
                return Err(End::Interrupted);
            }
            let left = deadline.map_or(TICK, |deadline| deadline.saturating_duration_since(Instant::now()));
            let received = self.lines.recv_timeout(left.min(TICK));
            if let Ok(line) = received {
                if let Line::Err(text) = &line {
                    self.last_errors.push_back(text.clone());
                    self.last_errors.drain(..self.last_errors.len().saturating_sub(KEPT_ERROR_LINES));
                }
                return if left.is_zero() && matches!(line, Line::Err(_)) {
                    Err(End::TimedOut)
                } else {
                    Ok(line)
                };
            }
            if let Some(end) = ended {
                return Err(end);
            }
            // One more round after the end, for what it wrote last.
            ended = self.child.as_mut().and_then(|child| child.try_wait().ok()?).map(End::from);
            if ended.is_none() && left.is_zero() {
                return Err(End::TimedOut);
            }
            if ended.is_none() && received == Err(RecvTimeoutError::Disconnected) {
                std::thread::sleep(pause);
                pause = (pause * 2).min(TICK);
            }
        }
    }

    /// The last lines of its standard error.
    pub fn errors(&self) -> String {
        torchup_core::text::join(&self.last_errors, "\n")
    }

    pub fn finish(mut self, limit: Option<Duration>, mut on_line: impl FnMut(&Line)) -> Output {
        let deadline = limit.map(|limit| Instant::now() + limit);
        let mut stdout = String::new();
        loop {
            match self.next_line(deadline) {
                Ok(_) if deadline.is_some_and(|deadline| Instant::now() > deadline + TICK) => {
                    return Output { end: End::TimedOut, stdout, stderr: self.errors() };
                }
                Ok(line) => {
                    on_line(&line);
                    if let Line::Out(text) = line {
                        stdout.extend([&text, "\n"]);
                    }
                }
                Err(End::Interrupted) => {
                    // Whoever undoes its work must not race with it.
                    self.stop();
                    return Output { end: End::Interrupted, stdout, stderr: self.errors() };
                }
                Err(end) => return Output { end, stdout, stderr: self.errors() },
            }
        }
    }

    /// Ends the child and waits for it. Not for one that may be stuck in the driver.
    pub fn stop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // A child stuck in the driver ignores even SIGKILL, so it is reaped in the background.
        if let Some(mut child) = self.child.take()
            && matches!(child.try_wait(), Ok(None))
        {
            let _ = child.kill();
            std::thread::spawn(move || child.wait());
        }
    }
}

#[derive(Debug, Clone)]
pub struct Output {
    pub end: End,
    pub stdout: String,
    /// Its last lines only.
    pub stderr: String,
}

impl Output {
    /// The standard output; or `failure`, with the child's own words under it.
    pub fn or_fail(self, failure: Message) -> Result<String> {
        match self.end {
            End::Exited(0) => Ok(self.stdout),
            End::Interrupted => Err(interrupt::problem()),
            _ if self.stderr.trim().is_empty() => Err(Problem::failed(failure).detail(self.end.describe())),
            _ => {
                Err(Problem::failed(failure)
                    .detail(torchup_core::text::without_credentials(self.stderr.trim())))
            }
        }
    }
}

/// Before we exit. On Windows, a child that another thread has half started would stay for ever, holding our pipes.
pub fn start_no_more() {
    std::mem::forget(cfg!(windows).then(|| STARTING.write()));
}

pub fn cannot_start(command: &Command, error: &std::io::Error) -> Problem {
    Problem::failed(msg!("process-cannot-start", program = command.get_program().display(), reason = error))
}

pub fn run(command: &mut Command, limit: Duration) -> Result<Output> {
    let running = Running::start(command).map_err(|error| cannot_start(command, &error))?;
    Ok(running.finish(Some(limit), |_| ()))
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    fn shell(script: &str, limit_ms: u64) -> Output {
        run(Command::new("sh").args(["-c", script]), Duration::from_millis(limit_ms)).unwrap()
    }

    #[test]
    fn every_ending_is_told_apart() {
        let failed = shell("echo out; echo err >&2; exit 3", 30_000);
        assert_eq!(
            (failed.end, failed.stdout.as_str(), failed.stderr.as_str()),
            (End::Exited(3), "out\n", "err")
        );
        assert_eq!(shell("kill -SEGV $$", 30_000).end, End::Signalled(11));
        assert_eq!(shell("exec sleep 60", 50).end, End::TimedOut);
        assert_eq!(shell("while :; do echo more; done", 50).end, End::TimedOut);
    }
}
