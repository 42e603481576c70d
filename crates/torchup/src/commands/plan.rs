//! `torchup plan`: what `setup` would install, and why.

use torchup_core::problem::{Exit, Result};
use torchup_core::{msg, text};
use torchup_host::driver::Detail;
use torchup_host::env;

use crate::flow::choose::{self, Decision};
use crate::flow::cluster::ClusterOptions;
use crate::flow::locked;
use crate::options::{Global, Wishes};
use crate::ui;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    wishes: Wishes,
    #[command(flatten)]
    cluster: ClusterOptions,
}

pub type Report = Decision;

pub fn run(args: &Args, global: &Global) -> Result<Exit> {
    let mut situation =
        locked::observe(&args.cluster.describe(&args.wishes, global)?, global, Detail::Identity)?;
    locked::consult_sources(&mut situation);
    // `setup` learns that the index lacks a torch by trying it, which a plan cannot.
    situation.attempt.is_thorough = true;
    let existing = env::at(&situation.env_root).filter(|_| !situation.is_foreign());
    let (decision, problem): (Report, _) = choose::decide(&situation, existing.as_ref())?;
    if decision.choice.is_some() {
        let lines = decision.install.requirements.iter().filter_map(|line| line.split(" --hash").next());
        let lines = lines.map(|line| line.replace("===", "=="));
        let added = decision.install.additions.iter().map(ToString::to_string);
        let packages: Vec<String> = lines.chain(added).collect();
        if ui::is_verbose() || packages.len() <= 8 {
            ui::row(msg!("label-install"), text::list(packages));
        } else {
            ui::row(msg!("label-install"), msg!("plan-requirement-count", count = packages.len()));
        }
        if !decision.install.later.is_empty() {
            let later = text::list(decision.install.later.iter().map(|later| &later.shown));
            ui::subrow(msg!("plan-row-later", packages = later));
        }
    }
    Ok(ui::finish(&decision, problem.as_ref()))
}
