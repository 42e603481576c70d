//! The choice of cards for one request, and how to name them to CUDA.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use super::idle::Occupancy;
use super::{Count, Lease, Request, Scene, linked};
use crate::machine::Gpu;
use crate::machine::visible::{Device, Visibility, ordinals_follow_the_bus};
use crate::message::Message;
use crate::problem::{Problem, Result};
use crate::target::named_gpus;
use crate::text::printable;
use crate::{msg, text};

/// Outweighs any link: a mixed pair runs at the slower card's pace.
const OTHER_MODEL: u32 = 1000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Picked {
    pub devices: Vec<Device>,
    pub warnings: Vec<Message>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Shortfall {
    pub wanted: usize,
    pub free: usize,
    /// Refused for their load alone, which the driver reports for a moment after the work has ended.
    pub settling: usize,
    /// One line for each device that cannot be had.
    pub held: Vec<Message>,
    /// The UUIDs worth waiting for.
    pub awaited: Vec<String>,
}

impl Shortfall {
    pub fn waiting_may_help(&self) -> bool {
        self.awaited.len() >= self.wanted
    }

    pub fn a_moment_may_help(&self) -> bool {
        self.free + self.settling >= self.wanted
    }

    pub fn problem(&self) -> Problem {
        let message = if self.waiting_may_help() {
            msg!("pick-too-few-idle", count = self.wanted, free = self.free)
        } else {
            msg!("pick-too-few-cards", count = self.wanted, usable = self.awaited.len())
        };
        self.held.iter().fold(Problem::nothing_fits(message), Problem::detail)
    }
}

/// The devices inside both `CUDA_VISIBLE_DEVICES` and `--device`; never none.
pub fn eligible(gpus: &[Gpu], visibility: &Visibility, named: &[String]) -> Result<Vec<Device>> {
    let visible = visibility.devices(gpus);
    let value = visibility.devices.as_deref().map(printable);
    let mut devices = if named.is_empty() { visible.clone() } else { Vec::new() };
    for name in named {
        let index = named_gpus(gpus, std::slice::from_ref(name))?[0].index;
        let is_it = |device: &&Device| {
            let slice_fits = || device.uuid(gpus).is_some_and(|uuid| uuid.starts_with(name.trim()));
            gpus[device.gpu].index == index && (!name.trim().starts_with("MIG-") || slice_fits())
        };
        if let Some(value) = &value
            && !visible.iter().any(|device| is_it(&device))
        {
            return Err(Problem::bad_input(msg!("visible-excludes-device", value = value)));
        }
        let fresh: Vec<Device> =
            visible.iter().filter(is_it).filter(|device| !devices.contains(device)).copied().collect();
        devices.extend(fresh);
    }
    match value {
        _ if !devices.is_empty() => Ok(devices),
        Some(value) => {
            Err(Problem::nothing_fits(msg!("visible-none", value = value)).refer(msg!("visible-hint")))
        }
        None => Err(Problem::nothing_fits(msg!("visible-no-mig-instance")).refer(msg!("hint-doctor"))),
    }
}

struct Candidate<'a> {
    device: Device,
    uuid: &'a str,
    occupancy: Occupancy<'a>,
}

/// Why no amount of waiting would make a device fit, if so.
fn never_fits(gpus: &[Gpu], request: &Request, candidate: &Candidate) -> Option<Message> {
    let card = gpus[candidate.device.gpu].capability.get();
    // A card that the user names is taken at their word: the job may not be torch.
    if request.named.is_empty()
        && let Some((build, card)) = request.build.as_ref().zip(card)
        && !build.has_kernels(card)
    {
        return Some(msg!(
            "held-no-kernels",
            torch = format!("{}+{}", build.torch, build.variant),
            card = card
        ));
    }
    if candidate.device.slice.is_some() && matches!(request.count, Count::Exactly(2..)) {
        return Some(msg!("held-one-slice"));
    }
    let total = candidate.occupancy.memory?.total;
    (total < request.min_free_memory?).then(|| msg!("held-too-small", total = text::size(total)))
}

/// Those who came earlier take what they wait for, even a part of it, or a large request would starve.
fn serve_the_queue(scene: &Scene, free: &mut Vec<&Candidate>, mut refuse: impl FnMut(&Candidate, Message)) {
    for waiter in &scene.board.queue {
        if free.is_empty() {
            break;
        }
        let (accepted, mut wanted) =
            (waiter.devices.iter().map(String::as_str).collect::<HashSet<_>>(), waiter.count);
        let is_only_card = scene.gpus.len() == 1 && waiter.user == scene.user;
        free.retain(|candidate| {
            let is_theirs = wanted > 0
                && accepted.contains(candidate.uuid)
                && candidate.occupancy.admits(waiter.memory, is_only_card).is_ok();
            if is_theirs {
                wanted -= 1;
                refuse(candidate, msg!("held-for-queue", user = printable(&waiter.user), pid = waiter.pid));
            }
            !is_theirs
        });
    }
}

pub fn pick(scene: &Scene, request: &Request, eligible: &[Device]) -> Result<Picked, Shortfall> {
    let gpus = scene.gpus;
    let mut claims: HashMap<&str, Vec<&Lease>> = HashMap::new();
    for claim in &scene.board.claims {
        claim.devices.iter().for_each(|uuid| claims.entry(uuid).or_default().push(claim));
    }
    let candidate = |&device: &Device| {
        let uuid = device.uuid(gpus).unwrap_or_default();
        Candidate {
            device,
            uuid,
            occupancy: Occupancy::of(scene, device, claims.remove(uuid).unwrap_or_default()),
        }
    };
    let candidates: Vec<Candidate> = eligible.iter().map(candidate).collect();

    let (mut free, mut held, mut awaited) = (Vec::new(), Vec::new(), Vec::new());
    let mut settling = 0;
    let mut refuse = |candidate: &Candidate, why: Message| held.push((candidate.device, why));
    for candidate in &candidates {
        if let Some(why) = never_fits(gpus, request, candidate) {
            refuse(candidate, why);
            continue;
        }
        awaited.push(candidate.uuid.to_owned());
        match candidate.occupancy.admits(request.min_free_memory, gpus.len() == 1) {
            Ok(_) => free.push(candidate),
            Err(why) => {
                settling += usize::from(candidate.occupancy.may_have_ended);
                refuse(candidate, why);
            }
        }
    }
    free.sort_by_key(|Candidate { device, occupancy, .. }| {
        let crowding = (!occupancy.is_untouched()).then_some((occupancy.load / 25, Reverse(occupancy.spare)));
        (crowding, device.slice.is_some(), occupancy.has_display)
    });
    serve_the_queue(scene, &mut free, &mut refuse);

    let wanted = match request.count {
        Count::Exactly(count) => count,
        Count::All => awaited.len().max(1),
    };
    if free.len() < wanted {
        held.sort_by_key(|(device, _)| (device.gpu, device.slice));
        let line =
            |(device, why): (Device, Message)| msg!("held-line", device = device.label(gpus), why = why);
        return Err(Shortfall {
            wanted,
            free: free.len(),
            settling,
            held: held.into_iter().map(line).collect(),
            awaited,
        });
    }
    // Nobody shares while there are enough cards that nobody uses.
    let untouched = free.iter().filter(|candidate| candidate.occupancy.is_untouched()).count();
    free.truncate(untouched.max(wanted));
    let distance = |one: usize, other: usize| {
        let (one, other) = (&gpus[free[one].device.gpu], &gpus[free[other].device.gpu]);
        scene.links.distance(one.index, other.index) + if one.name == other.name { 0 } else { OTHER_MODEL }
    };
    let chosen: Vec<&Candidate> =
        linked::closest(free.len(), wanted, distance).into_iter().map(|at| free[at]).collect();
    let warning = |candidate: &&Candidate| {
        let work = candidate.occupancy.admits(request.min_free_memory, gpus.len() == 1).ok()??;
        Some(msg!("pick-shared", device = candidate.device.label(gpus), work = work))
    };
    Ok(Picked {
        devices: eligible
            .iter()
            .copied()
            .filter(|device| chosen.iter().any(|one| one.device == *device))
            .collect(),
        warnings: chosen.iter().filter_map(warning).collect(),
    })
}

/// The entries of `CUDA_VISIBLE_DEVICES` for these devices. Many programs read them as integers, so they
/// are indices wherever CUDA and NVML are certain to count alike. `bus_order` says whether the reader
/// has `CUDA_DEVICE_ORDER=PCI_BUS_ID`.
pub fn ids(
    gpus: &[Gpu],
    inherited: &Visibility,
    devices: &[Device],
    bus_order: bool,
    uuids: bool,
) -> Vec<String> {
    let inherited_uuids =
        inherited.devices.as_deref().is_some_and(|value| value.contains("GPU-") || value.contains("MIG-"));
    let in_bus_order = gpus
        .windows(2)
        .all(|pair| pair[0].bus_id.value().is_some() && pair[0].bus_id.value() < pair[1].bus_id.value());
    let is_certain =
        in_bus_order && ordinals_follow_the_bus(gpus, bus_order) && gpus.iter().all(|gpu| gpu.mig.is_none());
    let id = |device: &Device| match device.uuid(gpus) {
        Some(uuid) if uuids || inherited_uuids || !is_certain => uuid.to_owned(),
        _ => gpus[device.gpu].index.to_string(),
    };
    devices.iter().map(id).collect()
}
