//! `torchup gpus`: the cards, their state and their users.

use schemars::JsonSchema;
use serde::Serialize;
use torchup_core::catalog::Catalog;
use torchup_core::machine::{Capability, Gpu, GpuProcess, Interface, Machine, Nvidia, ProcessKind, System};
use torchup_core::msg;
use torchup_core::problem::{Exit, Problem, Result};
use torchup_core::target::named_gpus;
use torchup_core::text::{self, MIB, printable};
use torchup_core::version::{DriverVersion, MajorMinor};
use torchup_host::driver::{self, Detail};
use torchup_host::{clock, system};

use super::gpu_details::{self, Detailed};
use crate::args::options::Global;
use crate::render::{self, table};
use crate::sharing::Sharing;

const COMMAND_WIDTH: usize = 60;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[arg(long, value_name = "INDEX|UUID", value_delimiter = ',')]
    device: Vec<String>,
    #[arg(long)]
    require_gpu: bool,
    #[arg(long)]
    details: bool,
    #[arg(long, short, conflicts_with = "details")]
    watch: bool,
    #[arg(long, value_name = "TIME", value_parser = crate::cards::duration, default_value = "1s", requires = "watch")]
    interval: std::time::Duration,
}

/// gpustat's keys and units (MiB, percent, watts), and a few more. Unknown is null.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Report {
    hostname: String,
    driver_version: Option<DriverVersion>,
    cuda_version: Option<MajorMinor>,
    query_time: String,
    nvidia: Nvidia,
    source: Option<Interface>,
    system: System,
    gpus: Vec<GpuJson>,
    #[serde(flatten)]
    sharing: Sharing,
}

#[derive(Debug, Serialize, JsonSchema)]
struct GpuJson {
    index: u32,
    uuid: Option<String>,
    name: Option<String>,
    compute_capability: Option<Capability>,
    #[serde(rename = "temperature.gpu")]
    temperature: Option<u32>,
    #[serde(rename = "fan.speed")]
    fan: Option<u32>,
    #[serde(rename = "utilization.gpu")]
    load: Option<u32>,
    #[serde(rename = "utilization.enc")]
    encoder_load: Option<u32>,
    #[serde(rename = "utilization.dec")]
    decoder_load: Option<u32>,
    #[serde(rename = "power.draw")]
    power: Option<u32>,
    #[serde(rename = "enforced.power.limit")]
    power_limit: Option<u32>,
    #[serde(rename = "memory.used")]
    memory_used: Option<u64>,
    #[serde(rename = "memory.total")]
    memory_total: Option<u64>,
    processes: Option<Vec<ProcessJson>>,
    /// The UUIDs of its MIG slices; null when MIG is off.
    mig: Option<Vec<String>>,
    /// With `--details`.
    #[serde(skip_serializing_if = "Option::is_none")]
    details: Option<Detailed>,
}

#[derive(Debug, Serialize, JsonSchema)]
struct ProcessJson {
    pid: u32,
    username: Option<String>,
    command: Option<String>,
    full_command: Vec<String>,
    gpu_memory_usage: Option<u64>,
    kind: ProcessKind,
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

fn cell(value: Option<impl ToString>, unit: &str) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string() + unit)
}

fn show_system(report: &Report) {
    let system = &report.system;
    let mut facts = vec![
        system.os_name.clone(),
        msg!("gpus-cores", name = system.processor, count = system.cores).to_string(),
    ];
    facts.extend(system.glibc.map(|glibc| format!("glibc {glibc}")));
    facts.extend(system.wsl.then(|| "WSL".to_owned()));
    facts.extend(system.container.then(|| msg!("gpus-container").to_string()));
    render::row(msg!("label-system"), text::list(facts));
    if report.source.is_some() {
        let (driver, cuda) = (cell(report.driver_version.as_ref(), ""), cell(report.cuda_version, ""));
        render::row(msg!("label-driver"), msg!("gpus-driver", driver = driver, cuda = cuda));
    }
}

fn show_gpus(gpus: &[&Gpu]) {
    let mut rows = Vec::new();
    for gpu in gpus {
        let (shown, name) = (GpuJson::from(*gpu), printable(gpu.display_name()));
        rows.push(vec![
            gpu.index.to_string(),
            if gpu.is_lost() { render::styled(render::BAD, msg!("gpus-lost")) } else { name },
            cell(shown.compute_capability, ""),
            format!("{} / {}", cell(shown.memory_used, ""), cell(shown.memory_total, " MiB")),
            cell(shown.load, "%"),
            cell(shown.temperature, "°C"),
            format!("{} / {}", cell(shown.power, ""), cell(shown.power_limit, " W")),
            cell(
                shown
                    .uuid
                    .map(|uuid| if render::is_verbose() { uuid } else { uuid.chars().take(12).collect() }),
                "",
            ),
        ]);
        for slice in gpu.mig.iter().flatten() {
            let memory =
                slice.memory.get().map(|memory| format!("{} / {}", memory.used / MIB, memory.total / MIB));
            let mut row = vec![String::new(); 8];
            (row[1], row[3], row[7]) =
                (format!("  {}", cell(slice.name.value(), "")), cell(memory, " MiB"), slice.uuid.clone());
            rows.push(row);
        }
    }
    let titles = [msg!("column-name"), msg!("column-capability"), msg!("column-memory"), msg!("column-load")];
    let titles = titles
        .into_iter()
        .chain([msg!("column-temperature"), msg!("column-power")])
        .map(|title| title.to_string());
    render::out("");
    table::print(
        &["GPU".to_owned()].into_iter().chain(titles).chain(["UUID".to_owned()]).collect::<Vec<_>>(),
        &rows,
    );
}

fn show_processes(gpus: &[&Gpu]) {
    let row = |gpu: &Gpu, process: &GpuProcess| {
        vec![
            gpu.index.to_string(),
            process.pid.to_string(),
            cell(process.user.as_deref().map(printable), ""),
            cell(process.memory.map(|bytes| bytes / MIB), " MiB"),
            table::shorten(&printable(&process.command.join(" ")), COMMAND_WIDTH),
        ]
    };
    let rows: Vec<_> = gpus.iter().flat_map(|gpu| gpu.all_processes().map(|p| row(gpu, p))).collect();
    if !rows.is_empty() {
        let titles = [msg!("column-user"), msg!("column-memory"), msg!("column-command")]
            .map(|title| title.to_string());
        render::out("");
        table::print(&[&["GPU".to_owned(), "PID".to_owned()][..], &titles].concat(), &rows);
    }
}

/// nvidia-smi's query does not give it.
fn cuda_ceiling(machine: &Machine) -> Option<MajorMinor> {
    let by_version =
        || Catalog::embedded().cuda_ceiling(machine.driver.version.as_ref()?, machine.system.platform?.os());
    machine.driver.cuda.or_else(by_version)
}

pub fn run(args: &Args, global: &Global) -> Result<Exit> {
    if args.watch {
        return crate::watch::run(&args.device, args.interval, global);
    }
    let machine = driver::observe(if global.json { Detail::Sensors } else { Detail::Heat });
    let nvidia = machine.nvidia();
    let gpus = if nvidia == Nvidia::Working { named_gpus(&machine.gpus, &args.device)? } else { Vec::new() };
    let mut report = Report {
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
    show_system(&report);
    let problem = match nvidia {
        Nvidia::Working => {
            show_gpus(&gpus);
            show_processes(&gpus);
            report.sharing.show();
            if args.details {
                let cards = gpu_details::observe(&machine.gpus, &gpus);
                gpu_details::show(&gpus, &cards);
                report.gpus.iter_mut().zip(cards).for_each(|(gpu, card)| gpu.details = Some(card));
            }
            None
        }
        Nvidia::DriverFailed => Some(machine.driver_problem()),
        Nvidia::NoHardware => {
            render::row("GPU", msg!("no-nvidia-gpu"));
            machine.system.describe_other_gpus().iter().for_each(render::subrow);
            args.require_gpu.then(|| Problem::failed(msg!("gpu-required")))
        }
    };
    Ok(render::finish(&report, problem.as_ref()))
}
