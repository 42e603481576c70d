//! The machine that a build is chosen for: this one, a described one, or a mix.

use schemars::JsonSchema;
use serde::Serialize;

use crate::catalog::{Catalog, DriverSupport};
use crate::machine::{Capability, Gpu, Machine, Nvidia, Os, Platform};
use crate::message::Message;
use crate::problem::{Problem, Result};
use crate::version::{DriverVersion, MajorMinor};
use crate::{msg, text};

/// The floor of current wheels, and of every distribution still in support.
const ASSUMED_GLIBC: MajorMinor = MajorMinor::new(2, 28);
/// The first branch for CUDA 12.
const ASSUMED_DRIVER: u32 = 525;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Card {
    pub name: Option<String>,
    pub capability: Capability,
}

impl Card {
    /// Reads a value of `--gpu`.
    pub fn parse(text: &str, catalog: &Catalog) -> Result<Self> {
        if let Ok(capability) = text.parse() {
            return Ok(Self { name: None, capability });
        }
        if text.split(',').all(|index| index.trim().parse::<u8>().is_ok()) || text.starts_with("GPU-") {
            let hint = msg!("gpu-option-use-device", value = text);
            return Err(Problem::bad_input(msg!("gpu-option-is-index", value = text)).hint(hint));
        }
        let unknown =
            || Problem::bad_input(msg!("gpu-option-unknown", value = text)).hint(msg!("gpu-option-hint"));
        Ok(Self { name: Some(text.to_owned()), capability: catalog.capability_of(text).ok_or_else(unknown)? })
    }
}

/// What the user said of another machine.
#[derive(Debug, Clone, Default)]
pub struct Description {
    pub cards: Vec<Card>,
    pub driver: Option<DriverVersion>,
    pub platform: Option<Platform>,
    pub glibc: Option<MajorMinor>,
}

impl Description {
    pub fn is_empty(&self) -> bool {
        self.cards.is_empty() && self.driver.is_none() && self.platform.is_none() && self.glibc.is_none()
    }

    /// Whether this machine's driver has anything to add.
    pub fn needs_driver(&self) -> bool {
        let complete = !self.cards.is_empty() && self.driver.is_some();
        !complete && self.platform != Some(Platform::MacosArm64)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Target {
    pub platform: Platform,
    pub glibc: Option<MajorMinor>,
    /// Known only on the Mac itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub macos: Option<MajorMinor>,
    #[serde(rename = "gpus")]
    pub cards: Vec<Card>,
    pub driver: Option<DriverVersion>,
    /// The newest CUDA that the driver says it supports.
    pub cuda: Option<MajorMinor>,
    /// The cards are not this machine's, so nothing can be proven on them here.
    pub described: bool,
}

/// The cards that `--device` names, by NVML index or UUID prefix; every card if it names none.
pub fn named_gpus<'a>(gpus: &'a [Gpu], devices: &[String]) -> Result<Vec<&'a Gpu>> {
    let mut named: Vec<&Gpu> = if devices.is_empty() { gpus.iter().collect() } else { Vec::new() };
    for device in devices.iter().map(|device| device.trim()) {
        let has_uuid = |gpu: &Gpu| {
            let mut uuids =
                gpu.uuid.value().into_iter().chain(gpu.mig.iter().flatten().map(|slice| &slice.uuid));
            device.contains('-') && uuids.any(|uuid| uuid.starts_with(device))
        };
        let matches: Vec<&Gpu> =
            gpus.iter().filter(|gpu| device.parse() == Ok(gpu.index) || has_uuid(gpu)).collect();
        let [gpu] = matches[..] else {
            let problem = msg!("device-unknown", device = device, count = gpus.len());
            return Err(Problem::bad_input(problem).hint(msg!("device-hint-list")));
        };
        if !named.iter().any(|other| other.index == gpu.index) {
            named.push(gpu);
        }
    }
    Ok(named)
}

fn own_cards(
    machine: &Machine,
    devices: &[String],
    catalog: &Catalog,
    notes: &mut Vec<Message>,
) -> Result<Vec<Card>> {
    if machine.nvidia() == Nvidia::DriverFailed {
        return Err(machine.driver_problem().hint(msg!("hint-describe")));
    }
    let gpus = named_gpus(&machine.gpus, devices)?;
    let mut cards = Vec::new();
    for gpu in &gpus {
        match gpu.capability.get().or_else(|| catalog.capability_of(gpu.name.value()?)) {
            Some(capability) => cards.push(Card { name: Some(gpu.display_name().to_owned()), capability }),
            None => notes.push(msg!("target-card-unreadable", index = gpu.index)),
        }
    }
    if cards.is_empty() && !gpus.is_empty() {
        let indices = text::list(gpus.iter().map(|gpu| gpu.index));
        let problem = Problem::failed(msg!("target-no-readable-card", indices = indices));
        return Err(problem.refer(msg!("hint-doctor")).hint(msg!("hint-describe")));
    }
    Ok(cards)
}

impl Target {
    /// What the description leaves out comes from this machine. Returns what had to be assumed.
    pub fn new(
        machine: &Machine,
        description: &Description,
        devices: &[String],
        catalog: &Catalog,
    ) -> Result<(Self, Vec<Message>)> {
        let unsupported =
            || Problem::nothing_fits(msg!("target-platform-unsupported")).hint(msg!("hint-describe"));
        let platform = description.platform.or(machine.system.platform).ok_or_else(unsupported)?;
        let same_platform = Some(platform) == machine.system.platform;
        let mut notes = Vec::new();

        let cards = match (platform.os(), description.cards.is_empty()) {
            (Os::Macos, true) => Vec::new(),
            (Os::Macos, false) => return Err(Problem::bad_input(msg!("target-macos-has-no-cuda"))),
            (_, true) => own_cards(machine, devices, catalog, &mut notes)?,
            (_, false) => description.cards.clone(),
        };
        if cards.is_empty() && description.driver.is_some() && platform.os() != Os::Macos {
            return Err(Problem::bad_input(msg!("target-driver-without-gpu")).hint(msg!("gpu-option-hint")));
        }

        let own_driver = description.driver.is_none() && same_platform && description.cards.is_empty();
        let (mut driver, cuda) = if own_driver {
            (machine.driver.version.clone(), machine.driver.cuda)
        } else {
            (
                description
                    .driver
                    .clone()
                    .or_else(|| if same_platform { machine.driver.version.clone() } else { None }),
                None,
            )
        };
        if driver.is_none() && cuda.is_none() && !cards.is_empty() {
            let first =
                cards.iter().filter_map(|card| catalog.architecture(card.capability)?.first_driver).max();
            let last =
                cards.iter().filter_map(|card| catalog.architecture(card.capability)?.last_driver).min();
            let branch = first.unwrap_or(0).max(ASSUMED_DRIVER).min(last.unwrap_or(u32::MAX));
            notes.push(msg!("target-driver-assumed", driver = branch));
            driver = Some(branch.into());
        }

        let glibc = match (platform.os(), description.glibc) {
            (Os::Linux, None) if same_platform => machine.system.glibc,
            (Os::Linux, None) => {
                notes.push(msg!("target-glibc-assumed", glibc = ASSUMED_GLIBC));
                Some(ASSUMED_GLIBC)
            }
            (Os::Linux, given) => given,
            _ => None,
        };
        let described =
            !own_driver || description.glibc.is_some_and(|given| Some(given) != machine.system.glibc);
        let macos = if same_platform { machine.system.macos() } else { None };
        Ok((Self { platform, glibc, macos, cards, driver, cuda, described }, notes))
    }

    pub fn driver_support(&self, cuda: MajorMinor, catalog: &Catalog) -> DriverSupport {
        catalog.driver_support(cuda, self.driver.as_ref(), self.cuda, self.platform.os())
    }

    /// `2 x GeForce GTX 1080 Ti (6.1), Tesla V100 (7.0)`.
    pub fn cards_summary(&self) -> String {
        let mut groups: Vec<(&Card, usize)> = Vec::new();
        for card in &self.cards {
            match groups.iter_mut().find(|(other, _)| *other == card) {
                Some((_, count)) => *count += 1,
                None => groups.push((card, 1)),
            }
        }
        text::list(groups.into_iter().map(|(card, count)| {
            let times = if count > 1 { format!("{count} x ") } else { String::new() };
            match &card.name {
                Some(name) => format!("{times}{name} ({})", card.capability),
                None => format!("{times}{}", card.capability),
            }
        }))
    }
}
