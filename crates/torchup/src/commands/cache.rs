//! `torchup cache`: where uv and conda keep packages, how much that is, and freeing it.

use torchup_core::problem::{Exit, Result};
use torchup_core::{msg, text};
use torchup_ops::Context;
use torchup_ops::cache::{self, Entry};

use crate::render::Console;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    Dir,
    Size,
    Clean {
        #[arg(long)]
        dry_run: bool,
    },
}

fn show_sizes(console: &Console, entries: &[Entry]) {
    let size = |bytes: Option<u64>| text::size(bytes.unwrap_or(0));
    let row = |entry: &Entry| {
        vec![
            entry.tool.to_owned(),
            size(entry.bytes),
            size(entry.shared_bytes),
            entry.path.display().to_string(),
        ]
    };
    let header = [
        msg!("cache-head-tool"),
        msg!("cache-head-size"),
        msg!("cache-head-shared"),
        msg!("cache-head-folder"),
    ];
    console.table(&header.map(|title| title.to_string()), &entries.iter().map(row).collect::<Vec<_>>());
}

fn show_cleaned(console: &Console, entry: &Entry, dry_run: bool) {
    let (path, size) = (entry.path.display(), text::size(entry.freed_bytes.unwrap_or(0)));
    match &entry.kept_because {
        Some(reason) => console.row(entry.tool, msg!("cache-kept", path = path, reason = reason)),
        None if dry_run => console.row(entry.tool, msg!("cache-would-free", size = size, path = path)),
        None => console.row(entry.tool, msg!("cache-freed", size = size, path = path)),
    }
}

pub fn run(args: &Args, context: &Context, console: &Console) -> Result<Exit> {
    let (report, problem) = match args.action {
        Action::Dir => (cache::folders(context)?, None),
        Action::Size => (cache::sizes(context)?, None),
        Action::Clean { dry_run } => cache::clean(context, dry_run)?,
    };
    match args.action {
        Action::Dir => report.caches.iter().for_each(|entry| console.out(entry.path.display())),
        Action::Size => show_sizes(console, &report.caches),
        Action::Clean { dry_run } => {
            report.caches.iter().for_each(|entry| show_cleaned(console, entry, dry_run));
        }
    }
    Ok(console.finish(&report, problem.as_ref()))
}
