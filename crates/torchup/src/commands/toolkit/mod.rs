//! `torchup toolkit`: nvcc and its tools, matched to an env's torch.

pub mod check;
pub mod install;
pub mod list;
pub mod system;

use std::path::{Path, PathBuf};

use torchup_core::env::Env;
use torchup_core::problem::{Exit, Result};
use torchup_host::env;

use crate::args::options::Global;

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

/// A toolkit is of use without Python too, so only an env that was named must exist.
fn env_if_any(name: Option<&Path>) -> Result<Option<Env>> {
    env::for_reading(name, Path::new("."))
        .map(Some)
        .or_else(|problem| name.map_or(Ok(None), |_| Err(problem)))
}

pub fn run(args: &Args, global: &Global) -> Result<Exit> {
    let name = args.env.as_deref();
    match &args.action {
        Action::List => Ok(list::run(env_if_any(name)?.as_ref())),
        Action::Install(install) => install::run(install, name, global),
        Action::Check(check) => check::run(check, env_if_any(name)?.as_ref(), global),
        Action::System(system) => system::run(system, env_if_any(name)?.as_ref()),
    }
}
