//! nvidia-smi, for when NVML cannot be loaded here.

use std::path::Path;
use std::process::Command;

use torchup_core::machine::{DriverFailure, Reading, smi};

use super::Listing;
use super::child::unanswered;
use crate::places;
use crate::process::{self, End};

const INVALID_ARGUMENT: i32 = 2;
const NOT_SUPPORTED: i32 = 3;

fn query(program: &Path, what: &str, fields: &[&str]) -> Result<String, DriverFailure> {
    let option = format!("--query-{what}");
    let mut command = Command::new(program);
    command.args([&format!("{option}={}", fields.join(",")), "--format=csv,noheader,nounits"]);
    let output = process::run(&mut command, super::time_limit())
        .map_err(|problem| DriverFailure::Crashed(problem.to_string()))?;
    match output.end {
        End::Exited(0) => Ok(output.stdout),
        End::Exited(code) => {
            let text =
                output.stdout.lines().chain(output.stderr.lines()).next().unwrap_or_default().to_owned();
            Err(DriverFailure::Call { function: option, code, text })
        }
        end => Err(unanswered(end)),
    }
}

pub(super) fn list() -> Result<Listing, DriverFailure> {
    let program = places::on_path("nvidia-smi").ok_or(DriverFailure::Absent)?;
    let ask =
        |fields: &[&str]| query(&program, "gpu", fields).map(|csv| (smi::parse_gpus(&csv, fields), csv));
    let ((version, mut gpus), csv) = match ask(&smi::GPU_FIELDS) {
        Err(DriverFailure::Call { code: INVALID_ARGUMENT, .. }) => {
            ask(&smi::GPU_FIELDS[..smi::GPU_FIELDS.len() - 1])
        }
        answer => answer,
    }?;
    if gpus.is_empty() {
        return Err(match csv.lines().next() {
            Some(words) => DriverFailure::Unusable(words.to_owned()),
            None => unanswered(End::Unreadable),
        });
    }
    let processes = query(&program, "compute-apps", &smi::PROCESS_FIELDS);
    for gpu in &mut gpus {
        gpu.processes = match &processes {
            Ok(csv) => gpu.uuid.clone().and_then(|uuid| smi::parse_processes(csv, &uuid)),
            Err(DriverFailure::Call { code: INVALID_ARGUMENT | NOT_SUPPORTED, .. }) => Reading::Unsupported,
            Err(failure) => failure.reading(),
        };
    }
    Ok(Listing { version, cuda: None, gpus, cut_short: None })
}
