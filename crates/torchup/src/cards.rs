//! Getting cards: the options that `pick` and `run` share, and the wait in the queue.

use std::path::{Path, PathBuf};
use std::time::Duration;

use torchup_core::catalog::{Build, Catalog, Confidence};
use torchup_core::env::Env;
use torchup_core::lease::{Count, Request, amounts};
use torchup_core::machine::Machine;
use torchup_core::msg;
use torchup_core::problem::Result;
use torchup_host::env::{self, packages};
use torchup_host::lease::{self, Grant, Order, Wait};
use torchup_host::{places, system};

use crate::args::options::parsed;
use crate::render;

pub fn duration(text: &str) -> Result<Duration, String> {
    amounts::duration(text).map_err(|message| message.to_string())
}

pub fn size(text: &str) -> Result<u64, String> {
    amounts::size(text).map_err(|message| message.to_string())
}

pub fn wait(text: &str) -> Result<Wait, String> {
    if text == "forever" { Ok(Wait::Forever) } else { duration(text).map(Wait::For) }
}

#[derive(Debug, Clone, clap::Args)]
pub struct CardOptions {
    #[arg(long, value_name = "N|all", value_parser = parsed::<Count>)]
    pub gpus: Option<Count>,
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub min_free_memory: Option<u64>,
    #[arg(long, value_name = "TIME", value_parser = wait, num_args = 0..=1, default_missing_value = "forever")]
    pub wait: Option<Wait>,
    #[arg(long, value_name = "INDEX|UUID", value_delimiter = ',')]
    pub device: Vec<String>,
    #[arg(long)]
    pub uuid: bool,
    #[arg(long, value_name = "PATH|NAME")]
    pub env: Option<PathBuf>,
}

/// The env's torch, if it is one of the wheels whose kernels the catalog lists.
fn known_build(env: &Env) -> Option<Build> {
    let torch = packages::family(env).remove("torch").filter(|torch| !torch.version.any_prerelease())?;
    let variant = torch.variant.filter(|variant| variant.cuda().is_some())?;
    let records = places::entries(&env.root.join("conda-meta"));
    if records
        .iter()
        .any(|record| places::file_name(record).starts_with(&format!("pytorch-{}", torch.version)))
    {
        return None;
    }
    let build = Catalog::embedded().build(&torch.version.only_release(), &variant, system::platform()?);
    (build.confidence != Confidence::Assumed && !build.sass.is_empty()).then_some(build)
}

impl CardOptions {
    /// `--env`, or the project's.
    pub fn env(&self) -> Result<Option<Env>> {
        match &self.env {
            Some(name) => env::for_reading(Some(name), Path::new(".")).map(Some),
            None => env::of_project(Path::new(".")),
        }
    }

    pub fn order(&self, env: Option<&Env>, command: String, claim: bool) -> Order {
        let request = Request {
            count: self.gpus.unwrap_or(Count::Exactly(self.device.len().max(1))),
            min_free_memory: self.min_free_memory,
            named: self.device.clone(),
            build: env.cloned().or_else(env::active).as_ref().and_then(known_build),
        };
        Order { request, wait: self.wait.unwrap_or_default(), claim, command }
    }
}

/// Says once who holds the cards, and then each move up the queue.
pub fn acquire(order: &Order, machine: Machine) -> Result<Grant> {
    let mut last_ahead = None;
    let grant = lease::acquire(order, machine, |shortfall, ahead| {
        if last_ahead != Some(ahead) {
            render::note(msg!("pick-waiting", count = shortfall.wanted, ahead = ahead));
        }
        if last_ahead.replace(ahead).is_none() {
            shortfall.held.iter().for_each(|line| render::note(format_args!("  {line}")));
        }
    })?;
    grant.warnings.iter().cloned().for_each(render::warn);
    Ok(grant)
}
