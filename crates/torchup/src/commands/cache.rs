//! `torchup cache`: where uv and conda keep packages, how much that is, and freeing it.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Serialize;
use torchup_core::message::Message;
use torchup_core::problem::{Exit, Problem, Result};
use torchup_core::{msg, text};
use torchup_host::cache::{self, Cache};
use torchup_host::disk;

use crate::args::options::Global;
use crate::render::{self, Progress};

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

#[derive(Debug, Serialize, JsonSchema)]
pub struct Entry {
    /// `uv` or `conda`. Unfinished downloads lie in uv's.
    tool: &'static str,
    path: PathBuf,
    /// After any cleaning. Null for `dir`.
    bytes: Option<u64>,
    /// Of those, the bytes that envs link to as well, which cleaning does not free.
    shared_bytes: Option<u64>,
    /// With `--dry-run`, the most that would be freed.
    freed_bytes: Option<u64>,
    /// Why `clean` left it alone.
    kept_because: Option<Message>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Report {
    caches: Vec<Entry>,
}

impl Entry {
    fn new(cache: &Cache) -> Self {
        let (tool, path) = (cache.tool(), cache.folder.clone());
        Self { tool, path, bytes: None, shared_bytes: None, freed_bytes: None, kept_because: None }
    }

    /// Returns the bytes that only the cache holds.
    fn measure(&mut self) -> u64 {
        let usage = disk::usage(&self.path);
        (self.bytes, self.shared_bytes) = (Some(usage.bytes), Some(usage.shared));
        usage.bytes - usage.shared
    }
}

fn show_sizes(entries: &[Entry]) {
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
    render::table::print(
        &header.map(|title| title.to_string()),
        &entries.iter().map(row).collect::<Vec<_>>(),
    );
}

fn reason_to_keep(cache: &Cache, dependants: &[PathBuf]) -> Option<Message> {
    if !dependants.is_empty() {
        return Some(msg!(
            "cache-kept-linked",
            envs = text::list(dependants.iter().map(|env| env.display()))
        ));
    }
    if cache.is_linked_by_setting() {
        return Some(msg!("cache-kept-link-mode"));
    }
    let stranger = cache.stranger().map(|path| msg!("cache-kept-stranger", path = path.display()));
    stranger.or_else(|| (!cache.is_the_users_own()).then(|| msg!("cache-kept-shared")))
}

/// One cache that cannot be cleaned does not hold up the others.
fn clean(caches: &[Cache], entries: &mut [Entry], dry_run: bool) -> Option<Problem> {
    let (mut problem, _progress) = (None, Progress::start(msg!("cache-progress")));
    for ((cache, entry), dependants) in caches.iter().zip(entries).zip(cache::dependants(caches)) {
        let before = entry.measure();
        let has_files = entry.bytes != Some(0);
        entry.kept_because = reason_to_keep(cache, &dependants).filter(|_| has_files);
        if has_files && entry.kept_because.is_none() && !dry_run {
            match cache.clean() {
                Ok(true) => {}
                Ok(false) => entry.kept_because = Some(msg!("cache-kept-no-tool", tool = entry.tool)),
                Err(failure) => problem = problem.or(Some(failure.hint(msg!("cache-clean-hint")))),
            }
        }
        let freed = match entry.kept_because {
            Some(_) => 0,
            None if dry_run => before,
            None => before.saturating_sub(entry.measure()),
        };
        entry.freed_bytes = Some(freed);
        let (path, size) = (entry.path.display(), text::size(freed));
        match &entry.kept_because {
            Some(reason) => render::row(entry.tool, msg!("cache-kept", path = path, reason = reason)),
            None if dry_run => render::row(entry.tool, msg!("cache-would-free", size = size, path = path)),
            None => render::row(entry.tool, msg!("cache-freed", size = size, path = path)),
        }
    }
    problem
}

pub fn run(args: &Args, global: &Global) -> Result<Exit> {
    let caches = cache::all(&global.storage()?)?;
    let mut entries: Vec<Entry> = caches.iter().map(Entry::new).collect();
    let mut problem = None;
    match args.action {
        Action::Dir => entries.iter().for_each(|entry| render::out(entry.path.display())),
        Action::Size => {
            for entry in &mut entries {
                entry.measure();
            }
            show_sizes(&entries);
        }
        Action::Clean { dry_run } => problem = clean(&caches, &mut entries, dry_run),
    }
    Ok(render::finish(&Report { caches: entries }, problem.as_ref()))
}
