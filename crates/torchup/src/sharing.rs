//! For `gpus`: who has claimed what, who is waiting, and what the user seems to have left behind.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;
use torchup_core::lease::amounts::show_duration;
use torchup_core::lease::{Lease, Leftover};
use torchup_core::machine::Gpu;
use torchup_core::msg;
use torchup_core::text::{self, MIB, printable};
use torchup_host::lease::{self, leftovers};

use crate::render::{self, table};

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
    pid: u32,
    command: String,
    /// The cards that it holds, or would accept.
    pub gpus: Vec<u32>,
    count: usize,
    /// What it has set aside on a card that it shares; null if it has the card to itself.
    memory_mib: Option<u64>,
    seconds: u64,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct LeftoverJson {
    pub pid: u32,
    gpu: u32,
    gpu_memory_usage: Option<u64>,
    why: Leftover,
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

    /// A header, then a row for each claim and waiter; nothing if there are none.
    pub fn rows(&self) -> Vec<Vec<String>> {
        let row = |what: String, lease: &LeaseJson| {
            let share =
                lease.memory_mib.map(|mib| format!(" ({})", text::size(mib * MIB))).unwrap_or_default();
            let time = show_duration(Duration::from_secs(lease.seconds));
            vec![
                what + &share,
                lease.pid.to_string(),
                printable(&lease.username),
                time,
                printable(&lease.command),
            ]
        };
        let held = |claim: &LeaseJson| {
            row(msg!("sharing-holds", gpus = text::join(&claim.gpus, ",")).to_string(), claim)
        };
        let waits = |(waiter, place): (&LeaseJson, u32)| {
            row(msg!("sharing-waits", place = place, count = waiter.count).to_string(), waiter)
        };
        let rows: Vec<_> =
            self.claims.iter().map(held).chain(self.queue.iter().zip(1..).map(waits)).collect();
        let mut header =
            [msg!("column-claims"), msg!("column-user"), msg!("column-time"), msg!("column-command")]
                .map(|title| title.to_string())
                .to_vec();
        header.insert(1, "PID".to_owned());
        (!rows.is_empty()).then_some(header).into_iter().chain(rows).collect()
    }

    pub fn show(&self) {
        if let Some((header, rows)) = self.rows().split_first() {
            render::out("");
            table::print(header, rows);
        }
        if self.leftovers.is_empty() {
            return;
        }
        render::out("");
        render::out(render::styled(render::CAUTION, msg!("leftover-heading")));
        for leftover in &self.leftovers {
            let memory =
                leftover.gpu_memory_usage.map_or_else(|| "?".to_owned(), |mib| text::size(mib * MIB));
            render::out(format_args!(
                "  {}",
                msg!(
                    "leftover-line",
                    pid = leftover.pid,
                    gpu = leftover.gpu,
                    memory = memory,
                    why = leftover.why.describe()
                )
            ));
        }
        let pids = |stopped_only: bool| {
            let chosen =
                self.leftovers.iter().filter(|leftover| !stopped_only || leftover.why == Leftover::Stopped);
            text::join(chosen.map(|leftover| leftover.pid).collect::<std::collections::BTreeSet<_>>(), " ")
        };
        // A stopped process acts on the signal only when it runs again.
        let wake =
            Some(pids(true)).filter(|pids| !pids.is_empty()).map(|pids| format!("; kill -CONT {pids}"));
        render::out(format_args!(
            "  {}",
            msg!("leftover-hint", command = format!("kill {}{}", pids(false), wake.unwrap_or_default()))
        ));
    }
}
