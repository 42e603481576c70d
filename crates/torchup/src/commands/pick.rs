//! `torchup pick`: print idle cards, claiming none.

use torchup_core::problem::{Exit, Result};
use torchup_ops::Context;
use torchup_ops::cards::pick;

use crate::args::cards::CardArgs;
use crate::render::Console;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    cards: CardArgs,
}

pub fn run(args: &Args, context: &Context, console: &Console) -> Result<Exit> {
    let picked = pick(context, &args.cards.options())?;
    console.out(&picked.visible_devices);
    Ok(console.finish(&picked, None))
}
