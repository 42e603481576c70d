//! `gpus`: the cards, their state and their users.

mod details;
mod sharing;
pub mod watch;

use schemars::JsonSchema;
use serde::Serialize;
use torchup_core::catalog::Catalog;
use torchup_core::machine::{Capability, Gpu, GpuProcess, Interface, Machine, Nvidia, ProcessKind, System};
use torchup_core::msg;
use torchup_core::problem::{Problem, Result};
use torchup_core::target::named_gpus;
use torchup_core::text::MIB;
use torchup_core::version::{DriverVersion, MajorMinor};
use torchup_host::driver::{self, Detail};
use torchup_host::{clock, system};

pub use details::Detailed;
pub use sharing::{LeaseJson, Sharing};

use crate::Context;

/// gpustat's keys and units (MiB, percent, watts), and a few more. Unknown is null.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Report {
    pub hostname: String,
    pub driver_version: Option<DriverVersion>,
    pub cuda_version: Option<MajorMinor>,
    pub query_time: String,
    pub nvidia: Nvidia,
    pub source: Option<Interface>,
    pub system: System,
    pub gpus: Vec<GpuJson>,
    #[serde(flatten)]
    pub sharing: Sharing,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct GpuJson {
    pub index: u32,
    pub uuid: Option<String>,
    pub name: Option<String>,
    pub compute_capability: Option<Capability>,
    #[serde(rename = "temperature.gpu")]
    pub temperature: Option<u32>,
    #[serde(rename = "fan.speed")]
    pub fan: Option<u32>,
    #[serde(rename = "utilization.gpu")]
    pub load: Option<u32>,
    #[serde(rename = "utilization.enc")]
    pub encoder_load: Option<u32>,
    #[serde(rename = "utilization.dec")]
    pub decoder_load: Option<u32>,
    #[serde(rename = "power.draw")]
    pub power: Option<u32>,
    #[serde(rename = "enforced.power.limit")]
    pub power_limit: Option<u32>,
    #[serde(rename = "memory.used")]
    pub memory_used: Option<u64>,
    #[serde(rename = "memory.total")]
    pub memory_total: Option<u64>,
    pub processes: Option<Vec<ProcessJson>>,
    /// The UUIDs of its MIG slices; null when MIG is off.
    pub mig: Option<Vec<String>>,
    /// With `--details`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub details: Option<Detailed>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct ProcessJson {
    pub pid: u32,
    pub username: Option<String>,
    pub command: Option<String>,
    pub full_command: Vec<String>,
    pub gpu_memory_usage: Option<u64>,
    pub kind: ProcessKind,
}

impl From<&GpuProcess> for ProcessJson {
    fn from(process: &GpuProcess) -> Self {
        Self {
            pid: process.pid,
            username: process.user.clone(),
            command: process
                .command
                .first()
                .and_then(|program| program.rsplit(['/', '\\']).next())
                .map(str::to_owned),
            full_command: process.command.clone(),
            gpu_memory_usage: process.memory.map(|bytes| bytes / MIB),
            kind: process.kind,
        }
    }
}

impl From<&Gpu> for GpuJson {
    fn from(gpu: &Gpu) -> Self {
        let sensors = &gpu.sensors;
        Self {
            index: gpu.index,
            uuid: gpu.uuid.value().cloned(),
            name: gpu.name.value().cloned(),
            compute_capability: gpu.capability.get(),
            temperature: sensors.celsius.get(),
            fan: sensors.fan_percent.get(),
            load: gpu.load.get(),
            encoder_load: sensors.encoder_load.get(),
            decoder_load: sensors.decoder_load.get(),
            power: sensors.milliwatts.get().map(|milliwatts| milliwatts / 1000),
            power_limit: sensors.milliwatt_limit.get().map(|milliwatts| milliwatts / 1000),
            memory_used: gpu.memory.get().map(|memory| memory.used / MIB),
            memory_total: gpu.memory.get().map(|memory| memory.total / MIB),
            processes: gpu
                .processes
                .value()
                .map(|processes| processes.iter().map(ProcessJson::from).collect()),
            mig: gpu.mig.as_ref().map(|slices| slices.iter().map(|slice| slice.uuid.clone()).collect()),
            details: None,
        }
    }
}

/// nvidia-smi's query does not give it.
fn cuda_ceiling(machine: &Machine) -> Option<MajorMinor> {
    let by_version =
        || Catalog::embedded().cuda_ceiling(machine.driver.version.as_ref()?, machine.system.platform?.os());
    machine.driver.cuda.or_else(by_version)
}

pub struct Listing {
    pub report: Report,
    /// The cards of the report, as they were observed.
    pub gpus: Vec<Gpu>,
    pub problem: Option<Problem>,
    all_gpus: Vec<Gpu>,
}

impl Listing {
    /// A step of its own, since starting CUDA takes far longer than the listing.
    pub fn add_details(&mut self, context: &Context) {
        let details = details::observe(context, &self.all_gpus, &self.gpus);
        for (gpu, details) in self.report.gpus.iter_mut().zip(details) {
            gpu.details = Some(details);
        }
    }
}

/// `devices` is empty for all cards. `detail` says which sensors are read.
pub fn list(devices: &[String], detail: Detail, require_gpu: bool) -> Result<Listing> {
    let machine = driver::observe(detail);
    let nvidia = machine.nvidia();
    let gpus = if nvidia == Nvidia::Working { named_gpus(&machine.gpus, devices)? } else { Vec::new() };
    let report = Report {
        hostname: system::hostname(),
        driver_version: machine.driver.version.clone(),
        cuda_version: cuda_ceiling(&machine),
        query_time: clock::now(),
        nvidia,
        sharing: Sharing::observe(&gpus),
        source: machine.driver.answered,
        system: machine.system.clone(),
        gpus: gpus.iter().map(|gpu| GpuJson::from(*gpu)).collect(),
    };
    let problem = match nvidia {
        Nvidia::Working => None,
        Nvidia::DriverFailed => Some(machine.driver_problem()),
        Nvidia::NoHardware => require_gpu.then(|| Problem::failed(msg!("gpu-required"))),
    };
    let gpus = gpus.into_iter().cloned().collect();
    Ok(Listing { report, gpus, problem, all_gpus: machine.gpus })
}
