//! `torchup toolkit system`: the steps that need root, printed and never run.

use std::path::Path;

use torchup_core::problem::{Exit, Result};
use torchup_core::toolkit::system::Distro;
use torchup_core::version::MajorMinor;
use torchup_ops::Context;
use torchup_ops::toolkit::system::{SystemOptions, steps};

use crate::args::options::parsed;
use crate::render::{self, Console};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[arg(long, value_name = "NAME", value_parser = parsed::<Distro>)]
    distro: Option<Distro>,
    #[arg(long)]
    wsl: bool,
    #[arg(long, value_name = "CAPABILITY|NAME")]
    gpu: Vec<String>,
    #[arg(long, value_name = "VERSION", value_parser = parsed::<MajorMinor>)]
    cuda: Option<MajorMinor>,
}

pub fn run(args: &Args, name: Option<&Path>, context: &Context, console: &Console) -> Result<Exit> {
    let options =
        SystemOptions { distro: args.distro, wsl: args.wsl, gpus: args.gpu.clone(), cuda: args.cuda };
    let report = steps(context, name, &options)?;
    render::toolkit::show_system(console, &report);
    Ok(console.finish(&report, None))
}
