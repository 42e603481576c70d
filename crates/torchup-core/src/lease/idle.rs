//! Whether one device is free for one request.

use std::collections::BTreeSet;

use super::{Lease, Scene};
use crate::machine::visible::Device;
use crate::machine::{ComputeMode, GpuProcess, Memory, ProcessKind};
use crate::message::Message;
use crate::msg;
use crate::text::{self, GIB, MIB, printable};

/// Percent.
pub const LOW_LOAD: u32 = 10;
/// A compositor and a video reach this much.
const DESKTOP_LOAD: u32 = 50;
const USERS_NAMED: usize = 3;
/// These draw the desktop, and some drivers list them among the compute processes.
const DISPLAY_PROGRAMS: [&str; 9] = [
    "X",
    "Xorg",
    "Xwayland",
    "gnome-shell",
    "gnome-remote-desktop-daemon",
    "kwin_x11",
    "kwin_wayland",
    "plasmashell",
    "snapd-desktop-integration",
];

pub fn is_display(process: &GpuProcess) -> bool {
    let program = process.command.first().and_then(|program| program.rsplit('/').next());
    process.kind == ProcessKind::Graphics || program.is_some_and(|name| DISPLAY_PROGRAMS.contains(&name))
}

/// Older drivers count what they reserve, about 1% of the card, as used.
pub fn little_memory(memory: Memory) -> u64 {
    (memory.total / 80).max(300 * MIB)
}

/// What is on one device, gathered in one pass over its processes.
pub(super) struct Occupancy<'a> {
    pub memory: Option<Memory>,
    claims: Vec<&'a Lease>,
    /// Nobody can use it.
    fault: Option<Message>,
    /// Somebody does use it.
    work: Option<Message>,
    work_is_own: bool,
    /// Its load is the only sign of use.
    pub may_have_ended: bool,
    is_exclusive: bool,
    pub has_display: bool,
    pub load: u32,
    /// Free, less what claims have set aside and not yet allocated.
    pub spare: u64,
}

fn describe(processes: &[&GpuProcess], memory: Option<Memory>) -> Message {
    let users: BTreeSet<&str> =
        processes.iter().map(|process| process.user.as_deref().unwrap_or("?")).collect();
    let more = (users.len() > USERS_NAMED).then_some("...");
    let first = processes[0];
    let command: String = first.command.join(" ").chars().take(50).collect();
    msg!(
        "held-by-process",
        users = printable(&text::list(users.into_iter().take(USERS_NAMED).chain(more))),
        count = processes.len(),
        process = printable(format!("{} {command}", first.pid).trim_end()),
        memory = memory.map_or("?".to_owned(), |memory| text::size(memory.used))
    )
}

impl<'a> Occupancy<'a> {
    pub fn of(scene: &Scene<'a>, device: Device, claims: Vec<&'a Lease>) -> Self {
        let gpu = &scene.gpus[device.gpu];
        let (reading, processes) = device.usage(scene.gpus);
        let is_unreadable = gpu.is_lost()
            || reading.is_fault()
            || processes.is_fault()
            || device.slice.is_none() && gpu.load.is_fault();
        let fault = match gpu.compute_mode.get() {
            _ if is_unreadable => Some(msg!("held-unreadable")),
            Some(ComputeMode::Prohibited) => Some(msg!("held-prohibited")),
            _ => None,
        };

        // WDDM lists every window as a compute process, with no size.
        let draws = |process: &&GpuProcess| {
            is_display(process) || scene.desktop_is_hidden && process.memory.is_none()
        };
        let (display, compute): (Vec<_>, Vec<_>) = processes.value().into_iter().flatten().partition(draws);
        let has_display = !display.is_empty() || scene.desktop_is_hidden;
        let on_screen: Option<u64> =
            if scene.desktop_is_hidden { None } else { display.iter().map(|process| process.memory).sum() };
        let allowance = |memory| little_memory(memory) + on_screen.unwrap_or(2 * GIB);
        let memory = reading.get();
        // The load is the whole card's, and says nothing of one slice.
        let load = if device.slice.is_none() { gpu.load.get().unwrap_or(0) } else { 0 };
        let occupant = match memory {
            _ if !compute.is_empty() => Some(describe(&compute, memory)),
            Some(memory) if memory.used > allowance(memory) => {
                Some(msg!("held-memory", memory = text::size(memory.used)))
            }
            _ => None,
        };
        let is_loaded = load > if has_display { DESKTOP_LOAD } else { LOW_LOAD };
        let may_have_ended = is_loaded && occupant.is_none() && claims.is_empty() && fault.is_none();
        let work = occupant.or_else(|| is_loaded.then(|| msg!("held-load", load = load)));
        let work_is_own = if compute.is_empty() {
            has_display
        } else {
            compute.iter().all(|process| process.user.as_deref() == Some(scene.user))
        };

        let uuid = device.uuid(scene.gpus).unwrap_or_default();
        let promised = |claim: &&Lease| {
            claim.memory.unwrap_or(0).saturating_sub(*claim.allocated.get(uuid).unwrap_or(&0))
        };
        let spare =
            claims.iter().map(promised).fold(memory.map_or(0, |memory| memory.free), u64::saturating_sub);
        let is_exclusive = gpu.compute_mode.get() == Some(ComputeMode::Exclusive);
        Self {
            memory,
            claims,
            fault,
            work,
            work_is_own,
            may_have_ended,
            is_exclusive,
            has_display,
            load,
            spare,
        }
    }

    pub fn is_untouched(&self) -> bool {
        self.work.is_none() && self.claims.is_empty()
    }

    /// `Ok` has what is on the device all the same; `Err` has why it cannot be had.
    pub fn admits(&self, share: Option<u64>, is_only_card: bool) -> Result<Option<&Message>, Message> {
        if let Some(fault) = &self.fault {
            return Err(fault.clone());
        }
        let can_share = share.is_some() && !self.is_exclusive;
        if let Some(claim) = self.claims.iter().find(|claim| !can_share || claim.memory.is_none()) {
            let (user, command) = (printable(&claim.user), printable(&claim.command));
            return Err(msg!("held-by-claim", user = user, pid = claim.pid, command = command));
        }
        if let Some(work) = &self.work
            && !can_share
            && !(is_only_card && self.work_is_own && !self.is_exclusive)
        {
            return Err(work.clone());
        }
        match share {
            // Where the memory is the system's own, as on a GB10, the card has no reading of it.
            Some(needed) if self.memory.is_some() && self.spare < needed => {
                let left = text::size(self.spare);
                Err(match &self.work {
                    Some(work) => msg!("held-too-full-by", spare = left, work = work),
                    None => msg!("held-too-full", spare = left),
                })
            }
            _ => Ok(self.work.as_ref()),
        }
    }
}
