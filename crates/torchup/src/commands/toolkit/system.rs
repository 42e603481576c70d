//! `torchup toolkit system`: the steps that need root, printed and never run.

use schemars::JsonSchema;
use serde::Serialize;
use torchup_core::catalog::Catalog;
use torchup_core::env::Env;
use torchup_core::machine::{Capability, Nvidia, Platform};
use torchup_core::message::Message;
use torchup_core::problem::{Exit, Problem, Result};
use torchup_core::target::Card;
use torchup_core::toolkit::system::{Distro, Machine, Step, generation};
use torchup_core::version::{DriverVersion, MajorMinor};
use torchup_core::{msg, text};
use torchup_host::driver::{self, Detail};
use torchup_host::toolkit;

use crate::args::options::parsed;
use crate::render;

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

#[derive(Debug, Serialize, JsonSchema)]
pub struct Report {
    distro: String,
    driver_branch: u32,
    cuda: MajorMinor,
    install_driver: Vec<Step>,
    repair_driver: Vec<Step>,
    install_toolkit: Vec<Step>,
}

fn show(title: &Message, steps: &[Step]) {
    render::out("");
    render::out(render::styled(render::BOLD, title));
    for (number, step) in (1..).zip(steps) {
        render::out(format_args!("{number}. {}", step.text));
        step.commands.iter().for_each(|command| render::out(format_args!("     {command}")));
    }
}

pub fn run(args: &Args, env: Option<&Env>) -> Result<Exit> {
    let here = driver::observe(Detail::Identity);
    let (system, is_here) = (&here.system, args.distro.is_none());
    if is_here && system.jetson {
        return Err(Problem::nothing_fits(msg!("system-jetson")));
    }
    let unknown = || {
        Problem::nothing_fits(msg!("system-distro-unknown", name = system.os_name))
            .hint(msg!("system-distro-hint"))
    };
    let distro = args.distro.or_else(toolkit::distro).ok_or_else(unknown)?;
    let described = args.gpu.iter().map(|name| Ok(Card::parse(name, Catalog::embedded())?.capability));
    let mut cards: Vec<Capability> = described.collect::<Result<_>>()?;
    let driver = here.driver.version.as_ref().filter(|_| cards.is_empty());
    if cards.is_empty() {
        cards.extend(here.gpus.iter().filter_map(|gpu| gpu.capability.get()));
    }
    let shown_cards = text::list(&cards);
    if cards.is_empty() {
        cards.extend(system.pci.iter().flatten().filter_map(generation));
        render::warn(if cards.is_empty() { msg!("system-no-cards") } else { msg!("system-cards-from-pci") });
    }
    let machine = Machine {
        distro,
        wsl: args.wsl || is_here && system.wsl,
        arm: system.platform == Some(Platform::LinuxAarch64),
        cards,
        branch: driver.map(DriverVersion::branch),
        cuda: args.cuda.or_else(|| Some(toolkit::torch(env?)?.cuda)),
    };
    if !machine.cards_agree() {
        render::warn(msg!("system-cards-disagree"));
    }
    let cuda = machine.best_cuda();
    if machine.cuda_is_too_new() {
        render::warn(msg!("system-cuda-too-new", cuda = cuda));
    }
    if let Some(first) = machine.first_cuda().filter(|&first| first > cuda) {
        render::warn(msg!("system-cuda-too-old", cuda = cuda, first = first));
    }
    if let Some(wanted) = machine.cuda.filter(|&wanted| wanted != cuda) {
        render::warn(msg!("system-cuda-moved", wanted = wanted, cuda = cuda, distro = distro.name()));
    }
    if Catalog::embedded().driver_row(cuda).is_none() {
        render::warn(msg!("system-cuda-unknown", cuda = cuda));
    }
    if is_here && system.container {
        render::warn(msg!("system-container"));
    }
    let report = Report {
        distro: distro.name(),
        driver_branch: machine.best_branch(),
        cuda,
        install_driver: machine.driver_steps(),
        repair_driver: machine.repair_steps(),
        install_toolkit: machine.toolkit_steps(),
    };
    render::row(
        msg!("label-system"),
        format_args!("{}{}", report.distro, if machine.wsl { " (WSL)" } else { "" }),
    );
    if !shown_cards.is_empty() {
        render::row("GPU", shown_cards);
    }
    if let Some(driver) = driver.filter(|_| here.nvidia() == Nvidia::Working) {
        render::row(msg!("label-driver"), msg!("system-driver-answers", driver = driver));
    }
    render::out(msg!("system-preface"));
    show(&msg!("system-title-driver"), &report.install_driver);
    show(&msg!("system-title-repair"), &report.repair_driver);
    show(&msg!("system-title-toolkit"), &report.install_toolkit);
    Ok(render::finish(&report, None))
}
