//! What Linux keeps in `/proc`, asked of libproc and sysctl. `sysinfo` gives a start time in whole seconds,
//! too coarse to tell a process from the next with its pid.

use std::ffi::{CStr, OsStr, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr::null_mut;

use crate::driver::library::text;
use crate::process::family::Status;

/// `None` for a process that has ended, and for another user's.
///
/// # Safety
/// `T` must be the plain record that `flavor` fills.
unsafe fn info<T>(pid: u32, flavor: c_int) -> Option<T> {
    let (mut record, size) = (std::mem::MaybeUninit::<T>::zeroed(), c_int::try_from(size_of::<T>()).ok()?);
    // SAFETY: the buffer has the size that is given, and is read only if all of it was filled.
    unsafe {
        let filled = libc::proc_pidinfo(pid.try_into().ok()?, flavor, 0, record.as_mut_ptr().cast(), size);
        (filled == size).then(|| record.assume_init())
    }
}

fn bsd_info(pid: u32) -> Option<libc::proc_bsdinfo> {
    // SAFETY: this is that flavor's record.
    unsafe { info(pid, libc::PROC_PIDTBSDINFO) }
}

fn path_in(buffer: &[u8]) -> Option<PathBuf> {
    Some(OsStr::from_bytes(CStr::from_bytes_until_nul(buffer).ok()?.to_bytes()).into())
}

pub fn pids() -> Vec<u32> {
    let list = |pids: &mut [u32]| {
        let start = if pids.is_empty() { null_mut() } else { pids.as_mut_ptr().cast() };
        // SAFETY: the size is the buffer's, in bytes. The answer counts pids.
        let count = unsafe { libc::proc_listallpids(start, size_of_val(pids).try_into().unwrap_or(0)) };
        usize::try_from(count).unwrap_or(0)
    };
    // More may start between the two calls.
    let mut pids = vec![0; list(&mut []) * 2 + 64];
    let count = list(&mut pids);
    pids.truncate(count);
    pids
}

pub fn status(pid: u32) -> Option<Status> {
    let info = bsd_info(pid)?;
    Some(Status {
        pid,
        name: text(&info.pbi_comm.map(i8::cast_unsigned)),
        state: match info.pbi_status {
            libc::SSTOP => 'T',
            libc::SZOMB => 'Z',
            _ => 'S',
        },
        parent: info.pbi_ppid,
        // SAFETY: getsid touches no memory.
        session: unsafe { libc::getsid(pid.cast_signed()) }.try_into().unwrap_or(0),
        started: info.pbi_start_tvsec * 1_000_000 + info.pbi_start_tvusec,
    })
}

pub fn owner(pid: u32) -> Option<u32> {
    bsd_info(pid).map(|info| info.pbi_uid)
}

/// The file that one of our own descriptors is open on.
pub fn path_of(descriptor: c_int) -> Option<PathBuf> {
    let mut buffer = [0_u8; libc::PATH_MAX as usize];
    // SAFETY: F_GETPATH writes at most PATH_MAX bytes.
    (unsafe { libc::fcntl(descriptor, libc::F_GETPATH, buffer.as_mut_ptr()) } == 0)
        .then(|| path_in(&buffer))?
}

/// A text such as `kern.hostname`.
pub fn setting(name: &CStr) -> Option<String> {
    let (mut buffer, mut size) = ([0_u8; 256], 256);
    // SAFETY: the size is the buffer's.
    let status = unsafe {
        libc::sysctlbyname(name.as_ptr(), buffer.as_mut_ptr().cast(), &raw mut size, null_mut(), 0)
    };
    (status == 0).then(|| text(&buffer))
}
