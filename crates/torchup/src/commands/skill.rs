//! `torchup skill`: instructions for coding agents, in the Agent Skills format.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Serialize;
use torchup_core::msg;
use torchup_core::problem::{Exit, Result};
use torchup_host::{places, store};

use crate::{messages, render};

const NAME: &str = "torchup";
const TEXTS: [&str; 2] = [include_str!("../../assets/SKILL.md"), include_str!("../../assets/SKILL.zh-CN.md")];
const LARGEST_FILE: u64 = 1 << 20;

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

/// The format wants the file in a folder that has the skill's name.
fn install(folder: &Path, skill: &str) -> Result<PathBuf> {
    let folder = places::absolute(folder);
    let path = if folder.ends_with(NAME) { folder } else { folder.join(NAME) }.join("SKILL.md");
    if path.exists() && !TEXTS.contains(&store::read_text(&path, LARGEST_FILE)?.as_str()) {
        render::confirm(msg!("skill-confirm-replace", path = path.display()))?;
    }
    store::replace(&path, skill).map(|()| path)
}

pub fn run(args: &Args) -> Result<Exit> {
    let skill = TEXTS[messages::language()];
    let path = args.install.as_deref().map(|folder| install(folder, skill)).transpose()?;
    match &path {
        Some(path) => render::out(msg!("skill-written", path = path.display())),
        None => render::document(skill),
    }
    Ok(render::finish(&Report { skill, path }, None))
}
