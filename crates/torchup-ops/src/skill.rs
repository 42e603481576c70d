//! `skill --install`: the instructions for coding agents, where an agent finds them.

use std::path::{Path, PathBuf};

use torchup_core::msg;
use torchup_core::problem::Result;
use torchup_host::{places, store};

use crate::Context;

const NAME: &str = "torchup";
const LARGEST_FILE: u64 = 1 << 20;

/// The format wants the file in a folder that has the skill's name.
/// A file that holds one of `own_texts` has no edit to lose.
pub fn install(context: &Context, folder: &Path, skill: &str, own_texts: &[&str]) -> Result<PathBuf> {
    let folder = places::absolute(folder);
    let path = if folder.ends_with(NAME) { folder } else { folder.join(NAME) }.join("SKILL.md");
    if path.exists() && !own_texts.contains(&store::read_text(&path, LARGEST_FILE)?.as_str()) {
        context.confirm(msg!("skill-confirm-replace", path = path.display()))?;
    }
    store::replace(&path, skill).map(|()| path)
}
