//! `torchup tune`: measure which PyTorch settings pay on this card.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Serialize;
use torchup_core::env::Env;
use torchup_core::lease::Count;
use torchup_core::message::Message;
use torchup_core::problem::{Exit, Problem, Result};
use torchup_core::tune::{self, Gain, ROUNDS, Rig, Setting, Timing, Trial, Verdict, WORKLOADS, Workload};
use torchup_core::version::{self, MajorMinor};
use torchup_core::{msg, text};
use torchup_host::driver::{Detail, Observation};
use torchup_host::process::interrupt;
use torchup_host::python::measure::{Step, Trainer};
use torchup_host::{env, places};

use crate::args::options::Global;
use crate::measure::{MeasureOptions, title};
use crate::render::{self, chart, table};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    measure: MeasureOptions,
    #[arg(long)]
    compile: bool,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Report {
    /// The card's index.
    gpu: u32,
    name: Option<String>,
    env: PathBuf,
    torch: String,
    workloads: Vec<Tuned>,
    /// The settings in the snippet.
    paid: Vec<Setting>,
    /// Python. Null if nothing paid, or if the settings failed together.
    snippet: Option<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
struct Tuned {
    workload: Workload,
    batch: Option<u32>,
    defaults: Outcome,
    settings: Vec<Tried>,
    /// The snippet itself, against the defaults.
    together: Option<Outcome>,
}

#[derive(Debug, Serialize, JsonSchema)]
struct Tried {
    setting: Setting,
    /// The setting that it is added to and compared with; null for the defaults.
    on_top_of: Option<Setting>,
    #[serde(flatten)]
    outcome: Outcome,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(tag = "status", rename_all = "snake_case")]
enum Outcome {
    Measured(Gain),
    Failed { reason: String },
    NotRun { reason: Message },
}

impl Outcome {
    fn gain(&self) -> Option<&Gain> {
        if let Self::Measured(gain) = self { Some(gain) } else { None }
    }
}

struct Tuner<'a> {
    env: &'a Env,
    trainer: Trainer<'a>,
    rig: Rig,
    done: Vec<(Trial, Step<Timing>)>,
    progress: render::Progress,
}

fn setting_title(setting: Option<Setting>) -> String {
    setting.map_or_else(|| msg!("tune-defaults").to_string(), |setting| title("tune-setting", setting))
}

impl Tuner<'_> {
    fn steps(&self, workload: Workload, setting: Option<Setting>) -> impl Iterator<Item = &Step<Timing>> {
        let is_it = move |(trial, _): &&(Trial, _)| (trial.workload, trial.setting) == (workload, setting);
        self.done.iter().filter(is_it).map(|(_, step)| step)
    }

    fn timings(&self, workload: Workload, setting: Option<Setting>) -> Vec<&Timing> {
        self.steps(workload, setting).flatten().collect()
    }

    fn batch(&self, workload: Workload) -> Option<u32> {
        let model = if workload == Workload::Loading { Workload::Conv } else { workload };
        self.timings(model, None).first().map(|timing| timing.batch)
    }

    fn trial(&self, workload: Workload, setting: Option<Setting>) -> Trial {
        let settings = setting.map(Setting::with_its_bases).unwrap_or_default();
        Trial {
            workload,
            setting,
            source: tune::snippet(&self.rig, &settings, &|_| None),
            batch: self.batch(workload),
        }
    }

    fn time(&mut self, trials: &[Trial], name: impl Fn(&Trial) -> String) -> Result<Vec<Step<Timing>>> {
        self.trainer.run(trials, |trial| {
            self.progress.update(&format!("{}: {}", title("tune-workload", trial.workload), name(trial)));
        })
    }

    fn run(&mut self, trials: Vec<Trial>) -> Result<()> {
        let steps = self.time(&trials, |trial| setting_title(trial.setting))?;
        self.done.extend(trials.into_iter().zip(steps));
        Ok(())
    }

    /// The defaults come first: they fix the batches, and tell the version that all else is written for.
    fn try_all(&mut self) -> Result<String> {
        self.run([Workload::Conv, Workload::Transformer].map(|workload| self.trial(workload, None)).into())?;
        let Some(torch) = self.done.iter().find_map(|(_, step)| Some(step.as_ref().ok()?.torch.clone()))
        else {
            let reason =
                self.done.iter().find_map(|(_, step)| step.as_ref().err()).cloned().unwrap_or_default();
            let problem = Problem::failed(msg!("tune-cannot-train", path = self.env.root.display()));
            return Err(problem.detail(reason).refer(msg!("hint-doctor")));
        };
        if let Some(wrong) = self.done.iter().flat_map(|(_, step)| step).find(|timing| timing.is_inaccurate())
        {
            let problem =
                Problem::failed(msg!("tune-defaults-wrong", error = format!("{:.0e}", wrong.error)));
            return Err(problem.hint(msg!("bench-wrong-hint")));
        }
        self.rig.torch = torch.parse().map_or(self.rig.torch, |torch| version::series(&torch));
        for round in ROUNDS {
            let pairs = round.iter().flat_map(|setting| WORKLOADS.map(|workload| (workload, *setting)));
            let applies = |&(workload, setting): &(Workload, Option<Setting>)| {
                let fits =
                    |setting| workload.settings().contains(&setting) && self.rig.why_not(setting).is_none();
                self.batch(workload).is_some() && setting.is_none_or(fits)
            };
            self.run(
                pairs.filter(applies).map(|(workload, setting)| self.trial(workload, setting)).collect(),
            )?;
        }
        Ok(torch)
    }

    fn outcome(&self, workload: Workload, setting: Option<Setting>, step: Option<&Step<Timing>>) -> Outcome {
        let without = self.timings(workload, setting.and_then(Setting::base));
        match (step, setting) {
            (Some(Err(reason)), _) => Outcome::Failed { reason: reason.trim().to_owned() },
            (Some(Ok(timing)), Some(setting)) if !without.is_empty() => {
                Outcome::Measured(Gain::of_setting(setting, timing, &without))
            }
            (Some(Ok(timing)), None) if !without.is_empty() => Outcome::Measured(Gain::of(timing, &without)),
            _ => {
                let reason = setting.and_then(|setting| self.rig.why_not(setting));
                Outcome::NotRun { reason: reason.unwrap_or_else(|| msg!("tune-nothing-to-compare")) }
            }
        }
    }

    fn tuned(&self, workload: Workload) -> Tuned {
        let outcome = |setting| self.outcome(workload, setting, self.steps(workload, setting).next());
        let tried = |&setting: &Setting| Tried {
            setting,
            on_top_of: setting.base(),
            outcome: outcome(Some(setting)),
        };
        let mut defaults = outcome(None);
        // Its own runs are pooled, since it is what the others are compared with.
        if let Outcome::Measured(gain) = &mut defaults {
            (gain.step_seconds, gain.speedup, gain.verdict) =
                (gain.step_seconds * gain.speedup, 1.0, Verdict::NoGain);
        }
        let settings = workload.settings().iter().map(tried).collect();
        Tuned { workload, batch: self.batch(workload), defaults, settings, together: None }
    }

    /// Runs the very text that will be printed.
    fn try_together(&mut self, workloads: &mut [Tuned], snippet: &str) -> Result<()> {
        let mut sound: Vec<&mut Tuned> =
            workloads.iter_mut().filter(|tuned| tuned.defaults.gain().is_some()).collect();
        let trial =
            |tuned: &&mut Tuned| Trial { source: snippet.to_owned(), ..self.trial(tuned.workload, None) };
        let trials: Vec<Trial> = sound.iter().map(trial).collect();
        let steps = self.time(&trials, |_| msg!("tune-together").to_string())?;
        for (tuned, step) in sound.iter_mut().zip(steps) {
            tuned.together = Some(self.outcome(tuned.workload, None, Some(&step)));
        }
        Ok(())
    }
}

/// How each process after the first will start. The last one's settings are a guess.
fn expected_snippets(rig: &Rig) -> Vec<String> {
    let is_possible = |setting: &Setting| rig.why_not(*setting).is_none();
    let firsts = ROUNDS.iter().map(|round| round[0]).filter(|first| first.as_ref().is_none_or(is_possible));
    let together = Some(Setting::ExpandableSegments).filter(is_possible);
    firsts.chain([together]).map(|first| tune::snippet(rig, first.as_slice(), &|_| None)).collect()
}

fn gains(workloads: &[Tuned]) -> impl Iterator<Item = (Workload, Setting, &Gain)> {
    workloads.iter().flat_map(|tuned| {
        tuned.settings.iter().filter_map(|tried| Some((tuned.workload, tried.setting, tried.outcome.gain()?)))
    })
}

/// What a setting did to each workload, for the comment over its line.
fn note(workloads: &[Tuned], setting: Setting) -> String {
    let effects = gains(workloads).filter(|(_, tried, _)| *tried == setting).map(|(workload, _, gain)| {
        let effect = match gain.verdict {
            Verdict::Faster | Verdict::Slower => format!("{:.2}x", gain.speedup),
            verdict => title("tune-verdict", verdict),
        };
        format!("{} {effect}", title("tune-workload", workload))
    });
    text::list(effects)
}

fn show_workload(tuned: &Tuned) {
    let mut lines = vec![(setting_title(None), &tuned.defaults)];
    for tried in &tuned.settings {
        let plus = if tried.on_top_of.is_some() { "+ " } else { "" };
        lines.push((format!("{plus}{}", setting_title(Some(tried.setting))), &tried.outcome));
    }
    lines.extend(tuned.together.iter().map(|outcome| (msg!("tune-together").to_string(), outcome)));
    let fastest =
        lines.iter().filter_map(|(_, outcome)| Some(outcome.gain()?.step_seconds)).fold(f64::MAX, f64::min);
    let row = |(at, (name, outcome)): (usize, &(String, &Outcome))| {
        let gain = outcome.gain()?;
        let style = match gain.verdict {
            Verdict::Faster | Verdict::SavesMemory => render::GOOD,
            Verdict::NoGain => anstyle::Style::new(),
            Verdict::Slower | Verdict::Inaccurate => render::CAUTION,
        };
        let verdict =
            if at == 0 { String::new() } else { render::styled(style, title("tune-verdict", gain.verdict)) };
        Some(vec![
            name.clone(),
            format!("{} ms", chart::number(gain.step_seconds * 1e3)),
            format!("{:.2}x", gain.speedup),
            chart::noise(gain.noise),
            text::size(gain.memory_bytes),
            format!("{:.0e}", gain.error),
            format!("{} {verdict}", chart::bar(fastest / gain.step_seconds, style)),
        ])
    };
    let batch = tuned.batch.map(|batch| msg!("bench-batch", batch = batch).to_string());
    let name = text::list([title("tune-workload", tuned.workload)].into_iter().chain(batch));
    let titles = [
        msg!("column-step"),
        msg!("column-gain"),
        msg!("column-noise"),
        msg!("column-memory"),
        msg!("column-error"),
    ];
    let header: Vec<String> =
        [name].into_iter().chain(titles.map(|title| title.to_string())).chain([String::new()]).collect();
    render::out("");
    table::print(&header, &lines.iter().enumerate().filter_map(row).collect::<Vec<_>>());
    for (name, outcome) in &lines {
        let name = name.trim_start_matches("+ ");
        match outcome {
            Outcome::Measured(gain) if gain.first_step_seconds > 5.0 => {
                render::out(msg!(
                    "tune-first-step",
                    setting = name,
                    seconds = format!("{:.0}", gain.first_step_seconds)
                ));
            }
            Outcome::Measured(_) => {}
            Outcome::NotRun { reason } => {
                render::out(render::styled(
                    render::DIM,
                    msg!("tune-not-run", setting = name, reason = reason),
                ));
            }
            Outcome::Failed { reason } => {
                let lines = reason.lines().filter(|line| !line.trim().is_empty());
                let reason = text::join(
                    lines.take(if render::is_verbose() { usize::MAX } else { 2 }).map(text::printable),
                    "\n  ",
                );
                render::out(render::styled(
                    render::CAUTION,
                    msg!("tune-failed", setting = name, reason = reason),
                ));
            }
        }
    }
}

fn show(report: &Report) {
    let name = text::printable(report.name.as_deref().unwrap_or("?").trim_start_matches("NVIDIA "));
    render::row(format_args!("GPU {}", report.gpu), name);
    render::row(
        "torch",
        format_args!("{}, {}", text::printable(&report.torch), places::for_display(&report.env).display()),
    );
    report.workloads.iter().for_each(show_workload);
    render::out(format_args!("\n{}", msg!("tune-caveat")));
    match &report.snippet {
        Some(snippet) => {
            render::out(format_args!("\n# {}\n{}", msg!("tune-snippet-title"), snippet.trim_end()));
        }
        None if report.paid.is_empty() => render::out(msg!("tune-nothing-paid")),
        None => {}
    }
}

pub fn run(args: &Args, global: &Global) -> Result<Exit> {
    let observation = Observation::start(Detail::Usage);
    let env = env::for_reading(args.measure.env.as_deref(), Path::new("."))?;
    let grant = args.measure.claim(observation.finish(), Count::Exactly(1), "torchup tune")?;
    let (machine, device) = (&grant.machine, grant.devices[0]);
    let (gpu, uuid) = (&machine.gpus[device.gpu], device.uuid(&machine.gpus).unwrap_or_default());
    // So that Ctrl-C leaves no temporary files.
    interrupt::defer();
    let installed = env::packages::family(&env).remove("torch");
    let rig = Rig {
        torch: installed.map_or(MajorMinor::new(2, 0), |torch| version::series(&torch.version)),
        capability: gpu.capability.get(),
        cores: machine.system.cores,
        windows: cfg!(windows),
        compile: args.compile,
    };
    let progress = render::Progress::start(msg!("tune-progress", index = gpu.index));
    let trainer = Trainer::new(&env, uuid, &expected_snippets(&rig), global.storage()?)?;
    let mut tuner = Tuner { env: &env, trainer, rig, done: Vec::new(), progress };
    let torch = tuner.try_all()?;
    let mut workloads = WORKLOADS.map(|workload| tuner.tuned(workload));
    let has_failed = |setting: Setting| {
        let mut tried = workloads.iter().flat_map(|tuned| &tuned.settings);
        tried.any(|tried| tried.setting == setting && matches!(tried.outcome, Outcome::Failed { .. }))
    };
    let sound = gains(&workloads)
        .map(|(_, setting, gain)| (setting, gain))
        .filter(|(setting, _)| !has_failed(*setting));
    let mut paid = tune::paying(&sound.collect::<Vec<_>>());
    let snippet = tune::snippet(&tuner.rig, &paid, &|setting| Some(note(&workloads, setting)));
    if !paid.is_empty() {
        tuner.try_together(&mut workloads, &snippet)?;
    }
    drop(tuner);

    let is_unsound =
        |outcome: &Outcome| outcome.gain().is_none_or(|gain| gain.verdict == Verdict::Inaccurate);
    let problem = (workloads.iter().filter_map(|tuned| tuned.together.as_ref()).any(is_unsound))
        .then(|| Problem::failed(msg!("tune-fail-together")).hint(msg!("tune-fail-together-hint")));
    let pays = |tuned: &Tuned| tuned.together.as_ref().and_then(Outcome::gain).is_some_and(Gain::paid);
    if problem.is_none() && !paid.is_empty() && !workloads.iter().any(pays) {
        render::warn(msg!("tune-no-gain-together"));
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
    show(&report);
    Ok(render::finish(&report, problem.as_ref()))
}
