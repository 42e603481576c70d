//! `run --slurm`: srun starts `torchup run --slurm-task` on each node, where Slurm has chosen the cards.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use torchup_core::cluster::SrunOptions;
use torchup_core::lease::Count;
use torchup_core::msg;
use torchup_core::problem::{Exit, Problem, Result};
use torchup_host::slurm::step;
use torchup_host::{job, places};

use super::{RunOptions, create_report_file, summary};

/// `arguments` are those of the torchup on each node.
pub fn submit(options: &RunOptions, srun: &SrunOptions, arguments: Vec<OsString>) -> Result<Exit> {
    create_report_file(options)?;
    let mut srun = srun.clone();
    match options.cards.count {
        Some(Count::Exactly(_)) if srun.ask_for_gpus() => {
            return Err(Problem::bad_input(msg!("slurm-gpus-twice")));
        }
        Some(Count::Exactly(count)) => srun.add_gpus(count),
        Some(Count::All) | None => {}
    }
    // A wrong `--env` is better found before the queue.
    options.cards.env()?;
    job::hand_over(step::srun(&srun)?.args(arguments)).map(summary::exit_of)
}

/// Tells the job where its peers are. What the user has set stays.
pub fn introduce(command: &mut Command, gpus: usize) -> Result<()> {
    let task = step::task()?;
    for (name, value) in task.rendezvous(gpus) {
        let value = places::variable(name).unwrap_or(value);
        let for_torchrun = format!("PET_{name}");
        if task.tasks <= task.nodes && places::variable(&for_torchrun).is_none() {
            command.env(for_torchrun, &value);
        }
        command.env(name, value);
    }
    Ok(())
}

/// Tasks share a file system, so each after the first adds its rank to the name.
pub fn own_file(options: &RunOptions, path: &Path) -> PathBuf {
    match step::rank() {
        rank @ 1.. if options.is_slurm_task => path.with_added_extension(rank.to_string()),
        _ => path.to_owned(),
    }
}
