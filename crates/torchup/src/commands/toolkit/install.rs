//! `torchup toolkit install`: nvcc and its tools for an env's torch, with no root.

use std::path::Path;

use torchup_core::msg;
use torchup_core::problem::{Exit, Result};
use torchup_core::toolkit::Supplier;
use torchup_host::env::activation;
use torchup_host::places;
use torchup_ops::Context;
use torchup_ops::toolkit::install;

use crate::render::{self, Console};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[arg(long, value_name = "SOURCE", value_parser = ["conda", "wheels"])]
    from: Option<String>,
    #[arg(long)]
    with_compiler: bool,
}

pub fn run(args: &Args, name: Option<&Path>, context: &Context, console: &Console) -> Result<Exit> {
    let from =
        args.from.as_deref().map(|from| if from == "conda" { Supplier::Conda } else { Supplier::Wheels });
    let (env, report) = install(context, name, from, args.with_compiler)?;
    console.row("nvcc", render::toolkit::summary(&report.toolkit));
    let activate = activation::command(&env, places::shell());
    console.out(if report.changed {
        msg!("toolkit-installed", activate = activate)
    } else {
        msg!("toolkit-unchanged")
    });
    Ok(console.finish(&report, None))
}
