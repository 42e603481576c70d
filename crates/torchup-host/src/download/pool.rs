//! What all downloads of a run share: the connections, the count of bytes, and the wish to stop.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use torchup_core::config::Value;
use torchup_core::problem::Result;
use torchup_core::{msg, text};

use super::File;
use crate::config;
use crate::net::Network;
use crate::process::interrupt;

pub(super) const TICK: Duration = Duration::from_millis(100);
const CONNECTIONS: u32 = 32;
const RETRIES: u32 = 12;
/// After this long with no complaint, one more connection is tried again.
const CALM: Duration = Duration::from_secs(10);
const RATE_WINDOW: Duration = Duration::from_secs(8);

/// Shows as a line for people: bytes, rate and time left.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Status {
    pub done: u64,
    pub total: u64,
    pub bytes_per_second: u64,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (done, total) = (text::size(self.done), text::size(self.total));
        if self.total > 0 && self.done >= self.total {
            return msg!("download-status-arrived", total = total).fmt(f);
        }
        match self.total.saturating_sub(self.done).checked_div(self.bytes_per_second) {
            Some(seconds) => {
                let left = format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
                let rate = text::size(self.bytes_per_second);
                msg!("download-status", done = done, total = total, rate = rate, left = left).fmt(f)
            }
            None => msg!("download-status-waiting", done = done, total = total).fmt(f),
        }
    }
}

#[derive(Default)]
struct State {
    allowed: u32,
    in_use: u32,
    /// Connections that were given up for a busy server, and when that number last changed.
    held_back: Option<(u32, Instant)>,
    /// Bytes at hand and in all, by file name.
    files: HashMap<String, (u64, u64)>,
    /// In this run, so that what an earlier run left does not count as speed.
    received: u64,
    samples: VecDeque<(Instant, u64)>,
}

pub struct Pool {
    state: Mutex<State>,
    freed: Condvar,
    is_cancelled: AtomicBool,
    pub(super) retries: u32,
    pub(super) network: Network,
}

/// The right to one connection.
pub(super) struct Slot<'a>(&'a Pool);

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        self.0.state().in_use -= 1;
        self.0.freed.notify_one();
    }
}

impl Pool {
    pub fn new(network: &Network) -> Result<Self> {
        let count = |key, default| {
            config::get(key).map(|value| if let Some(Value::Count(count)) = value { count } else { default })
        };
        Ok(Self {
            state: Mutex::new(State {
                allowed: count("connections", CONNECTIONS)?,
                samples: VecDeque::from([(Instant::now(), 0)]),
                ..State::default()
            }),
            freed: Condvar::new(),
            is_cancelled: AtomicBool::new(false),
            retries: count("retries", RETRIES)?,
            network: network.clone(),
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
    }

    pub fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Ordering::Relaxed) || interrupt::was_requested()
    }

    /// `None` if the wait was given up.
    pub(super) fn slot(&self, gives_up: impl Fn() -> bool) -> Option<Slot<'_>> {
        let mut state = self.state();
        while state.in_use >= state.allowed && !gives_up() {
            state = self.freed.wait_timeout(state, TICK).unwrap_or_else(PoisonError::into_inner).0;
        }
        (!gives_up()).then(|| {
            state.in_use += 1;
            Slot(self)
        })
    }

    /// A server has said that we ask too much.
    pub(super) fn ease_off(&self) {
        let mut state = self.state();
        let (before, fewer) =
            (state.held_back.map_or(0, |(count, _)| count), state.allowed.saturating_sub(1).min(2));
        state.allowed -= fewer;
        state.held_back = Some((before + fewer, Instant::now()));
    }

    /// Counts a file that has not begun yet.
    pub fn expect(&self, file: &File) {
        self.state().files.entry(file.name.clone()).or_insert((0, file.size.unwrap_or(0)));
    }

    pub(super) fn begin(&self, name: &str, done: u64, size: u64) {
        self.state().files.insert(name.to_owned(), (done, size));
    }

    pub(super) fn count(&self, name: &str, bytes: u64) {
        let mut state = self.state();
        state.received += bytes;
        if let Some((count @ 1.., since)) = state.held_back
            && since.elapsed() > CALM
        {
            state.allowed += 1;
            state.held_back = Some((count - 1, Instant::now()));
        }
        if let Some((done, size)) = state.files.get_mut(name) {
            *done += bytes;
            *size = (*size).max(*done);
        }
    }

    pub fn status(&self) -> Status {
        let (mut state, now) = (self.state(), Instant::now());
        let received = state.received;
        state.samples.retain(|(time, _)| now - *time < RATE_WINDOW);
        state.samples.push_back((now, received));
        let (since, before) = state.samples[0];
        let rate = (u128::from(received - before) * 1000).checked_div((now - since).as_millis());
        Status {
            done: state.files.values().map(|(done, _)| done).sum(),
            total: state.files.values().map(|(_, size)| size).fold(0, |sum, &size| size.saturating_add(sum)),
            bytes_per_second: rate.and_then(|rate| rate.try_into().ok()).unwrap_or(0),
        }
    }
}
