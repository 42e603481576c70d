//! Whose a process is. It is opened only to be asked that.

use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};

use windows_sys::Win32::Security::{
    GetTokenInformation, LookupAccountSidW, TOKEN_QUERY, TOKEN_USER, TokenUser,
};
use windows_sys::Win32::System::Threading::{
    OpenProcess, OpenProcessToken, PROCESS_QUERY_LIMITED_INFORMATION,
};

use super::{length, text};

fn open(pid: u32) -> Option<OwnedHandle> {
    // SAFETY: a handle that is not null is ours to close.
    unsafe {
        let handle = OpenProcess(PROCESS_QUERY_LIMITED_INFORMATION, 0, pid);
        (!handle.is_null()).then(|| OwnedHandle::from_raw_handle(handle))
    }
}

/// Only an administrator is told of another user's. `sysinfo` names a user only by listing every account and session.
pub fn user(pid: u32) -> Option<String> {
    let (process, mut token, mut facts) = (open(pid)?, std::ptr::null_mut(), [0_usize; 32]);
    let (mut name, mut domain, mut kind, mut used) = ([0; 256], [0; 256], 0, 0);
    let (size, mut name_room, mut domain_room) =
        (size_of_val(&facts).try_into().ok()?, length(&name), length(&domain));
    // SAFETY: the sizes are the buffers', the token is ours to close, and `facts` is read once it is filled.
    let found = unsafe {
        let is_open = OpenProcessToken(process.as_raw_handle(), TOKEN_QUERY, &raw mut token) != 0;
        let token = is_open.then(|| OwnedHandle::from_raw_handle(token))?;
        GetTokenInformation(token.as_raw_handle(), TokenUser, facts.as_mut_ptr().cast(), size, &raw mut used)
            != 0
            && LookupAccountSidW(
                std::ptr::null(),
                (*facts.as_ptr().cast::<TOKEN_USER>()).User.Sid,
                name.as_mut_ptr(),
                &raw mut name_room,
                domain.as_mut_ptr(),
                &raw mut domain_room,
                &raw mut kind,
            ) != 0
    };
    found.then(|| text(&name))
}
