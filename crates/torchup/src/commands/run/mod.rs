//! `torchup run`: claim idle cards, run a job on them, prove that it used them, and clean up.

mod cluster;
mod summary;
mod supervise;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;
use torchup_core::cluster::SrunOptions;
use torchup_core::env::Env;
use torchup_core::explain::Cause;
use torchup_core::job::{CardReport, Use};
use torchup_core::machine::{Machine, Nvidia};
use torchup_core::message::Message;
use torchup_core::msg;
use torchup_core::problem::{Exit, Problem, Result};
use torchup_host::driver::{Detail, Observation};
use torchup_host::env::{activation, transaction};
use torchup_host::lease::{self, Grant};
use torchup_host::report_file::ReportFile;
use torchup_host::{job, places, system};

use crate::args::options::{Global, parsed};
use crate::cards::{self, CardOptions, duration};
use crate::render;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    cards: CardOptions,
    #[arg(long)]
    require_gpu: bool,
    #[arg(long, value_name = "TIME", value_parser = duration)]
    timeout: Option<Duration>,
    #[arg(long, value_name = "TIME", value_parser = duration, conflicts_with = "timeout")]
    smoke: Option<Duration>,
    #[arg(long)]
    kill_leftovers: bool,
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "10s")]
    grace: Duration,
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "20s")]
    warn_after: Duration,
    #[arg(long, value_name = "FILE")]
    json_file: Option<PathBuf>,
    #[arg(
        long,
        value_name = "SRUN OPTIONS",
        value_parser = parsed::<SrunOptions>,
        allow_hyphen_values = true,
        conflicts_with_all = ["device", "wait", "min_free_memory"]
    )]
    slurm: Option<SrunOptions>,
    #[arg(long, hide = true)]
    slurm_task: bool,
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Ending {
    #[default]
    NotStarted,
    /// By itself, well or not.
    Exited,
    Interrupted,
    TimedOut,
    /// It was still running when `--smoke`'s time was up.
    Stopped,
    /// It could no longer be followed, and may still be running.
    Lost,
}

#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Report {
    command: Vec<String>,
    env: Option<PathBuf>,
    /// The job's `CUDA_VISIBLE_DEVICES`; null if it had no card.
    visible_devices: Option<String>,
    ending: Ending,
    /// torchup's own.
    exit_code: u8,
    job_exit_code: Option<i32>,
    job_signal: Option<i32>,
    seconds: f64,
    /// The best of the cards' verdicts; null if the job had no card.
    gpu_use: Option<Use>,
    gpus: Vec<CardReport>,
    /// How many of the job's processes torchup had to end.
    ended_processes: usize,
    /// The pids of those that outlived even force.
    survivors: Vec<u32>,
    /// Of a failure, likeliest first.
    causes: Vec<Cause>,
    #[serde(skip)]
    ended_by_ctrl_c: bool,
}

impl Args {
    fn needs_gpu(&self) -> bool {
        self.require_gpu || self.smoke.is_some()
    }

    /// The program and its script, for other users to see. Other arguments may hold secrets.
    fn public_name(&self) -> String {
        let is_script = |word: &&OsString| {
            let is_option = word.as_encoded_bytes().starts_with(b"-");
            let path = Path::new(word);
            !is_option && path.extension().is_some_and(|kind| kind == "py" || kind == "sh") && path.is_file()
        };
        let words = self.command.iter().take(1).chain(self.command.iter().skip(1).find(is_script));
        torchup_core::text::join(words.map(|word| places::file_name(Path::new(word))), " ")
    }
}

/// Why there is no card at all to look for, if so. A list that is merely wrong is an error elsewhere.
fn why_no_gpu(machine: &Machine) -> Option<Message> {
    let hides_all = |value: &String| ["", "-1", "NoDevFiles", "none"].contains(&value.trim());
    match system::visibility().devices.filter(hides_all) {
        _ if machine.nvidia() == Nvidia::NoHardware => Some(msg!("no-nvidia-gpu")),
        Some(value) => Some(msg!("visible-none", value = value)),
        None => lease::nothing_was_granted().then(|| msg!("pick-none-granted")),
    }
}

/// Where the only GPUs are not NVIDIA's: says that the job is not watched, if it can use one.
fn runs_on_other_gpu(args: &Args, env: Option<&Env>, machine: &Machine) -> Result<bool> {
    let (system, names) = (&machine.system, machine.system.other_gpu_names());
    // With no env of ours, the job's own Python may have any build.
    let may_use =
        |env| system.other_device(torchup_host::env::packages::torch_variant(env).as_ref()).is_some();
    if machine.nvidia() != Nvidia::NoHardware || names.is_empty() || !env.is_none_or(may_use) {
        return Ok(false);
    }
    if args.needs_gpu() {
        let why = msg!("run-other-gpu-unprovable", names = names);
        return Err(Problem::failed(msg!("run-needs-gpu", why = why)));
    }
    render::warn(msg!("run-other-gpu", names = names));
    Ok(true)
}

fn get_cards(args: &Args, env: Option<&Env>, machine: Machine) -> Result<Option<Grant>> {
    if runs_on_other_gpu(args, env, &machine)? {
        return Ok(None);
    }
    let order = args.cards.order(env, args.public_name(), true);
    match why_no_gpu(&machine) {
        Some(why) if args.needs_gpu() => Err(Problem::failed(msg!("run-needs-gpu", why = why))),
        Some(why) => {
            render::warn(msg!("run-without-gpu", why = why));
            Ok(None)
        }
        None if args.slurm_task => lease::claim_granted(machine, &order.command).map(Some),
        None => cards::acquire(&order, machine).map(Some),
    }
}

/// Fills in the report as far as it gets. An `Ok` exit is the job's own.
fn attempt(args: &Args, report: &mut Report) -> Result<Exit> {
    let observation = Observation::start(Detail::Usage);
    let env = args.cards.env()?;
    let mut command = Command::new(&args.command[0]);
    command.args(&args.command[1..]);
    if let Some(env) = &env {
        activation::check_reaches(env, Path::new(&args.command[0]))?;
        torchup_host::env::relocation::refuse_moved(env)?;
        activation::apply(env, &mut command)?;
        report.env = Some(env.root.clone());
        if transaction::is_pending(&env.root) {
            render::warn(msg!("env-change-pending", path = env.root.display()));
        }
    }
    job::check_exists(&command)?;

    let machine = observation.finish();
    // Slurm grants AMD's cards in another variable, and ROCm would obey this one too.
    let must_hide = lease::nothing_was_granted() && machine.nvidia() != Nvidia::NoHardware;
    let grant = get_cards(args, env.as_ref(), machine)?;
    if let Some(grant) = &grant {
        report.visible_devices = Some(grant.confine(&mut command, args.cards.uuid));
        summary::announce(args, grant, env.as_ref());
    } else if must_hide {
        command.env("CUDA_VISIBLE_DEVICES", "");
    }
    if args.slurm_task {
        cluster::introduce(&mut command, grant.as_ref().map_or(0, |grant| grant.devices.len()))?;
    }
    let course = supervise::supervise(args, &command, grant.as_ref())?;
    drop(grant);
    summary::conclude(args, &course, report)
}

pub fn run(args: &Args, global: &Global) -> Result<Exit> {
    if global.json {
        return Err(Problem::bad_input(msg!("run-no-json")));
    }
    let json_file = args.json_file.as_deref().map(|path| cluster::own_file(args, path));
    if let Some(options) = &args.slurm {
        json_file.as_deref().map(ReportFile::create).transpose()?;
        return cluster::submit(args, options);
    }
    let report_file = json_file.as_deref().map(ReportFile::create).transpose()?;
    let command = args.command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let mut report = Report { command, ..Report::default() };
    let outcome = attempt(args, &mut report);
    let mut exit = outcome.as_ref().map_or_else(render::fail, |exit| *exit);
    report.exit_code = exit.code();
    if let Some(file) = report_file
        && let Err(problem) = file.write(&(render::to_json(Some(&report), outcome.as_ref().err()) + "\n"))
    {
        render::show_problem(&problem);
        // A job's own failure says more than ours.
        if exit.code() == 0 {
            exit = Exit::Failed;
        }
    }
    if report.ended_by_ctrl_c {
        job::pass_on_interrupt();
    }
    Ok(exit)
}
