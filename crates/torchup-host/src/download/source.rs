//! Asking a file's sources for a range: fail-over, and patience for as long as there is progress.

use std::io::Read;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use torchup_core::credentials::bare;
use torchup_core::listing::NoAnswer;
use torchup_core::msg;
use torchup_core::network::{content_range, validator};
use torchup_core::text::GIB;
use torchup_core::wheel::wheels_on_page;

use super::File;
use crate::net::Network;
use crate::net::http::Client;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
const LONGEST_RETRY_AFTER: Duration = Duration::from_mins(10);
const PROBE_LIMIT: Duration = Duration::from_secs(15);
const LARGEST_FILE: u64 = 1024 * GIB;
/// A host that has never answered gets less patience than a link that has dropped.
const TRIES_WHEN_SILENT: u32 = 3;

pub(super) struct Reply {
    pub source: usize,
    /// Where in the file the body starts.
    pub offset: u64,
    pub size: Option<u64>,
    pub has_ranges: bool,
    /// A strong ETag, or else the date.
    pub version: Option<String>,
    pub body: Box<dyn Read + Send>,
}

pub(super) enum Setback {
    /// Asking again will not help.
    Final(String),
    Passing(String),
    Busy(String, Option<Duration>),
}

fn retry_after(header: &str) -> Option<Duration> {
    let until_date = || {
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(header).ok()?;
        (date.as_second() - jiff::Timestamp::now().as_second()).try_into().ok().map(Duration::from_secs)
    };
    let wait = header.trim().parse().ok().map(Duration::from_secs).or_else(until_date)?;
    Some(wait.min(LONGEST_RETRY_AFTER))
}

pub(super) fn ask(
    client: &Client,
    url: &str,
    range: &Range<u64>,
    limit: Option<Duration>,
) -> Result<Reply, Setback> {
    let wanted = format!("bytes={}-{}", range.start, range.end.max(range.start + 1) - 1);
    let headers = [("Accept-Encoding", "identity"), ("Range", &wanted)];
    let mut response = client.get(url, &headers, limit).map_err(Setback::Passing)?;
    // A part may come with no size for the whole, as `bytes 0-99/*`, and such a file cannot be split.
    if response.status == 206 && response.header("content-range").and_then(content_range).is_none() {
        response = client.get(url, &headers[..1], limit).map_err(Setback::Passing)?;
    }
    let status = format!("HTTP {}", response.status);
    let (offset, size) = match (response.status, response.header("content-range").and_then(content_range)) {
        (206, Some((first, size))) if first <= range.start => (first, Some(size)),
        (200, _) => (0, response.header("content-length").and_then(|length| length.parse().ok())),
        (429 | 503, _) => {
            return Err(Setback::Busy(status, response.header("retry-after").and_then(retry_after)));
        }
        // The file has shrunk, and its first byte comes with its new size.
        (416, _) if range.start > 0 => return ask(client, url, &(0..1), limit),
        (408 | 500.., _) => return Err(Setback::Passing(status)),
        _ => return Err(Setback::Final(status)),
    };
    if let Some(size) = size.filter(|&size| size > LARGEST_FILE) {
        return Err(Setback::Final(format!("Content-Length: {size}")));
    }
    let version = validator(response.header("etag"), response.header("last-modified")).map(str::to_owned);
    let has_ranges = response.status == 206;
    Ok(Reply { source: 0, offset, size, has_ranges, version, body: Box::new(response.into_reader()) })
}

/// One try: the file's size, and the range's bytes if the server has ranges.
pub fn read_range(client: &Client, url: &str, range: &Range<u64>) -> Option<(u64, Option<Vec<u8>>)> {
    let reply = ask(client, url, range, Some(PROBE_LIMIT)).ok()?;
    let (mut bytes, size) = (Vec::new(), reply.size?);
    let is_read = reply.has_ranges
        && reply.offset == range.start
        && reply.body.take(range.end - range.start + 1).read_to_end(&mut bytes).is_ok();
    Some((size, is_read.then_some(bytes)))
}

/// One try: the file's size, and its ETag or date.
pub fn identify(client: &Client, url: &str) -> Option<(u64, Option<String>)> {
    let reply = ask(client, url, &(0..1), Some(PROBE_LIMIT)).ok()?;
    Some((reply.size?, reply.version))
}

/// Reads a file's first bytes and throws them away, for timing.
pub fn sample(client: &Client, url: &str, bytes: u64) -> Result<(), String> {
    let reply = ask(client, url, &(0..bytes), Some(PROBE_LIMIT))
        .map_err(|(Setback::Final(reason) | Setback::Passing(reason) | Setback::Busy(reason, _))| reason)?;
    // A link that is cut is still a link, but it must not win by ending early.
    if std::io::copy(&mut reply.body.take(bytes), &mut std::io::sink()).is_err() {
        std::thread::sleep(PROBE_LIMIT / 3);
    }
    Ok(())
}

#[derive(Default)]
struct Source {
    url: String,
    has_answered: bool,
    is_ruled_out: bool,
    /// Since the file last made progress.
    failures: u32,
    rests_until: Option<Instant>,
    last_error: Option<String>,
}

pub(super) struct Sources {
    name: String,
    retries: u32,
    network: Network,
    all: Mutex<Vec<Source>>,
}

pub(super) enum Turn {
    Ask(usize),
    Wait(Duration),
    GiveUp(String),
}

impl Sources {
    pub fn new(file: &File, retries: u32, network: Network) -> Self {
        let all = file.urls.iter().map(|url| Source { url: url.clone(), ..Source::default() }).collect();
        Self { name: file.name.clone(), retries, network, all: Mutex::new(all) }
    }

    fn all(&self) -> MutexGuard<'_, Vec<Source>> {
        self.all.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The first source that is not resting, with those that have failed least going first.
    pub fn turn(&self) -> Turn {
        let (all, now) = (self.all(), Instant::now());
        let patience = |source: &Source| {
            if source.has_answered { self.retries + 1 } else { TRIES_WHEN_SILENT.min(self.retries + 1) }
        };
        let usable = all
            .iter()
            .enumerate()
            .filter(|(_, source)| !source.is_ruled_out && source.failures < patience(source));
        let rest = |source: &Source| {
            source.rests_until.map_or(Duration::ZERO, |until| until.saturating_duration_since(now))
        };
        match usable.min_by_key(|(_, source)| (rest(source), source.failures)) {
            Some((index, source)) if rest(source).is_zero() => Turn::Ask(index),
            Some((_, source)) => Turn::Wait(rest(source)),
            None => {
                let line =
                    |source: &Source| Some(format!("{}: {}", bare(&source.url), source.last_error.as_ref()?));
                Turn::GiveUp(torchup_core::text::join(all.iter().filter_map(line), "\n"))
            }
        }
    }

    pub fn ask(&self, index: usize, range: &Range<u64>) -> Result<Reply, Setback> {
        let mut url = self.all()[index].url.clone();
        if url.ends_with('/') {
            let page = match self.network.client.page(&url).answer() {
                Ok(page) => page.unwrap_or_default(),
                Err(denied @ NoAnswer::Denied(_)) => return Err(Setback::Final(denied.to_string())),
                Err(NoAnswer::Unreachable(reason)) => return Err(Setback::Passing(reason)),
            };
            let mut wheels = wheels_on_page(&page, &url).into_iter().map(|wheel| wheel.location);
            let link = wheels.find(|link| File::new(link, None, None).name == self.name);
            url = link.ok_or_else(|| Setback::Final("HTTP 404".to_owned()))?;
            self.all()[index].url.clone_from(&url);
        }
        let reply = ask(&self.network.client, &url, range, None).map_err(|setback| match setback {
            // Some mirrors answer so to one connection too many.
            Setback::Final(status) if status == "HTTP 403" && self.all()[index].has_answered => {
                Setback::Busy(status, None)
            }
            other => other,
        })?;
        self.all()[index].has_answered = true;
        Ok(Reply { source: index, ..reply })
    }

    pub fn note_progress(&self, index: usize) {
        self.all()[index].failures = 0;
    }

    pub fn note_setback(&self, index: usize, setback: Setback) {
        let (mut all, now) = (self.all(), Instant::now());
        let source = &mut all[index];
        let (reason, asked_pause) = match setback {
            Setback::Final(reason) => {
                source.is_ruled_out = true;
                (reason, None)
            }
            Setback::Passing(reason) => (reason, None),
            Setback::Busy(reason, pause) => {
                source.has_answered |= pause.is_some();
                (reason, pause)
            }
        };
        // Connections that fail together count once.
        if source.rests_until.is_none_or(|until| until <= now) {
            source.rests_until = Some(now + (FIRST_PAUSE * (1 << source.failures.min(8))).min(LONGEST_PAUSE));
            source.failures += 1;
        }
        source.rests_until = source.rests_until.max(asked_pause.map(|pause| now + pause));
        source.last_error = Some(reason);
    }

    /// After a wrong hash. The last usable source stays, for one more try.
    pub fn distrust_first(&self) {
        let mut all = self.all();
        let mut usable: Vec<&mut Source> = all.iter_mut().filter(|source| !source.is_ruled_out).collect();
        let Some(at) = usable.iter().position(|source| source.has_answered) else { return };
        let suspect = usable.remove(at);
        if let Some(next) = usable.first() {
            suspect.is_ruled_out = true;
            self.network.mirrors.note_wrong_file(
                &suspect.url,
                &next.url,
                &msg!("mirror-wrong-hash", name = self.name),
            );
        }
    }
}
