//! Who has claimed what, who is waiting, and what the user seems to have left behind.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;
use torchup_core::lease::{Lease, Leftover};
use torchup_core::machine::Gpu;
use torchup_core::text::MIB;
use torchup_host::lease::{self, leftovers};

#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Sharing {
    pub claims: Vec<LeaseJson>,
    /// First come, first.
    pub queue: Vec<LeaseJson>,
    /// The user's own.
    pub leftovers: Vec<LeftoverJson>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct LeaseJson {
    pub username: String,
    pub pid: u32,
    pub command: String,
    /// The cards that it holds, or would accept.
    pub gpus: Vec<u32>,
    pub count: usize,
    /// What it has set aside on a card that it shares; null if it has the card to itself.
    pub memory_mib: Option<u64>,
    pub seconds: u64,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct LeftoverJson {
    pub pid: u32,
    pub gpu: u32,
    pub gpu_memory_usage: Option<u64>,
    pub why: Leftover,
}

impl Sharing {
    pub fn observe(gpus: &[&Gpu]) -> Self {
        let (board, now) = (lease::board(), lease::now());
        let mut indices = std::collections::HashMap::new();
        for gpu in gpus {
            let uuids = gpu.uuid.value().into_iter().chain(gpu.mig.iter().flatten().map(|slice| &slice.uuid));
            indices.extend(uuids.map(|uuid| (uuid, gpu.index)));
        }
        let shown = |lease: &Lease| {
            let mut gpus: Vec<u32> =
                lease.devices.iter().filter_map(|uuid| indices.get(uuid).copied()).collect();
            gpus.dedup();
            (!gpus.is_empty()).then(|| LeaseJson {
                username: lease.user.clone(),
                pid: lease.pid,
                command: lease.command.clone(),
                gpus,
                count: lease.count,
                memory_mib: lease.memory.map(|bytes| bytes / MIB),
                seconds: now.saturating_sub(Duration::from_micros(lease.since)).as_secs(),
            })
        };
        let leftovers = leftovers::find(gpus, &board).into_iter().map(|(gpu, process, why)| LeftoverJson {
            pid: process.pid,
            gpu,
            gpu_memory_usage: process.memory.map(|bytes| bytes / MIB),
            why,
        });
        Self {
            claims: board.claims.iter().filter_map(shown).collect(),
            queue: board.queue.iter().filter_map(shown).collect(),
            leftovers: leftovers.collect(),
        }
    }
}
