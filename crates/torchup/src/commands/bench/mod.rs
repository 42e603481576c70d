//! `torchup bench`: bandwidth and arithmetic rates, against what the card should reach.

mod session;
mod show;

use std::path::{Path, PathBuf};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;
use torchup_core::bench::{Burn, Figure, Finding, LARGEST_BUFFER, SMALLEST_BUFFER};
use torchup_core::env::Env;
use torchup_core::hardware::Link;
use torchup_core::lease::Count;
use torchup_core::problem::{Exit, Result};
use torchup_core::{msg, text};
use torchup_host::driver::{Detail, Observation};
use torchup_host::env::{self, packages};

use crate::args::options::{Global, parsed};
use crate::cards;
use crate::measure::MeasureOptions;
use crate::render;
use session::Session;

fn buffer_size(given: &str) -> Result<u64, String> {
    let size = cards::size(given)?;
    let (from, to) = (text::size(SMALLEST_BUFFER), text::size(LARGEST_BUFFER));
    let fits = (SMALLEST_BUFFER..=LARGEST_BUFFER).contains(&size);
    if fits { Ok(size) } else { Err(msg!("bench-size-range", from = from, to = to).to_string()) }
}

#[derive(Debug, clap::Args)]
pub struct Args {
    #[arg(long, value_name = "N|all", value_parser = parsed::<Count>)]
    gpus: Option<Count>,
    #[command(flatten)]
    measure: MeasureOptions,
    #[arg(long, conflicts_with = "env")]
    no_env: bool,
    #[arg(long, value_name = "TIME", value_parser = cards::duration)]
    burn: Option<Duration>,
    #[arg(long, value_name = "SIZE", value_parser = buffer_size)]
    size: Option<u64>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Report {
    gpus: Vec<Measured>,
    /// Null if no env's torch was measured.
    torch: Option<Torch>,
}

#[derive(Debug, Serialize, JsonSchema)]
struct Torch {
    env: PathBuf,
    version: String,
    cpu_threads: u32,
}

#[derive(Debug, Serialize, JsonSchema)]
struct Measured {
    index: u32,
    /// A MIG slice's own, if it is one.
    uuid: String,
    name: Option<String>,
    /// Under load.
    link: Option<Link>,
    /// Only those whose data was checked, and right.
    figures: Vec<Figure>,
    /// Of a float32 matmul through torch.
    speedup_over_cpu: Option<f64>,
    burn: Option<Burn>,
    /// The hottest that it was seen.
    celsius: Option<u32>,
    findings: Vec<Finding>,
}

impl Args {
    /// An env that was not asked for by name counts only if it has a torch.
    fn env(&self) -> Result<Option<Env>> {
        let find = || env::for_reading(self.measure.env.as_deref(), Path::new("."));
        match self.measure.env {
            _ if self.no_env => Ok(None),
            Some(_) => find().map(Some),
            None => Ok(find().ok().filter(|env| packages::family(env).contains_key("torch"))),
        }
    }

    fn measure(&self, session: &mut Session, env: Option<&Env>, is_alone: bool) -> Result<()> {
        session.rates()?;
        session.peers()?;
        if let Some(env) = env {
            session.through_torch(env, self.measure.env.is_some())?;
        }
        self.burn.map_or(Ok(()), |length| session.burn(length, is_alone))
    }
}

pub fn run(args: &Args, _: &Global) -> Result<Exit> {
    let observation = Observation::start(Detail::Usage);
    let env = args.env()?;
    let count = args.gpus.unwrap_or(Count::Exactly(args.measure.device.len().max(1)));
    let grant = args.measure.claim(observation.finish(), count, "torchup bench")?;
    let mut session = Session::new(&grant, args.size);
    // The only card is granted, with a warning, even beside the user's own job.
    let is_alone = args.measure.min_free_memory.is_none() && grant.warnings.is_empty();
    // What was measured before a failure is still shown.
    let problem = args.measure(&mut session, env.as_ref(), is_alone).err();
    let report = session.report();
    show::report(&report, problem.is_none());
    if problem.is_none() && env.is_none() && !args.no_env {
        render::note(msg!("bench-no-env"));
    }
    Ok(render::finish(&report, problem.as_ref()))
}
