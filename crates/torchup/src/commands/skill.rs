//! `torchup skill`: instructions for coding agents, in the Agent Skills format.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Serialize;
use torchup_core::msg;
use torchup_core::problem::{Exit, Result};
use torchup_ops::Context;
use torchup_ops::skill::install;

use crate::messages;
use crate::render::Console;

const TEXTS: [&str; 2] = [include_str!("../../assets/SKILL.md"), include_str!("../../assets/SKILL.zh-CN.md")];

#[derive(Debug, clap::Args)]
pub struct Args {
    #[arg(long, value_name = "DIR")]
    install: Option<PathBuf>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Report {
    skill: &'static str,
    /// Where `--install` wrote it.
    path: Option<PathBuf>,
}

pub fn run(args: &Args, context: &Context, console: &Console) -> Result<Exit> {
    let skill = TEXTS[messages::language()];
    let path = args.install.as_deref().map(|folder| install(context, folder, skill, &TEXTS)).transpose()?;
    match &path {
        Some(path) => console.out(msg!("skill-written", path = path.display())),
        None => console.document(skill),
    }
    Ok(console.finish(&Report { skill, path }, None))
}
