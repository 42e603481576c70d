//! Ctrl-C during a change: note it, so that the change is undone before we leave.

use std::sync::atomic::{AtomicBool, Ordering};

use torchup_core::msg;
use torchup_core::problem::{Exit, Problem};

static REQUESTED: AtomicBool = AtomicBool::new(false);

/// From now on the first interrupt only ends the waits on children. A second one ends us at once.
pub fn defer() {
    #[cfg(windows)]
    {
        unsafe extern "system" fn note(_event: u32) -> i32 {
            i32::from(!REQUESTED.swap(true, Ordering::Relaxed))
        }
        // SAFETY: the handler only sets a flag.
        unsafe { windows_sys::Win32::System::Console::SetConsoleCtrlHandler(Some(note), 1) };
    }
    #[cfg(unix)]
    {
        extern "C" fn note(signal: libc::c_int) {
            REQUESTED.store(true, Ordering::Relaxed);
            // SAFETY: signal is async-signal-safe.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
            // SAFETY: the handler is async-signal-safe. One that is ignored, as under nohup, stays so.
            unsafe {
                if libc::signal(signal, note as *const () as libc::sighandler_t) == libc::SIG_IGN {
                    libc::signal(signal, libc::SIG_IGN);
                }
            }
        }
    }
}

pub fn was_requested() -> bool {
    REQUESTED.load(Ordering::Relaxed)
}

pub fn problem() -> Problem {
    Problem::new(Exit::INTERRUPTED, msg!("interrupted"))
}
