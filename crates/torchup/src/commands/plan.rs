//! `torchup plan`: what `setup` would install, and why.

use torchup_core::plan::Plan;
use torchup_core::problem::{Exit, Result};
use torchup_core::{msg, text};
pub use torchup_ops::plan::Report;
use torchup_ops::plan::plan;

use crate::args::options::{ClusterArgs, Global, SetupArgs};
use crate::render;

const MOST_LISTED: usize = 8;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    setup: SetupArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
}

fn show(plan: &Plan) {
    let needs = plan.requirements.iter().filter_map(|line| line.requirement());
    let added = plan.additions.iter().map(ToString::to_string);
    let packages: Vec<String> =
        needs.map(|need| need.to_string().replace("===", "==")).chain(added).collect();
    if render::is_verbose() || packages.len() <= MOST_LISTED {
        render::row(msg!("label-install"), text::list(packages));
    } else {
        render::row(msg!("label-install"), msg!("plan-requirement-count", count = packages.len()));
    }
    if !plan.deferred.is_empty() {
        render::subrow(msg!(
            "plan-row-later",
            packages = text::list(plan.deferred.iter().map(|build| &build.shown))
        ));
    }
}

pub fn run(args: &Args, global: &Global) -> Result<Exit> {
    let outcome = plan(&global.context(), args.setup.options()?, args.cluster.slurm.as_ref())?;
    outcome.report.iter().filter_map(|report: &Report| report.plan.as_ref()).for_each(show);
    Ok(render::finish_with(&outcome))
}
