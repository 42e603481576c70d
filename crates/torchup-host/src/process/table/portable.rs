//! The process table of Windows and macOS, from `sysinfo`. Each call lists every process, so ask for many at once.

use std::ffi::OsString;
use std::path::PathBuf;

use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

#[cfg(target_os = "macos")]
pub use crate::macos::{owner, pids};

fn read(processes: ProcessesToUpdate, details: ProcessRefreshKind) -> Option<System> {
    let mut system = System::new().ok()?;
    system.refresh_processes_specifics(processes, true, details);
    Some(system)
}

/// One answer for each pid; the default for a process that cannot be seen.
fn ask<T: Default>(pids: &[u32], details: ProcessRefreshKind, answer: impl Fn(&Process) -> T) -> Vec<T> {
    let pids: Vec<Pid> = pids.iter().copied().map(Pid::from_u32).collect();
    let system = read(ProcessesToUpdate::Some(&pids), details);
    pids.iter()
        .map(|&pid| system.as_ref().and_then(|system| system.process(pid)).map(&answer).unwrap_or_default())
        .collect()
}

fn texts(words: &[OsString]) -> Vec<String> {
    words.iter().map(|word| word.to_string_lossy().into_owned()).collect()
}

/// On Windows, the program's whole path alone: a command line there need not say which program runs.
pub fn command_lines(pids: &[u32]) -> Vec<Vec<String>> {
    if cfg!(windows) {
        let details = ProcessRefreshKind::nothing().with_exe(UpdateKind::Always);
        ask(pids, details, |process| {
            process.exe().iter().map(|path| path.to_string_lossy().into_owned()).collect()
        })
    } else {
        ask(pids, ProcessRefreshKind::nothing().with_cmd(UpdateKind::Always), |process| texts(process.cmd()))
    }
}

/// Each as `NAME=value`.
pub fn variables(pid: u32) -> Vec<String> {
    let details = ProcessRefreshKind::nothing().with_environ(UpdateKind::Always);
    ask(&[pid], details, |process| texts(process.environ())).concat()
}

pub fn working_folder(pid: u32) -> Option<PathBuf> {
    let details = ProcessRefreshKind::nothing().with_cwd(UpdateKind::Always);
    ask(&[pid], details, |process| process.cwd().map(PathBuf::from)).pop()?
}

#[cfg(windows)]
pub fn pids() -> Vec<u32> {
    let system = read(ProcessesToUpdate::All, ProcessRefreshKind::nothing());
    let mut pids: Vec<u32> =
        system.iter().flat_map(|system| system.processes().keys()).map(|pid| pid.as_u32()).collect();
    pids.sort_unstable();
    pids
}

/// Windows has no numbers for its users.
#[cfg(windows)]
pub fn owner(_pid: u32) -> Option<u32> {
    None
}

/// The file names of the programs that started us, the nearest first.
#[cfg(windows)]
pub fn ancestors() -> Vec<OsString> {
    /// A pid that has been reused could make a loop.
    const MOST_ANCESTORS: usize = 8;
    let Some(system) = read(ProcessesToUpdate::All, ProcessRefreshKind::nothing()) else { return Vec::new() };
    let own = system.process(Pid::from_u32(std::process::id()));
    let chain = std::iter::successors(own, |process| system.process(process.parent()?));
    chain.skip(1).take(MOST_ANCESTORS).map(|process| process.name().to_owned()).collect()
}
