//! What `run` says before and after the job. All of it goes to stderr.

use torchup_core::env::Env;
use torchup_core::job::CardReport;
use torchup_core::lease::amounts::show_duration;
use torchup_core::message::Message;
use torchup_core::msg;
use torchup_core::text::{self, MIB, printable};
use torchup_host::lease::Grant;
use torchup_host::places;
use torchup_ops::run::JobNews;

use super::{BOLD, Console, GOOD, styled};

fn starting(grant: &Grant, env: Option<&Env>) -> Message {
    let gpus = &grant.machine.gpus;
    let mut names: Vec<&str> = grant.devices.iter().map(|device| gpus[device.gpu].display_name()).collect();
    names.dedup();
    let labels = text::list(grant.devices.iter().map(|device| device.label(gpus)));
    let devices = format!("{labels} ({})", printable(&text::list(names)));
    match env {
        Some(env) => {
            msg!("run-on-cards-in-env", devices = devices, env = places::for_display(&env.root).display())
        }
        None => msg!("run-on-cards", devices = devices),
    }
}

fn figures(card: &CardReport) -> String {
    let memory = card.peak_memory_mib.map(|mib| msg!("run-peak-memory", memory = text::size(mib * MIB)));
    let load =
        card.peak_load.zip(card.mean_load).map(|(peak, mean)| msg!("run-load", peak = peak, mean = mean));
    text::join(memory.into_iter().chain(load).map(|figure| format!("; {figure}")), "")
}

/// Marked, since it stands among the job's own lines, and under Slurm among other nodes' too.
pub fn show(console: &Console, node: Option<&str>, news: JobNews) {
    let line = match news {
        JobNews::Starting { grant, env } => starting(grant, env).to_string(),
        JobNews::CardUse { verdict, figures: card } => format!("{verdict}{}", figures(card)),
        JobNews::SmokeTestPassed(time) => styled(GOOD, msg!("run-smoke-passed", time = show_duration(time))),
        JobNews::Other(message) => message.to_string(),
    };
    let speaker = node.map_or_else(|| "torchup:".to_owned(), |node| format!("torchup {node}:"));
    console.note(format_args!("{} {line}", styled(BOLD, speaker)));
}
