//! Timing work in an env's torch, for `bench` and `tune`.

use std::process::Command;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use torchup_core::bench::{Measurement, Work};
use torchup_core::env::Env;
use torchup_core::msg;
use torchup_core::problem::Result;
use torchup_core::text::GIB;
use torchup_core::tune::{self, Timing, Trial};

use super::probe::{Failure, Probe, Standby};
use crate::env::activation;
use crate::process::{End, interrupt};
use crate::storage::Storage;
use crate::{places, system};

const SHARED: (&str, &str) = ("measure", include_str!("../../probes/measure.py"));
const IMAGES: (&str, &str) = ("tune_images", include_str!("../../probes/tune_images.py"));
/// They would change what "the defaults" are, or override a setting.
const OVERRIDES: [&str; 4] = [
    "NVIDIA_TF32_OVERRIDE",
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE",
    "PYTORCH_CUDA_ALLOC_CONF",
    "PYTORCH_ALLOC_CONF",
];
const SHOWN_ERROR_LINES: usize = 6;
/// It imports as much again as torch itself does.
const FIRST_OPTIMISER: &str = "torch.optim.AdamW([torch.zeros(1, requires_grad=True)])";
/// Several times what one takes, since the trials need the rest.
const MEMORY_PER_STANDBY: u64 = 3 * GIB;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Event<T> {
    /// The step's position in the order.
    Started(Option<usize>),
    Ended(T),
    Failed(Failure),
    Finished,
}

/// A step's result, or why it has none.
pub type Step<T> = std::result::Result<T, String>;

fn python_on(env: &Env, uuid: &str) -> Result<Command> {
    let mut command = Command::new(&env.interpreter);
    activation::apply(env, &mut command)?;
    OVERRIDES.iter().fold(&mut command, Command::env_remove).env("CUDA_VISIBLE_DEVICES", uuid);
    Ok(command)
}

/// One entry for each step that started. A crash or a hang fails the step that was running.
fn steps<T: DeserializeOwned>(mut probe: Probe, mut on_start: impl FnMut(usize)) -> Result<Vec<Step<T>>> {
    // A first import over NFS takes a minute or two, and torch.compile longer.
    let (limit, mut steps) = (places::time_limit("TORCHUP_MEASURE_TIMEOUT", 600), Vec::new());
    loop {
        match probe.next_event(limit) {
            Ok(Event::Started(at)) => at.into_iter().for_each(&mut on_start),
            Ok(Event::Ended(result)) => steps.push(Ok(result)),
            Ok(Event::Failed(failure)) => steps.push(Err(failure.into_text())),
            Ok(Event::Finished) => {
                // Until it has gone, its memory is taken and the card looks to be in use.
                let _ = probe.next_event::<()>(crate::driver::time_limit());
                return Ok(steps);
            }
            Err(End::Interrupted) => return Err(interrupt::problem()),
            Err(End::TimedOut) => {
                steps.push(Err(msg!("measure-hung", seconds = limit.as_secs()).to_string()));
                return Ok(steps);
            }
            Err(end) => {
                let errors = probe.errors();
                let lines: Vec<&str> = errors.lines().collect();
                let last = lines[lines.len().saturating_sub(SHOWN_ERROR_LINES)..].join("\n");
                steps.push(Err(format!("{}\n{last}", msg!("verify-crashed", how = end.describe()))));
                return Ok(steps);
            }
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rated {
    Torch {
        version: String,
        threads: u32,
    },
    Measured(Measurement),
    /// The error, and its limit.
    Wrong(String),
}

/// The first step starts torch on the card. One follows for each work that was reached.
pub fn rates(env: &Env, uuid: &str, works: &[Work], on_start: impl FnMut(usize)) -> Result<Vec<Step<Rated>>> {
    let modules = [("bench", include_str!("../../probes/bench.py")), SHARED];
    steps(Probe::start(&mut python_on(env, uuid)?, &modules, &works)?, on_start)
}

/// Runs trials on one card.
pub struct Trainer<'a> {
    env: &'a Env,
    uuid: &'a str,
    storage: Storage,
    /// Each with the opening of a snippet, which it has run.
    standing_by: Vec<(String, Standby)>,
}

impl<'a> Trainer<'a> {
    /// Importing takes longer than the trials. So a process for each of the `expected` snippets imports
    /// now, beside the first one and before anything is timed. None touches the card until its turn.
    pub fn new(env: &'a Env, uuid: &'a str, expected: &[String], storage: Storage) -> Result<Self> {
        let by_memory =
            crate::project::free_memory().and_then(|free| (free / MEMORY_PER_STANDBY).try_into().ok());
        let room = by_memory.unwrap_or(usize::MAX).min(system::cores() - 1);
        let start = |snippet: &String| {
            let opening = tune::opening(snippet);
            let standby = Standby::start(&mut python_on(env, uuid)?, &[&opening, FIRST_OPTIMISER])?;
            Ok((opening, standby))
        };
        Ok(Self {
            env,
            uuid,
            storage,
            standing_by: expected.iter().take(room).map(start).collect::<Result<_>>()?,
        })
    }

    fn process_for(&mut self, trial: &Trial) -> Result<Standby> {
        let opening = tune::opening(&trial.source);
        match self.standing_by.iter().position(|(own, _)| *own == opening) {
            Some(at) if trial.batch.is_some() => Ok(self.standing_by.remove(at).1),
            _ => Standby::start(&mut python_on(self.env, self.uuid)?, &[]),
        }
    }

    /// Runs the trials in one process, in order. After a failure the rest get a fresh one.
    pub fn run(&mut self, trials: &[Trial], mut on_start: impl FnMut(&Trial)) -> Result<Vec<Step<Timing>>> {
        let modules = [
            ("tune", include_str!("../../probes/tune.py")),
            ("tune_models", include_str!("../../probes/tune_models.py")),
            IMAGES,
            SHARED,
        ];
        let folder = self.storage.scratch()?;
        crate::fs::write(folder.path().join(IMAGES.0).with_extension("py"), IMAGES.1)?;
        let mut done = Vec::new();
        while let Some(rest @ [first, ..]) = trials.get(done.len()..) {
            let arguments = serde_json::json!({"folder": folder.path().to_string_lossy(), "trials": rest});
            let probe = self.process_for(first)?.launch(&modules, &arguments);
            let mut more = steps(probe, |at| rest.get(at).into_iter().for_each(&mut on_start))?;
            if more.is_empty() {
                more.push(Err(msg!("verify-crashed", how = End::Exited(0).describe()).to_string()));
            }
            done.extend(more.into_iter().take(rest.len()));
        }
        Ok(done)
    }
}
