//! The process table of Linux, from `/proc`.
//!
//! `sysinfo` gives a start time in whole seconds, too coarse to tell a process from the next with its pid, and it has no
//! memory maps. It also takes 18 ms against 13 ms for 600 processes, and 45 µs against 11 µs for one.

use std::path::{Path, PathBuf};

use crate::places;

fn folder(pid: u32) -> PathBuf {
    Path::new("/proc").join(pid.to_string())
}

fn nul_separated(path: &Path) -> Vec<String> {
    let bytes = std::fs::read(path).unwrap_or_default();
    let words = bytes.split(|&byte| byte == 0).filter(|word| !word.is_empty());
    words.map(|word| String::from_utf8_lossy(word).into_owned()).collect()
}

pub fn pids() -> Vec<u32> {
    places::entries(Path::new("/proc"))
        .iter()
        .filter_map(|path| places::file_name(path).parse().ok())
        .collect()
}

/// One for each pid; empty for a process that cannot be seen.
pub fn command_lines(pids: &[u32]) -> Vec<Vec<String>> {
    pids.iter().map(|&pid| nul_separated(&folder(pid).join("cmdline"))).collect()
}

/// Each as `NAME=value`.
pub fn variables(pid: u32) -> Vec<String> {
    nul_separated(&folder(pid).join("environ"))
}

pub fn working_folder(pid: u32) -> Option<PathBuf> {
    Some(folder(pid).join("cwd")).filter(|link| link.exists())
}

pub fn owner(pid: u32) -> Option<u32> {
    folder(pid).metadata().ok().map(|metadata| std::os::unix::fs::MetadataExt::uid(&metadata))
}
