//! `tune`: measure which PyTorch settings pay on this card.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Serialize;
use torchup_core::env::Env;
use torchup_core::lease::Count;
use torchup_core::message::title;
use torchup_core::msg;
use torchup_core::problem::{Problem, Result};
use torchup_core::tune::{self, ROUNDS, Results, Rig, Setting, Timing, Trial, Tuned, WORKLOADS};
use torchup_core::version::{self, MajorMinor};
use torchup_host::driver::{Detail, Observation};
use torchup_host::env;
use torchup_host::process::interrupt;
use torchup_host::python::measure::{Step, Trainer};

use crate::cards::{self, CardOptions};
use crate::{Context, Progress};

#[derive(Debug, Serialize, JsonSchema)]
pub struct Report {
    /// The card's index.
    pub gpu: u32,
    pub name: Option<String>,
    pub env: PathBuf,
    pub torch: String,
    pub workloads: Vec<Tuned>,
    /// The settings in the snippet.
    pub paid: Vec<Setting>,
    /// Python. Null if nothing paid, or if the settings failed together.
    pub snippet: Option<String>,
}

struct Tuner<'a> {
    trainer: Trainer<'a>,
    results: Results,
    progress: Box<dyn Progress>,
}

impl Tuner<'_> {
    fn time(&mut self, trials: &[Trial], name: impl Fn(&Trial) -> String) -> Result<Vec<Step<Timing>>> {
        self.trainer.run(trials, |trial| {
            self.progress.update(&format!("{}: {}", title("tune-workload", trial.workload), name(trial)));
        })
    }

    fn run(&mut self, trials: Vec<Trial>) -> Result<()> {
        let steps = self.time(&trials, |trial| tune::setting_title(trial.setting))?;
        self.results.record(trials, steps);
        Ok(())
    }

    /// Returns the version of the torch that ran.
    fn try_each_setting(&mut self, env: &Env) -> Result<String> {
        self.run(self.results.trials_of_defaults())?;
        let torch = self.results.accept_defaults(&env.root)?;
        for round in ROUNDS {
            self.run(self.results.trials_of_round(round))?;
        }
        Ok(torch)
    }

    fn try_together(&mut self, workloads: &mut [Tuned], snippet: &str) -> Result<()> {
        let trials = self.results.trials_of_snippet(workloads, snippet);
        let steps = self.time(&trials, |_| msg!("tune-together").to_string())?;
        self.results.judge_snippet(workloads, &steps);
        Ok(())
    }
}

/// On one card. `compile` adds torch.compile to the settings.
pub fn tune(context: &Context, options: &CardOptions, compile: bool) -> Result<(Report, Option<Problem>)> {
    let observation = Observation::start(Detail::Usage);
    let env = env::for_reading(options.env.as_deref(), Path::new("."))?;
    let one_card = CardOptions { count: Some(Count::Exactly(1)), ..options.clone() };
    let grant = cards::acquire(context, &one_card.claim("torchup tune"), observation.finish())?;
    let (machine, device) = (&grant.machine, grant.devices[0]);
    let (gpu, uuid) = (&machine.gpus[device.gpu], device.uuid(&machine.gpus).unwrap_or_default());
    // So that Ctrl-C leaves no temporary files.
    interrupt::defer();
    let installed = env::packages::family(&env).remove("torch");
    let results = Results::new(Rig {
        torch: installed.map_or(MajorMinor::new(2, 0), |torch| version::series(&torch.version)),
        capability: gpu.capability.get(),
        cores: machine.system.cores,
        windows: cfg!(windows),
        compile,
    });
    let progress = context.progress(msg!("tune-progress", index = gpu.index));
    let trainer = Trainer::new(&env, uuid, &results.expected_snippets(), context.storage()?)?;
    let mut tuner = Tuner { trainer, results, progress };
    let torch = tuner.try_each_setting(&env)?;
    let mut workloads = WORKLOADS.map(|workload| tuner.results.tuned(workload));
    let mut paid = tune::paid_alone(&workloads);
    let snippet =
        tune::snippet(&tuner.results.rig, &paid, &|setting| Some(tune::setting_note(&workloads, setting)));
    if !paid.is_empty() {
        tuner.try_together(&mut workloads, &snippet)?;
    }
    drop(tuner);

    let problem = tune::fail_together(&workloads)
        .then(|| Problem::failed(msg!("tune-fail-together")).hint(msg!("tune-fail-together-hint")));
    if problem.is_none() && !paid.is_empty() && !tune::pay_together(&workloads) {
        context.warn(msg!("tune-no-gain-together"));
        paid.clear();
    }
    let report = Report {
        gpu: gpu.index,
        name: gpu.name.value().cloned(),
        env: env.root.clone(),
        torch,
        workloads: workloads.into(),
        snippet: (!paid.is_empty() && problem.is_none()).then_some(snippet),
        paid,
    };
    Ok((report, problem))
}
