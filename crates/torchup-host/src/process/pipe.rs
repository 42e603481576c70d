//! A child's pipe, read without blocking. No thread stands between it and its reader, so no line can be on its way
//! when the child is found to have ended.

use std::io::{self, ErrorKind, PipeReader, Read};
use std::time::Duration;

pub struct Pipe {
    /// `None` after its end.
    reader: Option<PipeReader>,
    unfinished_line: Vec<u8>,
}

fn text(line: &[u8]) -> String {
    String::from_utf8_lossy(line).trim_end_matches(['\n', '\r']).to_owned()
}

impl Pipe {
    /// With the end that the child writes to.
    pub fn open() -> io::Result<(Self, io::PipeWriter)> {
        let (reader, writer) = os::pipe()?;
        Ok((Self { reader: Some(reader), unfinished_line: Vec::new() }, writer))
    }

    pub fn is_open(&self) -> bool {
        self.reader.is_some()
    }

    pub fn unfinished_bytes(&self) -> usize {
        self.unfinished_line.len()
    }

    /// Takes all that the pipe holds at this moment, and gives the lines that this completes.
    pub fn read_lines(&mut self) -> io::Result<Vec<String>> {
        let Some(reader) = &mut self.reader else { return Ok(Vec::new()) };
        let Some(waiting) = os::bytes_waiting(reader)? else { return Ok(self.close().into_iter().collect()) };
        let mut bytes = vec![0; waiting];
        reader.read_exact(&mut bytes)?;
        let mut lines = Vec::new();
        for part in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.unfinished_line.extend_from_slice(part);
            if part.ends_with(b"\n") {
                lines.extend(self.take_unfinished_line());
            }
        }
        Ok(lines)
    }

    pub fn take_unfinished_line(&mut self) -> Option<String> {
        let line = std::mem::take(&mut self.unfinished_line);
        if line.is_empty() { None } else { Some(text(&line)) }
    }

    /// Gives a last line that has no line break.
    pub fn close(&mut self) -> Option<String> {
        self.reader = None;
        self.take_unfinished_line()
    }
}

/// Waits until one of the pipes has something to read or has ended, but no longer than `limit`.
pub fn wait(pipes: [&Pipe; 2], limit: Duration) -> io::Result<()> {
    let readers: Vec<&PipeReader> = pipes.iter().filter_map(|pipe| pipe.reader.as_ref()).collect();
    match os::wait(&readers, limit) {
        Err(error) if error.kind() == ErrorKind::Interrupted => Ok(()),
        outcome => outcome,
    }
}

#[cfg(unix)]
mod os {
    pub use std::io::pipe;
    use std::io::{self, ErrorKind, PipeReader};
    use std::os::fd::AsRawFd;
    use std::time::Duration;

    /// How many of the pipes can be read or have ended.
    fn poll(readers: &[&PipeReader], limit: Duration) -> io::Result<libc::c_int> {
        let watch =
            |reader: &&PipeReader| libc::pollfd { fd: reader.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        let mut watched: Vec<libc::pollfd> = readers.iter().map(watch).collect();
        let count = watched.len().try_into().map_err(io::Error::other)?;
        let milliseconds = limit.as_micros().div_ceil(1000).try_into().map_err(io::Error::other)?;
        // SAFETY: the count is the buffer's.
        match unsafe { libc::poll(watched.as_mut_ptr(), count, milliseconds) } {
            -1 => Err(io::Error::last_os_error()),
            ready => Ok(ready),
        }
    }

    pub fn wait(readers: &[&PipeReader], limit: Duration) -> io::Result<()> {
        poll(readers, limit).map(drop)
    }

    /// `None` if the pipe is empty and has no writer left.
    pub fn bytes_waiting(reader: &PipeReader) -> io::Result<Option<usize>> {
        let is_ready = loop {
            match poll(&[reader], Duration::ZERO) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                ready => break ready? > 0,
            }
        };
        let mut count: libc::c_int = 0;
        // SAFETY: FIONREAD writes one int.
        if unsafe { libc::ioctl(reader.as_raw_fd(), libc::FIONREAD, &raw mut count) } < 0 {
            return Err(io::Error::last_os_error());
        }
        if is_ready && count == 0 {
            return Ok(None);
        }
        count.try_into().map(Some).map_err(io::Error::other)
    }
}

#[cfg(windows)]
mod os {
    use std::io::{self, ErrorKind, PipeReader, PipeWriter};
    use std::os::windows::io::{AsRawHandle, FromRawHandle};
    use std::ptr::{null, null_mut};
    use std::time::{Duration, Instant};

    use windows_sys::Win32::System::Pipes::{CreatePipe, PeekNamedPipe};

    /// Windows cannot wait on such a pipe without reading from it.
    const BETWEEN_LOOKS: Duration = Duration::from_millis(1);
    /// A pipe holds 4 KiB unless it is asked for more, and a child that fills it waits for the next look.
    const CAPACITY: u32 = 1 << 20;

    pub fn pipe() -> io::Result<(PipeReader, PipeWriter)> {
        let (mut reader, mut writer) = (null_mut(), null_mut());
        // SAFETY: on success both handles are open, and ours to close.
        unsafe {
            if CreatePipe(&raw mut reader, &raw mut writer, null(), CAPACITY) == 0 {
                return Err(io::Error::last_os_error());
            }
            Ok((PipeReader::from_raw_handle(reader), PipeWriter::from_raw_handle(writer)))
        }
    }

    pub fn wait(readers: &[&PipeReader], limit: Duration) -> io::Result<()> {
        let deadline = Instant::now() + limit;
        while Instant::now() < deadline {
            for reader in readers {
                if bytes_waiting(reader)? != Some(0) {
                    return Ok(());
                }
            }
            std::thread::sleep(BETWEEN_LOOKS);
        }
        Ok(())
    }

    /// `None` if the pipe is empty and has no writer left.
    pub fn bytes_waiting(reader: &PipeReader) -> io::Result<Option<usize>> {
        let mut count = 0;
        // SAFETY: the handle is open, and what is null is optional.
        if unsafe {
            PeekNamedPipe(reader.as_raw_handle(), null_mut(), 0, null_mut(), &raw mut count, null_mut())
        } != 0
        {
            return Ok(Some(count as usize));
        }
        let error = io::Error::last_os_error();
        if error.kind() == ErrorKind::BrokenPipe { Ok(None) } else { Err(error) }
    }
}
