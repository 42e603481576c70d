//! The job's parent: a copy of torchup that leads a process group, so that Ctrl-Break can go to the job alone.
//!
//! The job's first process cannot lead it, since Windows makes a group's leader deaf to Ctrl-C. The keeper
//! undoes that before it starts the job.

use std::ffi::OsString;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::windows::io::{FromRawHandle, RawHandle};
use std::process::Command;

use serde::{Deserialize, Serialize};
use windows_sys::Win32::System::Console::SetConsoleCtrlHandler;

use crate::process::End;
use crate::process::launch::Child;

pub const ARGUMENT: &str = "__keeper";

#[derive(Serialize, Deserialize)]
pub struct KeeperOptions {
    /// The inherited handle of the pipe for [`News`].
    pub channel: usize,
    pub ignores_ctrl_c: bool,
}

#[derive(Serialize, Deserialize)]
pub enum News {
    Started { pid: u32 },
    CannotStart { is_missing: bool, reason: String },
    Exited(i32),
}

/// If these are a keeper's arguments, does its work and returns true.
pub fn serve_hidden(arguments: &[OsString]) -> bool {
    let [_, first, options, program, rest @ ..] = arguments else { return false };
    if first != ARGUMENT {
        return false;
    }
    let options = options.to_str().and_then(|json| serde_json::from_str(json).ok());
    let Some(KeeperOptions { channel, ignores_ctrl_c }) = options else { return false };
    if !super::hand_down(channel as RawHandle, false) {
        return false;
    }
    // SAFETY: torchup passed this handle for us alone, and it has just been shown to be open.
    let mut channel = unsafe { File::from_raw_handle(channel as RawHandle) };
    super::outlast_interrupts();
    // SAFETY: with no handler, this only sets the flag that children inherit.
    unsafe { SetConsoleCtrlHandler(None, ignores_ctrl_c.into()) };
    // torchup may be gone, and the job goes on.
    let mut send = |news| drop(writeln!(channel, "{}", serde_json::to_string(&news).unwrap_or_default()));
    match Child::spawn(Command::new(program).args(rest)) {
        Ok(mut job) => {
            send(News::Started { pid: job.id() });
            send(News::Exited(if let Ok(End::Exited(code)) = job.wait() { code } else { 1 }));
            // A group is signalled through its leader, so it stays: a full pipe blocks until it is closed.
            while channel.write_all(&[b'\n'; 4096]).is_ok() {}
        }
        Err(error) => {
            send(News::CannotStart {
                is_missing: error.kind() == ErrorKind::NotFound,
                reason: error.to_string(),
            });
        }
    }
    true
}
