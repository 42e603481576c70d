//! One file. Workers fetch its pieces in order, while the caller's thread hashes what has become
//! contiguous and hands it on. A worker that is stuck in a read is left behind, and writes no more.

use std::collections::BTreeSet;
use std::fs::TryLockError;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};

use super::pace::Pace;
use super::partial::{Identity, Partial, Paths, SMALLEST_PIECE};
use super::pool::{Pool, Slot, TICK};
use super::source::{Reply, Setback, Sources, Turn};
use super::{Failure, File};
use crate::store;

const WORKERS: usize = 16;
pub(super) const BLOCK: usize = 128 << 10;
/// So much is handed on before telling the workers, and looking again for a wish to stop.
const LONGEST_STRETCH: u64 = SMALLEST_PIECE;

/// Receives a file in order. Its last bytes come only once its hash is known to be right.
pub trait Sink {
    /// A second call means that what came before was void.
    fn begin(&mut self, _size: u64) {}
    fn write(&mut self, _bytes: &[u8]) {}
}

impl Sink for () {}

enum End {
    Failed(Failure),
    /// The server now has another file under this name.
    Changed,
}

#[derive(Default)]
struct State {
    partial: Option<Partial>,
    /// Whether a server has confirmed what an earlier run left.
    is_confirmed: bool,
    taken: BTreeSet<usize>,
    pace: Pace,
    /// A worker is reading the whole file from a server with no ranges.
    is_streaming: bool,
    end: Option<End>,
}

struct Attempt {
    pool: Arc<Pool>,
    sources: Arc<Sources>,
    file: File,
    paths: Paths,
    state: Mutex<State>,
    advanced: Condvar,
    wanted_more: Condvar,
    is_over: AtomicBool,
}

impl Attempt {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_over(&self) -> bool {
        self.is_over.load(Ordering::Relaxed) || self.pool.is_cancelled()
    }

    fn end(&self, end: End) {
        let mut state = self.state();
        if !self.is_over.swap(true, Ordering::Relaxed) {
            state.end = Some(end);
        }
        self.advanced.notify_all();
    }

    /// Asks until a source answers. `None` when the attempt is over, or nothing is wanted.
    fn open(&self, wanted: impl Fn(&State) -> Option<Range<u64>>) -> Option<(Reply, Slot<'_>)> {
        loop {
            let slot = self.pool.slot(|| self.is_over())?;
            let range = wanted(&self.state())?;
            match self.sources.turn() {
                Turn::Ask(source) => match self.sources.ask(source, &range) {
                    Ok(reply) => match reply.size.zip(self.file.size).filter(|(found, known)| found != known)
                    {
                        Some((found, known)) => {
                            let reason = format!("Content-Length: {found} ≠ {known}");
                            self.sources.note_setback(source, Setback::Final(reason));
                        }
                        None => return Some((reply, slot)),
                    },
                    Err(setback) => {
                        if matches!(setback, Setback::Busy(..)) {
                            self.pool.ease_off();
                        }
                        self.sources.note_setback(source, setback);
                    }
                },
                Turn::Wait(pause) => {
                    drop(slot);
                    std::thread::sleep(pause.min(TICK));
                }
                Turn::GiveUp(reason) => {
                    let has_bytes = self.state().partial.as_ref().is_some_and(|partial| partial.bytes() > 0);
                    self.end(End::Failed(if has_bytes {
                        Failure::Stopped(reason)
                    } else {
                        Failure::Refused(reason)
                    }));
                }
            }
        }
    }

    /// With a hash, the ETag is left out: mirrors and a CDN's nodes differ in it, and the hash decides.
    fn identity(&self, reply: &Reply) -> Option<Identity> {
        let version = self.file.sha256.clone().or_else(|| reply.version.clone());
        Some(Identity { size: reply.size.or(self.file.size)?, version })
    }

    fn copy(&self, mut reply: Reply, buffer: &mut [u8]) {
        let mut has_gained = false;
        let reason = loop {
            let count = match reply.body.read(buffer) {
                Ok(0) => break io::Error::from(io::ErrorKind::UnexpectedEof),
                Ok(count) => count,
                Err(error) => break error,
            };
            let mut state = self.state();
            let Some(partial) = state.partial.as_mut().filter(|_| !self.is_over()) else { return };
            let is_at_front = partial.first_missing().is_some_and(|range| {
                range.start <= reply.offset + count as u64 && reply.offset <= range.start
            });
            let (size, written) = (partial.identity.size, partial.write(reply.offset, &buffer[..count]));
            drop(state);
            match written {
                Ok(0) => {}
                Ok(gained) => {
                    has_gained = true;
                    self.pool.count(&self.file.name, gained);
                    self.sources.note_progress(reply.source);
                    if is_at_front {
                        self.advanced.notify_all();
                    }
                }
                Err(error) => return self.end(End::Failed(error.into())),
            }
            reply.offset += count as u64;
            if reply.offset > size {
                return;
            }
        };
        if !has_gained {
            self.sources.note_setback(reply.source, Setback::Passing(reason.to_string()));
        }
    }

    /// Reads a reply of no stated size, which can be neither split nor resumed.
    fn copy_unsized(&self, mut reply: Reply, buffer: &mut [u8]) -> io::Result<()> {
        let mut spool = tempfile::tempfile_in(self.paths.data.with_file_name(""))?;
        self.pool.begin(&self.file.name, 0, 0);
        while !self.is_over() {
            match reply.body.read(buffer) {
                Ok(0) => {
                    let size = io::Seek::stream_position(&mut spool)?;
                    io::Seek::rewind(&mut spool)?;
                    let whole = Reply { size: Some(size), body: Box::new(spool), ..reply };
                    self.confirm(&whole)?;
                    self.copy(whole, buffer);
                    break;
                }
                Ok(count) => {
                    spool.write_all(&buffer[..count])?;
                    self.pool.count(&self.file.name, count as u64);
                }
                Err(error) => {
                    self.sources.note_setback(reply.source, Setback::Passing(error.to_string()));
                    break;
                }
            }
        }
        Ok(())
    }

    /// Keeps what is on disk if the first reply is of the same file, and otherwise starts afresh.
    fn confirm(&self, reply: &Reply) -> io::Result<()> {
        let mut state = self.state();
        let Some(identity) = self.identity(reply).filter(|_| !self.is_over()) else { return Ok(()) };
        let partial = match state.partial.take().filter(|partial| partial.identity == identity) {
            Some(partial) => partial,
            None => Partial::create(&self.paths, identity)?,
        };
        self.pool.begin(&self.file.name, partial.bytes(), partial.identity.size);
        (state.partial, state.is_confirmed) = (Some(partial), true);
        self.advanced.notify_all();
        Ok(())
    }

    /// The first request, which says how large the file is and whether it can be split.
    fn lead(self: &Arc<Self>) -> io::Result<()> {
        let mut buffer = vec![0; BLOCK];
        let first_missing = |state: &State| {
            let known = state.partial.as_ref().map(|partial| partial.first_missing().unwrap_or(0..1));
            (!state.is_confirmed).then(|| known.unwrap_or(0..SMALLEST_PIECE))
        };
        while let Some((reply, _slot)) = self.open(first_missing) {
            if self.identity(&reply).is_none() {
                self.copy_unsized(reply, &mut buffer)?;
                continue;
            }
            self.confirm(&reply)?;
            let Some(piece) = self.take_piece() else { break };
            self.state().is_streaming = !reply.has_ranges;
            let pieces = self.state().partial.as_ref().map_or(0, Partial::pieces);
            for _ in 1..if reply.has_ranges { pieces.min(WORKERS) } else { 0 } {
                let attempt = Arc::clone(self);
                // Short of threads, fewer workers do the same work.
                let _ = std::thread::Builder::new().spawn(move || attempt.work(&mut vec![0; BLOCK]));
            }
            self.copy(reply, &mut buffer);
            let mut state = self.state();
            state.is_streaming = false;
            state.taken.remove(&piece);
        }
        self.work(&mut buffer);
        Ok(())
    }

    fn take_piece(&self) -> Option<usize> {
        let mut state = self.state();
        loop {
            let partial = state.partial.as_ref().filter(|_| !self.is_over())?;
            let is_free = |piece: &usize| !partial.missing(*piece).is_empty() && !state.taken.contains(piece);
            let piece = (0..partial.pieces()).find(is_free)?;
            if state.pace.allows(piece) {
                state.taken.insert(piece);
                return Some(piece);
            }
            state = self.wanted_more.wait_timeout(state, TICK).unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    fn work(&self, buffer: &mut [u8]) {
        while let Some(piece) = self.take_piece() {
            let missing = |state: &State| {
                Some(state.partial.as_ref()?.missing(piece)).filter(|range| !range.is_empty())
            };
            while let Some((reply, slot)) = self.open(missing) {
                let mut state = self.state();
                let known = state.partial.as_ref().map(|partial| &partial.identity);
                if self.identity(&reply).is_some_and(|identity| Some(&identity) != known) {
                    drop(state);
                    return self.end(End::Changed);
                }
                let is_whole = !reply.has_ranges;
                let is_second_stream = is_whole && std::mem::replace(&mut state.is_streaming, true);
                drop(state);
                if is_second_stream {
                    drop((reply, slot));
                    while self.state().is_streaming && !self.is_over() {
                        std::thread::sleep(TICK);
                    }
                } else {
                    self.copy(reply, buffer);
                    self.state().is_streaming &= !is_whole;
                }
            }
        }
    }

    /// Waits for contiguous bytes beyond `position`. Returns where they end, and the file's size.
    fn wait(&self, position: u64) -> Result<(u64, u64), End> {
        let (mut state, mut waited) = (self.state(), Duration::ZERO);
        loop {
            if self.is_over() {
                return Err(state.end.take().unwrap_or(End::Failed(Failure::Cancelled)));
            }
            let piece = state.partial.as_ref().map_or(0, |partial| partial.piece_at(position));
            if state.pace.note(piece, waited) {
                self.wanted_more.notify_all();
            }
            if let Some(partial) = state.partial.as_ref().filter(|_| state.is_confirmed) {
                let size = partial.identity.size;
                let ready = partial.first_missing().map_or(size, |range| range.start);
                if ready > position || ready == size {
                    return Ok((ready.min(position + LONGEST_STRETCH), size));
                }
            }
            let since = Instant::now();
            state = self.advanced.wait_timeout(state, TICK).unwrap_or_else(PoisonError::into_inner).0;
            waited = since.elapsed();
        }
    }
}

/// Hashes a file as it grows, and gives it to the sink.
fn follow(
    path: &Path,
    file: &File,
    sink: &mut dyn Sink,
    wait: impl Fn(u64) -> Result<(u64, u64), End>,
) -> Result<(), End> {
    let disk = |error: io::Error| End::Failed(error.into());
    let (mut ready, size) = wait(0)?;
    let (mut data, mut hasher) = (fs_err::File::open(path).map_err(disk)?, Sha256::new());
    let (mut buffer, mut position) = (vec![0; BLOCK], 0);
    sink.begin(size);
    loop {
        let block = &mut buffer[..usize::try_from(ready - position).map_or(BLOCK, |left| left.min(BLOCK))];
        data.read_exact(block).map_err(disk)?;
        if file.sha256.is_some() {
            hasher.update(&*block);
        }
        position += block.len() as u64;
        if position == size {
            let found = store::hex(&hasher.finalize());
            if file.sha256.as_ref().is_some_and(|wanted| !wanted.eq_ignore_ascii_case(&found)) {
                return Err(End::Failed(Failure::WrongHash(found)));
            }
            sink.write(block);
            return Ok(());
        }
        sink.write(block);
        // Not after each block: the workers hold the lock while they write.
        if position == ready {
            ready = wait(position)?.0;
        }
    }
}

/// One writer for each file, across processes. The lock is a file of its own, since on Windows a
/// locked file cannot be written through another handle.
pub(super) struct Turnstile {
    path: std::path::PathBuf,
    _held: std::fs::File,
}

impl Turnstile {
    pub fn try_enter(paths: &Paths) -> io::Result<Option<Self>> {
        let path = paths.data.with_extension("lock");
        fs_err::create_dir_all(path.with_file_name(""))?;
        let held: std::fs::File =
            fs_err::OpenOptions::new().create(true).append(true).read(true).open(&path)?.into();
        // A filesystem with no locks answers with another error, and the hash still guards us.
        let is_ours = !matches!(held.try_lock(), Err(TryLockError::WouldBlock))
            && path.metadata().is_ok_and(|now| {
                held.metadata().is_ok_and(|held| crate::env::same_inode(&now, &held) != Some(false))
            });
        Ok(is_ours.then(|| Self { path, _held: held }))
    }

    fn enter(pool: &Pool, paths: &Paths) -> Result<Self, Failure> {
        while !pool.is_cancelled() {
            match Self::try_enter(paths)? {
                Some(turn) => return Ok(turn),
                None => std::thread::sleep(TICK),
            }
        }
        Err(Failure::Cancelled)
    }
}

impl Drop for Turnstile {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

fn attempt(
    pool: &Arc<Pool>,
    sources: &Arc<Sources>,
    file: &File,
    paths: &Paths,
    sink: &mut dyn Sink,
) -> Result<(), End> {
    let partial = Partial::resume(paths);
    let is_confirmed = partial
        .as_ref()
        .is_some_and(|partial| partial.identity.version == file.sha256 && partial.first_missing().is_none());
    let pace = if partial.is_some() { Pace::unlimited() } else { Pace::default() };
    let attempt = Arc::new(Attempt {
        pool: Arc::clone(pool),
        sources: Arc::clone(sources),
        file: file.clone(),
        paths: paths.clone(),
        state: Mutex::new(State { partial, is_confirmed, pace, ..State::default() }),
        advanced: Condvar::new(),
        wanted_more: Condvar::new(),
        is_over: AtomicBool::new(false),
    });
    let leader = Arc::clone(&attempt);
    let lead = move || leader.lead().unwrap_or_else(|error| leader.end(End::Failed(error.into())));
    std::thread::Builder::new().spawn(lead).map_err(|error| End::Failed(error.into()))?;
    let outcome = follow(&paths.data, file, sink, |position| attempt.wait(position));
    attempt.end(End::Failed(Failure::Cancelled));
    attempt.state().partial = None;
    outcome
}

pub(super) fn run(pool: &Arc<Pool>, file: &File, folder: &Path, sink: &mut dyn Sink) -> Result<(), Failure> {
    if !file.has_plain_name() {
        return Err(Failure::Refused(io::Error::from(io::ErrorKind::InvalidFilename).to_string()));
    }
    let paths = Paths::new(folder, &file.name);
    let _turn = Turnstile::enter(pool, &paths)?;
    paths.refuse_newer().map_err(|problem| Failure::Newer(Box::new(problem)))?;
    if let Some(size) = paths.whole.metadata().ok().map(|whole| whole.len()).filter(|_| file.sha256.is_some())
        && follow(&paths.whole, file, sink, |_| Ok((size, size))).is_ok()
    {
        pool.begin(&file.name, size, size);
        return Ok(());
    }
    let sources = Arc::new(Sources::new(file, pool.retries, pool.network.clone()));
    let mut setback = None;
    // A file may turn out wrong, or change under us, once for each source.
    for _ in 0..=file.urls.len() {
        match attempt(pool, &sources, file, &paths, sink) {
            Ok(()) => {
                fs_err::rename(&paths.data, &paths.whole)?;
                paths.forget_progress();
                return Ok(());
            }
            Err(End::Changed) => {}
            Err(End::Failed(wrong @ Failure::WrongHash(_))) => {
                sources.distrust_first();
                setback = Some(wrong);
            }
            Err(End::Failed(failure @ Failure::Refused(_))) => return Err(setback.unwrap_or(failure)),
            Err(End::Failed(failure)) => return Err(failure),
        }
        paths.forget_progress();
        let _ = std::fs::remove_file(&paths.data);
    }
    Err(setback
        .unwrap_or_else(|| Failure::Refused(torchup_core::msg!("download-keeps-changing").to_string())))
}
