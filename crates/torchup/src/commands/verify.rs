//! `torchup verify`: prove that an env computes correctly on the GPU.

use std::path::{Path, PathBuf};

use torchup_core::machine::Nvidia;
use torchup_core::msg;
use torchup_core::problem::{Exit, Problem, Result};
use torchup_core::proof::Status;
use torchup_core::version::Variant;
use torchup_host::driver::{Detail, Observation};
use torchup_host::env::lock::EnvLock;
use torchup_host::env::record::Record;
use torchup_host::env::{self, transaction};
use torchup_host::storage::Storage;

use crate::flow::examine::Ending;
use crate::flow::other_gpus;
use crate::flow::prove::{self, Ground, NotRun, Scope, Verification};
use crate::options::Global;
use crate::ui;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[arg(value_name = "DIR")]
    dir: Option<PathBuf>,
    #[arg(long, value_name = "PATH|NAME")]
    env: Option<PathBuf>,
    #[arg(long, value_name = "INDEX|UUID", value_delimiter = ',')]
    device: Vec<String>,
    #[arg(long)]
    all_gpus: bool,
    #[arg(long)]
    compile: bool,
    #[arg(long)]
    require_gpu: bool,
}

pub type Report = Verification;

/// Keeps an env's record true. An env with no record, or one that cannot be written, is left alone.
fn update_record(root: &Path, verification: &Verification) -> Result<()> {
    let Some(_lock) = EnvLock::try_acquire(root)? else { return Ok(()) };
    let Some(record) = Record::read(root)?.filter(|_| !transaction::is_pending(root)) else { return Ok(()) };
    match verification.status {
        Status::Passed => Record { proof: verification.proof.clone(), ..record }.write(root),
        Status::Failed => Record { proof: None, packages: String::new(), ..record }.write(root),
        Status::NotRun => Ok(()),
    }
}

pub fn run(args: &Args, global: &Global) -> Exit {
    let storage = global.storage().unwrap_or_default();
    verify(args, &storage).unwrap_or_else(|problem| Ending::early(problem, args.dir.as_deref(), &storage))
}

fn verify(args: &Args, storage: &Storage) -> Result<Exit> {
    let observation = Observation::start(Detail::Usage);
    let project = args.dir.as_deref().unwrap_or(Path::new("."));
    let env = env::for_reading(args.env.as_deref(), project)?;
    let record = crate::flow::install::record_or_warning(&env.root);
    if transaction::is_pending(&env.root) {
        ui::warn(msg!("env-change-pending", path = env.root.display()));
    }
    let variant = other_gpus::installed_variant(&env);
    let machine = observation.finish();
    let ground = match machine.nvidia() {
        _ if record.as_ref().is_some_and(|record| record.cpu_on_purpose) && variant == Some(Variant::Cpu) => {
            Ground::Cpu(NotRun::CpuBuild)
        }
        _ if let Some(device) = machine.system.other_device(variant.as_ref()) => Ground::Other(device),
        Nvidia::Working => Ground::Cards,
        Nvidia::NoHardware => Ground::Cpu(NotRun::NoGpu),
        Nvidia::DriverFailed => return Err(machine.driver_problem()),
    };
    let scope = Scope { devices: args.device.clone(), all_gpus: args.all_gpus, compile: args.compile };
    let verification: Report = prove::verify(&env, &machine, ground, &scope)?;
    if verification.not_run == Some(NotRun::NoGpu) {
        machine.system.describe_other_gpus().iter().for_each(ui::subrow);
    }
    if record.is_some() {
        let _ = update_record(&env.root, &verification);
    }
    let busy = || {
        (verification.not_run == Some(NotRun::CardsBusy))
            .then(|| Problem::nothing_fits(msg!("verify-unproven-busy")))
    };
    let problem = busy()
        .filter(|_| verification.status != Status::Failed)
        .or_else(|| verification.problem(args.require_gpu));
    Ok(Ending::new(problem, Some(&env), project, &args.device, storage).finish(&verification))
}
