//! `torchup doctor`: name the root cause of a broken machine or env.

mod all;
pub mod cluster;

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Serialize;
use torchup_core::check::snapshot::{FORMAT, Snapshot};
use torchup_core::check::{self, Diagnosis};
use torchup_core::cluster::SrunOptions;
use torchup_core::machine::{Gpu, Nvidia};
use torchup_core::problem::{Exit, Problem, Result};
use torchup_core::text::{MIB, printable};
use torchup_core::{msg, text};
use torchup_host::survey::Examination;
use torchup_host::{places, store};

use crate::args::options::{Global, SourceArgs};
use crate::render;
use torchup_ops::prove::Verification;
use torchup_ops::{examine, fix};

const LARGEST_REPORT: u64 = 64 * MIB;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[arg(value_name = "DIR")]
    dir: Option<PathBuf>,
    #[arg(long, value_name = "PATH|NAME")]
    env: Option<PathBuf>,
    #[arg(long, value_name = "INDEX|UUID", value_delimiter = ',')]
    device: Vec<String>,
    #[arg(long)]
    deep: bool,
    #[arg(long)]
    fix: bool,
    #[arg(long, conflicts_with_all = ["env", "deep", "fix"])]
    all: bool,
    #[arg(long, value_name = "FILE", conflicts_with_all = ["dir", "env", "device", "deep", "fix", "all"])]
    from: Option<PathBuf>,
    #[arg(long)]
    require_gpu: bool,
    #[arg(long, value_name = "SRUN OPTIONS", value_parser = crate::args::options::parsed::<SrunOptions>, allow_hyphen_values = true)]
    #[arg(conflicts_with_all = ["device", "fix", "all", "from"])]
    slurm: Option<SrunOptions>,
    #[command(flatten)]
    sources: SourceArgs,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Report {
    /// With `--all`, the machine's alone, but for the root cause and the verdict.
    #[serde(flatten)]
    diagnosis: Diagnosis,
    env: Option<PathBuf>,
    /// With `--deep` or `--fix`.
    verify: Option<Verification>,
    /// With `--all`.
    envs: Option<Vec<all::Row>>,
    fix: Option<fix::Fix>,
}

impl Report {
    fn new(snapshot: &Snapshot) -> Self {
        let env = snapshot.subject.as_ref().map(|subject| subject.env().root.clone());
        Self { diagnosis: check::diagnose(snapshot), env, verify: None, envs: None, fix: None }
    }

    fn finish(&self) -> Exit {
        render::diagnosis::show(&self.diagnosis);
        render::finish(self, self.diagnosis.problem().as_ref())
    }
}

impl Args {
    fn project(&self) -> &Path {
        self.dir.as_deref().unwrap_or(Path::new("."))
    }

    fn snapshot(&self, global: &Global) -> Result<Snapshot> {
        let examination = Examination::start(global.storage().unwrap_or_default());
        let env = if self.all {
            None
        } else {
            examine::env_to_examine(&global.context(), self.env.as_deref(), self.project())?
        };
        let snapshot =
            examine::snapshot(&global.context(), examination, env.as_ref(), self.project(), &self.device)?;
        Ok(Snapshot { require_gpu: self.require_gpu, ..snapshot })
    }
}

/// The snapshot within the JSON of `torchup report`.
fn read_snapshot(path: &Path) -> Result<Snapshot> {
    let unfit = |reason: &dyn std::fmt::Display| {
        Problem::bad_input(msg!("doctor-from-unfit", path = path.display(), reason = reason))
            .hint(msg!("doctor-from-hint"))
    };
    // One that was copied from a bug report may still be in its code block.
    let text = store::read_text(path, LARGEST_REPORT)?;
    let json = text.trim().trim_matches('`').trim_start_matches("json");
    let report: serde_json::Value = serde_json::from_str(json).map_err(|error| unfit(&error))?;
    let snapshot = report.get("snapshot").ok_or_else(|| unfit(&msg!("doctor-from-no-snapshot")))?;
    if let Some(found) = snapshot["format"].as_u64().filter(|&found| found > u64::from(FORMAT)) {
        return Err(store::newer_format(path, found, FORMAT));
    }
    serde::Deserialize::deserialize(snapshot).map_err(|error| unfit(&error))
}

fn show_inputs(snapshot: &Snapshot) {
    let machine = &snapshot.machine;
    let cards = machine.gpus.chunk_by(|one, next| one.name == next.name).map(|alike: &[Gpu]| match alike {
        [only] => only.display_name().to_owned(),
        _ => format!("{} x {}", alike.len(), alike[0].display_name()),
    });
    let cards =
        [text::list(cards), machine.system.other_gpu_names()].into_iter().find(|cards| !cards.is_empty());
    let cards = cards.filter(|_| machine.nvidia() != Nvidia::DriverFailed).unwrap_or_else(|| "-".to_owned());
    let driver = machine.driver.version.as_ref().or(machine.system.kernel_module.as_ref());
    let row = driver.map_or_else(
        || cards.clone(),
        |driver| msg!("machine-row", cards = cards, driver = driver).to_string(),
    );
    render::row("GPU", printable(&row));
    if let Some(subject) = &snapshot.subject {
        let mut parts = vec![places::for_display(&subject.env().root).display().to_string()];
        parts.extend(subject.env().python.map(|python| format!("Python {python}")));
        parts.extend(subject.build().map(|build| format!("torch {build}")));
        render::row(msg!("doctor-label-env"), printable(&text::list(parts)));
    }
}

pub fn run(args: &Args, global: &Global) -> Result<Exit> {
    if let Some(options) = &args.slurm {
        return cluster::run(args, options, global);
    }
    let mut snapshot = args.from.as_deref().map_or_else(|| args.snapshot(global), read_snapshot)?;
    snapshot.require_gpu |= args.require_gpu;
    show_inputs(&snapshot);
    if args.all {
        return Ok(all::run(&snapshot, args.project()));
    }
    if args.fix {
        let env = snapshot.subject.as_ref().map(|subject| subject.env().root.clone());
        let outcome = fix::fix(&global.context(), &args.sources.options(), snapshot, args.deep)?;
        let (fix::Report { diagnosis, verify, fix }, problem) = outcome;
        return Ok(render::finish(
            &Report { diagnosis, env, verify, envs: None, fix: Some(fix) },
            problem.as_ref(),
        ));
    }
    let verify = if args.deep {
        examine::try_torch(&global.context(), &mut snapshot, &args.device, None)?
    } else {
        None
    };
    if args.deep && verify.is_none() {
        render::warn(msg!("doctor-deep-not-run"));
    }
    Ok(Report { verify, ..Report::new(&snapshot) }.finish())
}
