//! A download's state on disk: the bytes so far, what file they belong to, and a counter for each
//! piece. A counter is written after its bytes, so a kill at any moment leaves the truth.

use std::io::{self, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use torchup_core::text::MIB;

use crate::store;

const FORMAT: u32 = 1;
const COUNTER: usize = size_of::<u64>();
pub(super) const SMALLEST_PIECE: u64 = MIB;
const LARGEST_PIECE: u64 = 16 * MIB;
const PIECES: u64 = 32;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Identity {
    pub size: u64,
    /// The hash, or else the server's ETag or date. Without any, bytes are not trusted across runs.
    pub version: Option<String>,
}

#[derive(Clone)]
pub(super) struct Paths {
    pub whole: PathBuf,
    pub data: PathBuf,
    identity: PathBuf,
    counters: PathBuf,
}

impl Paths {
    pub fn new(folder: &Path, name: &str) -> Self {
        let beside = |ending: &str| folder.join(format!(".{name}.{ending}"));
        Self {
            whole: folder.join(name),
            data: beside("part"),
            identity: beside("json"),
            counters: beside("pieces"),
        }
    }

    pub fn refuse_newer(&self) -> torchup_core::problem::Result<()> {
        store::refuse_newer(&self.identity, FORMAT)
    }

    pub fn remove_all(&self) {
        self.forget_progress();
        // A gigabyte takes a while to free, and that happens when its last handle is closed.
        let last_handle = std::fs::File::open(&self.whole).ok().filter(|_| cfg!(unix));
        let _ = (std::fs::remove_file(&self.data), std::fs::remove_file(&self.whole));
        let _ = std::thread::Builder::new().spawn(move || drop(last_handle));
    }

    pub fn forget_progress(&self) {
        store::remove_leftovers(&self.identity);
        let _ = (std::fs::remove_file(&self.identity), std::fs::remove_file(&self.counters));
    }
}

pub(super) struct Partial {
    pub identity: Identity,
    piece_size: u64,
    done: Vec<u64>,
    data: fs_err::File,
    counters: fs_err::File,
}

fn piece_size(size: u64) -> u64 {
    (size / PIECES).clamp(SMALLEST_PIECE, LARGEST_PIECE)
}

fn open(path: &Path) -> io::Result<fs_err::File> {
    fs_err::OpenOptions::new().create(true).write(true).truncate(false).open(path)
}

impl Partial {
    fn with(paths: &Paths, identity: Identity, done: Vec<u64>) -> io::Result<Self> {
        let (data, counters) = (open(&paths.data)?, open(&paths.counters)?);
        Ok(Self { piece_size: piece_size(identity.size), identity, done, data, counters })
    }

    /// What an earlier run left, if it is whole in itself.
    pub fn resume(paths: &Paths) -> Option<Self> {
        let identity: Identity = store::read(&paths.identity, FORMAT).ok()??;
        let counters = std::fs::read(&paths.counters).ok()?;
        let done = counters.as_chunks::<COUNTER>().0.iter().map(|bytes| u64::from_le_bytes(*bytes)).collect();
        let (size, stored) = (identity.size, paths.data.metadata().ok()?.len());
        let partial = Self::with(paths, identity, done).ok()?;
        let fits = |piece| {
            let Range { start, end } = partial.span(piece);
            partial.done[piece] <= end - start
                && (partial.done[piece] == 0 || start + partial.done[piece] <= stored)
        };
        let is_sound = partial.pieces() as u64 == size.div_ceil(partial.piece_size)
            && stored <= size
            && (0..partial.pieces()).all(fits);
        (is_sound && partial.identity.version.is_some()).then_some(partial)
    }

    pub fn create(paths: &Paths, identity: Identity) -> io::Result<Self> {
        paths.forget_progress();
        let pieces =
            usize::try_from(identity.size.div_ceil(piece_size(identity.size))).map_err(io::Error::other)?;
        let mut partial = Self::with(paths, identity, vec![0; pieces])?;
        // ext4 writes a file out on closing if it was ever truncated, and this one is soon deleted.
        if partial.data.metadata()?.len() > 0 {
            partial.data.set_len(0)?;
        }
        // Written out now, so that a full disk cannot refuse a counter later.
        partial.counters.write_all(&vec![0; pieces * COUNTER])?;
        // If the disk refuses this, it refuses the first bytes too.
        let _ = store::write(&paths.identity, FORMAT, &partial.identity);
        Ok(partial)
    }

    pub fn pieces(&self) -> usize {
        self.done.len()
    }

    pub fn piece_at(&self, offset: u64) -> usize {
        usize::try_from(offset / self.piece_size).unwrap_or(usize::MAX)
    }

    fn span(&self, piece: usize) -> Range<u64> {
        let start = piece as u64 * self.piece_size;
        start..(start + self.piece_size).min(self.identity.size)
    }

    pub fn missing(&self, piece: usize) -> Range<u64> {
        let span = self.span(piece);
        span.start + self.done[piece]..span.end
    }

    pub fn first_missing(&self) -> Option<Range<u64>> {
        (0..self.pieces()).map(|piece| self.missing(piece)).find(|range| !range.is_empty())
    }

    pub fn bytes(&self) -> u64 {
        self.done.iter().sum()
    }

    /// Keeps those of the bytes that continue a piece, and returns their number.
    pub fn write(&mut self, mut offset: u64, mut bytes: &[u8]) -> io::Result<u64> {
        let (mut gained, index) = (0, |number: u64| usize::try_from(number).unwrap_or(usize::MAX));
        while !bytes.is_empty() && offset < self.identity.size {
            let piece = self.piece_at(offset);
            let missing = self.missing(piece);
            let (within, rest) = bytes.split_at(bytes.len().min(index(missing.end - offset)));
            let new = missing.start.checked_sub(offset).and_then(|known| within.get(index(known)..));
            if let Some(new) = new.filter(|new| !new.is_empty()) {
                self.data.seek(SeekFrom::Start(missing.start))?;
                self.data.write_all(new)?;
                self.done[piece] += new.len() as u64;
                self.counters.seek(SeekFrom::Start((piece * COUNTER) as u64))?;
                self.counters.write_all(&self.done[piece].to_le_bytes())?;
                gained += new.len() as u64;
            }
            (offset, bytes) = (offset + within.len() as u64, rest);
        }
        Ok(gained)
    }
}
