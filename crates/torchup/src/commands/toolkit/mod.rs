//! `torchup toolkit`: nvcc and its tools, matched to an env's torch.

mod check;
mod install;
mod system;

use std::path::PathBuf;

use torchup_core::problem::{Exit, Result};
use torchup_ops::Context;
use torchup_ops::toolkit::list::list;

use crate::render::{self, Console};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[arg(long, value_name = "PATH|NAME", global = true)]
    env: Option<PathBuf>,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    List,
    Install(install::Args),
    Check(check::Args),
    System(system::Args),
}

pub fn run(args: &Args, context: &Context, console: &Console) -> Result<Exit> {
    let name = args.env.as_deref();
    match &args.action {
        Action::List => {
            let report = list(context, name)?;
            render::toolkit::show_list(console, &report);
            Ok(console.finish(&report, None))
        }
        Action::Install(install) => install::run(install, name, context, console),
        Action::Check(check) => check::run(check, name, context, console),
        Action::System(system) => system::run(system, name, context, console),
    }
}
