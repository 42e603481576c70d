//! `explain`: name the cause of a pasted error or a log.

use std::io::IsTerminal;
use std::path::Path;

use torchup_core::explain::{Explanation, Here, Sightings};
use torchup_core::fault::Code;
use torchup_core::msg;
use torchup_core::problem::Result;
use torchup_host::driver::{self, Detail};
use torchup_host::env::{self, packages};
use torchup_host::error_text;

use crate::Context;

pub enum Explained {
    /// One of our codes was given in place of a file.
    Code(Code),
    Text(Box<Explanation>),
}

fn read(context: &Context, file: Option<&Path>) -> Result<Sightings> {
    if let Some(file) = file
        && file != Path::new("-")
    {
        return error_text::scan_file(file);
    }
    if std::io::stdin().is_terminal() {
        context.note(msg!("explain-paste", keys = if cfg!(windows) { "Ctrl-Z, Enter" } else { "Ctrl-D" }));
    }
    error_text::scan_stdin()
}

fn with_this_machine(sightings: &Sightings, name: Option<&Path>) -> Result<Explanation> {
    let project = Path::new(".");
    let env = match name {
        Some(_) => Some(env::for_reading(name, project)?),
        None => env::of_project(project)?.or_else(env::active),
    };
    let family = env.as_ref().map(packages::family).unwrap_or_default();
    let machine = driver::observe(Detail::Usage);
    let visibility = driver::visibility(&machine.gpus);
    Ok(sightings.explain(Some(Here { machine: &machine, visibility: &visibility, family: &family })))
}

/// With `text_only`, this machine has no say.
pub fn explain(
    context: &Context,
    file: Option<&Path>,
    env: Option<&Path>,
    text_only: bool,
) -> Result<Explained> {
    let word = file.filter(|file| !file.exists()).and_then(Path::to_str);
    if let Some(code) = word.and_then(|word| word.parse().ok()) {
        return Ok(Explained::Code(code));
    }
    let sightings = read(context, file)?;
    let mut explanation = sightings.explain(None);
    // The driver is asked only when there is a choice to make.
    if !text_only && explanation.causes.len() > 1 && !explanation.facts.describes_machine() {
        explanation = with_this_machine(&sightings, env)?;
    }
    Ok(Explained::Text(Box::new(explanation)))
}
