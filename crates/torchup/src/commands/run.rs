//! `torchup run`: claim idle cards, run a job on them, prove that it used them, and clean up.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use torchup_core::cluster::SrunOptions;
use torchup_core::job::Demands;
use torchup_core::msg;
use torchup_core::problem::{Exit, Problem, Result};
use torchup_ops::Context;
use torchup_ops::run::RunOptions;

use crate::args::cards::{CardArgs, duration};
use crate::args::options::parsed;
use crate::render::Console;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    cards: CardArgs,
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

/// Our own arguments, with `--slurm OPTIONS` replaced.
fn arguments_for_a_node() -> Vec<OsString> {
    let mut words: Vec<OsString> = std::env::args_os().skip(1).collect();
    let is_it = |word: &OsString| word == "--slurm" || word.as_encoded_bytes().starts_with(b"--slurm=");
    if let Some(at) = words.iter().position(is_it) {
        let last = at + usize::from(words[at] == "--slurm");
        words.splice(at..=last, ["--slurm-task".into()]);
    }
    words
}

pub fn run(args: &Args, context: &Context, console: &Console) -> Result<Exit> {
    if console.is_json() {
        return Err(Problem::bad_input(msg!("run-no-json")));
    }
    let options = RunOptions {
        command: args.command.clone(),
        cards: args.cards.options(),
        demands: Demands { require_gpu: args.require_gpu, timeout: args.timeout, smoke: args.smoke },
        kill_leftovers: args.kill_leftovers,
        grace: args.grace,
        warn_after: args.warn_after,
        json_file: args.json_file.clone(),
        is_slurm_task: args.slurm_task,
    };
    if let Some(srun) = &args.slurm {
        return torchup_ops::run::submit(&options, srun, arguments_for_a_node());
    }
    let finished =
        torchup_ops::run::run(context, &options, |report, problem| console.to_json(Some(report), problem))?;
    finished.problems.iter().for_each(|problem| console.show_problem(problem));
    Ok(finished.leave())
}
