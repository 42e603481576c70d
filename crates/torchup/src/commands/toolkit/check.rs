//! `torchup toolkit check`: prove that the toolkit which a build would take compiles and runs things.

use std::path::Path;

use torchup_core::msg;
use torchup_core::problem::{Exit, Result};
use torchup_ops::Context;
use torchup_ops::toolkit::check::check;

use crate::render::{self, Console};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[arg(long, value_name = "INDEX|UUID")]
    device: Option<String>,
    #[arg(long)]
    require_gpu: bool,
}

pub fn run(args: &Args, name: Option<&Path>, context: &Context, console: &Console) -> Result<Exit> {
    let (report, problem) = check(context, name, args.device.as_ref(), args.require_gpu)?;
    if !report.proven && problem.is_none() {
        console.out(render::styled(render::CAUTION, msg!("toolkit-not-all-ran")));
    }
    Ok(console.finish(&report, problem.as_ref()))
}
