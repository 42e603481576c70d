//! Read-only access to files, and the ways in which a library can be unusable.

use std::borrow::Cow;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use object::pod::{self, Pod};
use object::read::{ReadCache, ReadCacheOps};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A header that asks for more than this at once is damaged.
const LARGEST_READ: u64 = 64 << 20;
const LONGEST_NAME: u64 = 1 << 20;
const PAGE: u64 = 8 << 10;

pub trait Source: Send + Sync {
    fn size(&self) -> u64;
    /// Fills the buffer.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;
}

pub trait Files: Sync {
    /// Anything but a regular file is `IsADirectory`, so that a pipe is never waited for.
    fn open(&self, path: &Path) -> io::Result<Box<dyn Source>>;
    /// With every link and `..` resolved.
    fn real_path(&self, path: &Path) -> Option<PathBuf>;
}

impl Source for Vec<u8> {
    fn size(&self) -> u64 {
        self.len() as u64
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let rest = usize::try_from(offset).ok().and_then(|offset| self.get(offset..));
        io::Read::read_exact(&mut rest.unwrap_or_default(), buffer)
    }
}

/// The machine's own files.
pub struct Disk;

struct OpenFile(std::fs::File, u64);

impl Source for OpenFile {
    fn size(&self) -> u64 {
        self.1
    }

    #[cfg(unix)]
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        std::os::unix::fs::FileExt::read_exact_at(&self.0, buffer, offset)
    }

    #[cfg(windows)]
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let count = std::os::windows::fs::FileExt::seek_read(&self.0, buffer, offset)?;
        if count == buffer.len() { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }
}

impl Files for Disk {
    fn open(&self, path: &Path) -> io::Result<Box<dyn Source>> {
        let metadata = path.metadata()?;
        if !metadata.is_file() {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        Ok(Box::new(OpenFile(std::fs::File::open(path)?, metadata.len())))
    }

    fn real_path(&self, path: &Path) -> Option<PathBuf> {
        path.canonicalize().ok()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Defect {
    Absent,
    Denied,
    /// For another processor or word size. The loader passes over these.
    Foreign,
    NotALibrary,
    Truncated,
    Corrupt,
    /// The disk gave an error, which says nothing of the file.
    Unreadable,
}

impl From<io::Error> for Defect {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory | io::ErrorKind::InvalidFilename => {
                Self::Absent
            }
            io::ErrorKind::PermissionDenied => Self::Denied,
            io::ErrorKind::IsADirectory => Self::NotALibrary,
            io::ErrorKind::UnexpectedEof => Self::Truncated,
            _ => Self::Unreadable,
        }
    }
}

pub(crate) fn read(source: &dyn Source, offset: u64, length: u64) -> Result<Vec<u8>, Defect> {
    if length > LARGEST_READ || offset.saturating_add(length) > source.size() {
        return Err(Defect::Corrupt);
    }
    let mut bytes = vec![0; usize::try_from(length).map_err(|_| Defect::Corrupt)?];
    source.read_at(offset, &mut bytes)?;
    Ok(bytes)
}

/// As [`read`], but content with less at the end of the file.
pub(crate) fn read_up_to(source: &dyn Source, offset: u64, length: u64) -> Result<Vec<u8>, Defect> {
    read(source, offset, length.min(source.size().saturating_sub(offset)))
}

/// As many whole records as the bytes hold.
pub(crate) fn as_records<T: Pod>(bytes: &[u8]) -> &[T] {
    pod::slice_from_bytes(bytes, bytes.len() / size_of::<T>()).map_or(&[], |(records, _)| records)
}

pub(crate) fn read_records<T: Pod>(source: &dyn Source, offset: u64, count: u64) -> Result<Vec<T>, Defect> {
    Ok(as_records(&read(source, offset, count.saturating_mul(size_of::<T>() as u64))?).to_vec())
}

pub(crate) fn read_record<T: Pod>(source: &dyn Source, offset: u64) -> Result<T, Defect> {
    read_records(source, offset, 1)?.pop().ok_or(Defect::Corrupt)
}

/// As [`read_record`], for a header: a file that ends within one was cut short.
pub(crate) fn read_header<T: Pod>(source: &dyn Source, offset: u64) -> Result<T, Defect> {
    if offset.saturating_add(size_of::<T>() as u64) > source.size() {
        return Err(Defect::Truncated);
    }
    read_record(source, offset)
}

/// A source as `object` reads it.
pub(crate) struct Cursor<'a> {
    source: &'a dyn Source,
    position: u64,
    /// `object` drops the cause of a failed read.
    failure: Option<Defect>,
}

impl ReadCacheOps for Cursor<'_> {
    fn len(&mut self) -> Result<u64, ()> {
        Ok(self.source.size())
    }

    fn seek(&mut self, position: u64) -> Result<u64, ()> {
        self.position = position;
        Ok(position)
    }

    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, ()> {
        let left = usize::try_from(self.source.size().saturating_sub(self.position)).unwrap_or(usize::MAX);
        let count = left.min(buffer.len());
        self.read_exact(&mut buffer[..count]).map(|()| count)
    }

    fn read_exact(&mut self, buffer: &mut [u8]) -> Result<(), ()> {
        if buffer.len() as u64 > LARGEST_READ {
            return Err(());
        }
        self.source.read_at(self.position, buffer).map_err(|error| self.failure = Some(error.into()))?;
        self.position += buffer.len() as u64;
        Ok(())
    }
}

/// Lends the source to one of `object`'s parsers.
pub(crate) fn parse_with<T>(
    source: &dyn Source,
    parser: impl FnOnce(&ReadCache<Cursor>) -> object::Result<T>,
) -> Result<T, Defect> {
    let cache = ReadCache::new(Cursor { source, position: 0, failure: None });
    parser(&cache).map_err(|_| cache.into_inner().failure.unwrap_or(Defect::Corrupt))
}

pub(crate) fn until_nul(bytes: &[u8]) -> Option<&[u8]> {
    std::ffi::CStr::from_bytes_until_nul(bytes).ok().map(std::ffi::CStr::to_bytes)
}

pub(crate) fn read_text(source: &dyn Source, offset: u64) -> Result<String, Defect> {
    for length in [128, 4096, 1 << 16] {
        if let Some(text) = until_nul(&read_up_to(source, offset, length)?) {
            return Ok(String::from_utf8_lossy(text).into_owned());
        }
    }
    Err(Defect::Corrupt)
}

/// Little-endian fields of a record, for the formats that `object` lacks. One that lies past the end reads as zero.
pub(crate) trait Fields {
    fn field<const N: usize>(&self, at: usize) -> [u8; N];

    fn u16(&self, at: usize) -> u16 {
        u16::from_le_bytes(self.field(at))
    }

    fn u32(&self, at: usize) -> u32 {
        u32::from_le_bytes(self.field(at))
    }

    fn u64(&self, at: usize) -> u64 {
        u64::from_le_bytes(self.field(at))
    }
}

impl Fields for [u8] {
    fn field<const N: usize>(&self, at: usize) -> [u8; N] {
        self.get(at..).and_then(<[u8]>::first_chunk).copied().unwrap_or([0; N])
    }
}

/// A large table, of which only the pages that are touched are read, once each.
pub(crate) struct Table {
    offset: u64,
    length: u64,
    pages: Vec<OnceLock<Result<Vec<u8>, Defect>>>,
}

impl Table {
    pub fn new(source: &dyn Source, offset: u64, length: u64) -> Result<Self, Defect> {
        if offset.saturating_add(length) > source.size() {
            return Err(Defect::Corrupt);
        }
        Ok(Self { offset, length, pages: (0..length.div_ceil(PAGE)).map(|_| OnceLock::new()).collect() })
    }

    /// From `at` to the end of its page; never empty.
    fn rest_of_page(&self, source: &dyn Source, at: u64) -> Result<&[u8], Defect> {
        let start = at / PAGE * PAGE;
        let slot = usize::try_from(at / PAGE).ok().and_then(|index| self.pages.get(index));
        let page = slot.filter(|_| at < self.length).ok_or(Defect::Corrupt)?;
        let page = page.get_or_init(|| read(source, self.offset + start, PAGE.min(self.length - start)));
        Ok(&page.as_ref().map_err(|defect| *defect)?[usize::try_from(at - start).unwrap_or_default()..])
    }

    pub fn record<T: Pod>(&self, source: &dyn Source, index: u32) -> Result<T, Defect> {
        let at = u64::from(index) * size_of::<T>() as u64;
        let mut bytes = Cow::Borrowed(self.rest_of_page(source, at)?);
        if bytes.len() < size_of::<T>() {
            let next_page = self.rest_of_page(source, at + bytes.len() as u64)?;
            bytes.to_mut().extend(next_page.iter().take(size_of::<T>()));
        }
        pod::from_bytes(&bytes).map(|(record, _)| *record).map_err(|()| Defect::Corrupt)
    }

    pub fn text(&self, source: &dyn Source, at: u32) -> Result<Cow<'_, [u8]>, Defect> {
        let mut joined = Vec::new();
        while (joined.len() as u64) < LONGEST_NAME {
            let part = self.rest_of_page(source, u64::from(at) + joined.len() as u64)?;
            match until_nul(part) {
                Some(whole) if joined.is_empty() => return Ok(Cow::Borrowed(whole)),
                Some(end) => return Ok(Cow::Owned([&joined, end].concat())),
                None => joined.extend_from_slice(part),
            }
        }
        Err(Defect::Corrupt)
    }
}
