//! The cards, their state and their users.

use torchup_core::machine::{Gpu, GpuProcess, Nvidia};
use torchup_core::msg;
use torchup_core::text::{self, MIB, printable};
use torchup_ops::gpus::{GpuJson, Listing, Report};

use super::{BAD, Console, sharing, styled, table};

const COMMAND_WIDTH: usize = 60;

fn cell(value: Option<impl ToString>, unit: &str) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string() + unit)
}

fn show_system(console: &Console, report: &Report) {
    let system = &report.system;
    let mut facts = vec![
        system.os_name.clone(),
        msg!("gpus-cores", name = system.processor, count = system.cores).to_string(),
    ];
    facts.extend(system.glibc.map(|glibc| format!("glibc {glibc}")));
    facts.extend(system.wsl.then(|| "WSL".to_owned()));
    facts.extend(system.container.then(|| msg!("gpus-container").to_string()));
    console.row(msg!("label-system"), text::list(facts));
    if report.source.is_some() {
        let (driver, cuda) = (cell(report.driver_version.as_ref(), ""), cell(report.cuda_version, ""));
        console.row(msg!("label-driver"), msg!("gpus-driver", driver = driver, cuda = cuda));
    }
}

fn show_gpus(console: &Console, gpus: &[Gpu]) {
    let mut rows = Vec::new();
    for gpu in gpus {
        let (shown, name) = (GpuJson::from(gpu), printable(gpu.display_name()));
        rows.push(vec![
            gpu.index.to_string(),
            if gpu.is_lost() { styled(BAD, msg!("gpus-lost")) } else { name },
            cell(shown.compute_capability, ""),
            format!("{} / {}", cell(shown.memory_used, ""), cell(shown.memory_total, " MiB")),
            cell(shown.load, "%"),
            cell(shown.temperature, "°C"),
            format!("{} / {}", cell(shown.power, ""), cell(shown.power_limit, " W")),
            cell(
                shown
                    .uuid
                    .map(|uuid| if console.is_verbose() { uuid } else { uuid.chars().take(12).collect() }),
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
    console.out("");
    console.table(
        &["GPU".to_owned()].into_iter().chain(titles).chain(["UUID".to_owned()]).collect::<Vec<_>>(),
        &rows,
    );
}

fn show_processes(console: &Console, gpus: &[Gpu]) {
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
        console.out("");
        console.table(&[&["GPU".to_owned(), "PID".to_owned()][..], &titles].concat(), &rows);
    }
}

pub fn show(console: &Console, Listing { report, gpus, .. }: &Listing) {
    show_system(console, report);
    match report.nvidia {
        Nvidia::Working => {
            show_gpus(console, gpus);
            show_processes(console, gpus);
            sharing::show(console, &report.sharing);
        }
        Nvidia::DriverFailed => {}
        Nvidia::NoHardware => {
            console.row("GPU", msg!("no-nvidia-gpu"));
            report.system.describe_other_gpus().iter().for_each(|line| console.subrow(line));
        }
    }
}
