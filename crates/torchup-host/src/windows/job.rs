//! Job Objects: a child and all its descendants, as one thing.

use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};

use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE,
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION, JobObjectExtendedLimitInformation, SetInformationJobObject,
};

use crate::process::launch::Child;

/// Ends a child's whole tree when it is dropped, or when we die.
pub struct Leash {
    _job: OwnedHandle,
}

impl Leash {
    pub fn on(child: &Child) -> Option<Self> {
        let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
        limits.BasicLimitInformation.LimitFlags = JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE;
        let size = size_of_val(&limits).try_into().ok()?;
        // SAFETY: a handle that is not null is ours to close, and the size is the structure's.
        unsafe {
            let handle = CreateJobObjectW(std::ptr::null(), std::ptr::null());
            let job = (!handle.is_null()).then(|| OwnedHandle::from_raw_handle(handle))?;
            SetInformationJobObject(
                job.as_raw_handle(),
                JobObjectExtendedLimitInformation,
                (&raw const limits).cast(),
                size,
            );
            (AssignProcessToJobObject(job.as_raw_handle(), child.as_raw_handle()) != 0)
                .then_some(Self { _job: job })
        }
    }
}
