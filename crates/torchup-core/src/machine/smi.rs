//! The CSV of `nvidia-smi --query-gpu` and `--query-compute-apps`.

use std::collections::HashMap;

use super::reading::UNKNOWN_ERROR;
use super::{ComputeMode, Gpu, GpuProcess, Memory, Reading};
use crate::text::MIB;
use crate::version::DriverVersion;

/// `compute_cap` is last because drivers before 510 reject it, and are asked again without it.
pub const GPU_FIELDS: [&str; 11] = [
    "index",
    "uuid",
    "name",
    "pci.bus_id",
    "driver_version",
    "memory.total",
    "memory.used",
    "memory.free",
    "utilization.gpu",
    "compute_mode",
    "compute_cap",
];
pub const PROCESS_FIELDS: [&str; 3] = ["gpu_uuid", "pid", "used_memory"];

fn reading<T: std::str::FromStr>(cell: Option<&&str>) -> Reading<T> {
    let Some(cell) = cell else { return Reading::Unsupported };
    match cell.trim_matches(['[', ']']) {
        "N/A" | "Not Supported" => Reading::Unsupported,
        "Insufficient Permissions" => Reading::Denied,
        _ if cell.starts_with('[') => Reading::Failed(UNKNOWN_ERROR),
        text => text.parse().map_or(Reading::Failed(UNKNOWN_ERROR), Reading::Value),
    }
}

fn rows<'a>(csv: &'a str, fields: &'a [&'a str]) -> impl Iterator<Item = HashMap<&'a str, &'a str>> {
    let cells = csv.lines().map(|line| line.split(',').map(str::trim).collect::<Vec<_>>());
    cells.filter(|row| row.len() == fields.len()).map(|row| fields.iter().copied().zip(row).collect())
}

pub fn parse_gpus(csv: &str, fields: &[&str]) -> (Option<DriverVersion>, Vec<Gpu>) {
    let mut driver = None;
    let mut gpus = Vec::new();
    for row in rows(csv, fields) {
        let Reading::Value(index) = reading(row.get("index")) else { continue };
        driver = driver.or_else(|| row.get("driver_version")?.parse().ok());
        let bytes = |field| reading::<u64>(row.get(field)).map(|mib| mib.saturating_mul(MIB));
        let memory = bytes("memory.total").and_then(|total| {
            bytes("memory.used")
                .and_then(|used| bytes("memory.free").map(|free| Memory { total, used, free }))
        });
        let compute_mode = reading::<String>(row.get("compute_mode")).map(|mode| match mode.as_str() {
            "Default" => ComputeMode::Shared,
            "Prohibited" => ComputeMode::Prohibited,
            _ => ComputeMode::Exclusive,
        });
        gpus.push(Gpu {
            index,
            uuid: reading(row.get("uuid")),
            name: reading(row.get("name")),
            capability: reading(row.get("compute_cap")),
            bus_id: reading(row.get("pci.bus_id")),
            memory,
            load: reading(row.get("utilization.gpu")),
            compute_mode,
            ..Gpu::default()
        });
    }
    (driver, gpus)
}

/// A row that cannot be read may be this card's, so it never leaves the list empty.
pub fn parse_processes(csv: &str, uuid: &str) -> Reading<Vec<GpuProcess>> {
    // Warnings are printed among the rows.
    let is_cut_short =
        |line: &str| line.starts_with("GPU-") && line.split(',').count() != PROCESS_FIELDS.len();
    let mut if_none =
        if csv.lines().any(is_cut_short) { Reading::Failed(UNKNOWN_ERROR) } else { Reading::Value(()) };
    let mut processes = Vec::new();
    for row in rows(csv, &PROCESS_FIELDS).filter(|row| row["gpu_uuid"] == uuid) {
        let memory = reading::<u64>(row.get("used_memory")).get().map(|mib| mib.saturating_mul(MIB));
        match reading(row.get("pid")) {
            Reading::Value(pid) => processes.push(GpuProcess { pid, memory, ..GpuProcess::default() }),
            unknown => if_none = if_none.and_then(|()| unknown.map(drop)),
        }
    }
    if processes.is_empty() { if_none.map(|()| processes) } else { Reading::Value(processes) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cell_is_known_or_not_on_its_own() {
        let csv = "0, GPU-a, Tesla V100, 00000000:1B:00.0, 470.82.01, 16160, 3, 16157, [N/A], Exclusive_Process\r\n\
                   Unable to determine the device handle for GPU 1\n";
        let (driver, gpus) = parse_gpus(csv, &GPU_FIELDS[..10]);
        assert_eq!(driver.unwrap().branch(), 470);
        assert_eq!(gpus.len(), 1);
        assert_eq!(gpus[0].memory.get().unwrap().used, 3 * MIB);
        assert_eq!((gpus[0].load, gpus[0].capability), (Reading::Unsupported, Reading::Unsupported));
        assert_eq!(gpus[0].compute_mode, Reading::Value(ComputeMode::Exclusive));
    }

    #[test]
    fn a_row_that_cannot_be_read_is_not_an_idle_card() {
        for (csv, expected) in [
            ("", Reading::Value(0)),
            ("WARNING: infoROM is corrupted\nGPU-b, 7, 100\n", Reading::Value(0)),
            ("GPU-a, 7, [N/A]\nGPU-a, [N/A], 100\n", Reading::Value(1)),
            ("GPU-a, [Insufficient Permissions], 100\n", Reading::Denied),
            ("GPU-b, 7, 100\nGPU-a, 8", Reading::Failed(UNKNOWN_ERROR)),
        ] {
            assert_eq!(parse_processes(csv, "GPU-a").map(|processes| processes.len()), expected, "{csv}");
        }
    }
}
