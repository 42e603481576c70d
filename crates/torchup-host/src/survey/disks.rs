//! The room in the folders that installs and jobs write to.

use std::io::{Error, ErrorKind, Write};
use std::path::Path;

use torchup_core::check::snapshot::{Disk, DiskRole};

use crate::disk;

#[cfg(unix)]
fn may_write(folder: &Path) -> bool {
    let name = std::ffi::CString::new(folder.as_os_str().as_encoded_bytes());
    // SAFETY: the name ends in a zero.
    name.is_ok_and(|name| unsafe { libc::access(name.as_ptr(), libc::W_OK) } == 0)
}

/// Only writing would tell.
#[cfg(not(unix))]
fn may_write(_folder: &Path) -> bool {
    true
}

/// `None` where this user cannot write, since room there is of no use.
pub fn observe(role: DiskRole, path: &Path) -> Option<Disk> {
    let tried = if role == DiskRole::SharedMemory { 1 } else { usize::MAX };
    let existing = path.ancestors().take(tried).find(|folder| folder.is_dir())?;
    if !may_write(existing) {
        return None;
    }
    let room = disk::room(existing)?;
    // No count shows a quota. The file has no name, and an env is not written to at all.
    let write = || tempfile::tempfile_in(existing)?.write_all(&[0; 8192]);
    let is_no_room =
        |error: &Error| matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
    let write_error = (role != DiskRole::Env).then(write).and_then(Result::err).filter(is_no_room);
    Some(Disk {
        role,
        path: path.to_string_lossy().into_owned().into(),
        total: room.total,
        free: room.free,
        free_inodes: room.free_inodes,
        write_error: write_error.map(|error| error.to_string()),
    })
}
