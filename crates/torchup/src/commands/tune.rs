//! `torchup tune`: measure which PyTorch settings pay on this card.

use torchup_core::problem::{Exit, Result};
use torchup_ops::Context;
use torchup_ops::tune::tune;

use crate::args::cards::MeasureArgs;
use crate::render::{self, Console};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    measure: MeasureArgs,
    #[arg(long)]
    compile: bool,
}

pub fn run(args: &Args, context: &Context, console: &Console) -> Result<Exit> {
    let (report, problem) = tune(context, &args.measure.options(), args.compile)?;
    render::tune::show(console, &report);
    Ok(console.finish(&report, problem.as_ref()))
}
