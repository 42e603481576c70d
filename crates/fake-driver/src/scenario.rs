//! What the fake driver pretends.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

pub const SCENARIO_VARIABLE: &str = "FAKE_DRIVER_SCENARIO";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Scenario {
    pub driver: String,
    /// 12020 is CUDA 12.2.
    pub cuda: u32,
    pub cards: Vec<Card>,
    /// By function name.
    pub faults: BTreeMap<String, Fault>,
    /// The 32-byte process record of some 535 drivers.
    pub wide_process_records: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Card {
    pub name: String,
    pub uuid: String,
    /// 86 is 8.6.
    pub capability: u32,
    pub total_mib: u64,
    pub used_mib: u64,
    pub load: u32,
    /// A file that the first reading of the load removes. Without it the load is gone.
    pub load_lasts_while: Option<std::path::PathBuf>,
    pub compute_mode: u32,
    pub processes: Vec<Process>,
    /// A folder in which real processes announce themselves: see `tenants.rs`.
    pub tenants: Option<std::path::PathBuf>,
    /// Added to their pids, which are then the host's as a container sees them.
    pub pid_offset: u32,
    /// The slices, when MIG is on.
    pub mig: Option<Vec<Card>>,
    pub hardware: crate::Hardware,
    /// By function name, for this card alone.
    pub faults: BTreeMap<String, Fault>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    pub pid: u32,
    /// `None` is WDDM's "not available".
    pub mib: Option<u64>,
    pub graphics: bool,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fault {
    Code(i32),
    Hang,
    Crash,
}

impl Fault {
    pub(crate) fn happen(self) -> i32 {
        match self {
            Self::Code(code) => code,
            Self::Crash => std::process::abort(),
            Self::Hang => loop {
                std::thread::park();
            },
        }
    }
}

impl Scenario {
    /// Idle RTX 3090s on driver 535.
    pub fn idle(count: u32) -> Self {
        let card = |index| Card {
            name: "NVIDIA GeForce RTX 3090".to_owned(),
            uuid: format!("GPU-{index:08x}-1111-2222-3333-444444444444"),
            capability: 86,
            total_mib: 24576,
            used_mib: 4,
            ..Card::default()
        };
        Self {
            driver: "535.104.05".to_owned(),
            cuda: 12020,
            cards: (0..count).map(card).collect(),
            ..Self::default()
        }
    }

    pub fn with_fault(mut self, function: &str, fault: Fault) -> Self {
        self.faults.insert(function.to_owned(), fault);
        self
    }

    /// Read again whenever the file changes, so that a test can change the cards under a running program.
    pub(crate) fn current() -> Arc<Self> {
        static LAST: Mutex<Option<(Vec<u8>, Arc<Scenario>)>> = Mutex::new(None);
        let bytes =
            std::env::var_os(SCENARIO_VARIABLE).and_then(|path| std::fs::read(path).ok()).unwrap_or_default();
        let mut last = LAST.lock().unwrap();
        last.take_if(|(known, _)| *known != bytes);
        let parse = || (bytes.clone(), Arc::new(serde_json::from_slice(&bytes).unwrap_or_default()));
        last.get_or_insert_with(parse).1.clone()
    }

    /// Runs one of the driver's functions, unless the scenario has a fault for it.
    pub(crate) fn call(function: &str, work: impl FnOnce(&Self) -> i32) -> i32 {
        let scenario = Self::current();
        scenario.faults.get(function).map_or_else(|| work(&scenario), |fault| fault.happen())
    }
}
