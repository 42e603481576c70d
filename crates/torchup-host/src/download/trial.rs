//! Timing the link before a download. The bytes are the start of that download, should it be ours.

use std::io::Read;
use std::path::Path;
use std::time::{Duration, Instant};

use torchup_core::takeover::Trial;

use super::partial::{Identity, Partial, Paths};
use super::transfer::{BLOCK, Turnstile};
use super::{File, source};
use crate::net::http::Client;

const LIMIT: Duration = Duration::from_secs(5);

fn run(trial: Trial, file: &File, paths: &Paths, client: &Client) -> Option<()> {
    let _turn = Turnstile::try_enter(paths).ok()??;
    paths.refuse_newer().ok()?;
    let asked = Instant::now();
    let mut reply = source::ask(client, &file.urls[0], &(0..trial.bytes), Some(LIMIT)).ok()?;
    let (latency, answered) = (asked.elapsed(), Instant::now());
    if !reply.has_ranges {
        // Nothing could be split or resumed.
        return Some(());
    }
    let identity = Identity { size: reply.size?, version: file.sha256.clone().or(reply.version) };
    let (mut partial, mut buffer, mut received) = (Partial::create(paths, identity).ok()?, vec![0; BLOCK], 0);
    while received < trial.bytes {
        let count = reply.body.read(&mut buffer).ok().filter(|&count| count > 0)?;
        partial.write(received, &buffer[..count]).ok()?;
        received += count as u64;
        if !trial.is_on_time(received, latency, answered.elapsed()) {
            return None;
        }
    }
    Some(())
}

/// Whether an installer may as well fetch these files by itself. Not if an earlier run has left some unfinished.
pub fn is_link_sound(files: &[&File], folder: &Path, client: &Client) -> bool {
    let size = |file: &&File| file.size.unwrap_or(0);
    let Some(largest) = files.iter().copied().max_by_key(size) else { return true };
    let total = files.iter().map(size).fold(0, u64::saturating_add);
    let Some(trial) = Trial::new(total, size(&largest)) else { return false };
    files.iter().all(|file| file.has_plain_name() && file.bytes_in(folder) == 0)
        && run(trial, largest, &Paths::new(folder, &largest.name), client).is_some()
}
