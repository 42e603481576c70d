//! The trials so far: which to run next, and what each setting did.

use std::path::Path;

use schemars::JsonSchema;
use serde::Serialize;

use super::{Gain, ROUNDS, Rig, Setting, Timing, Trial, Verdict, WORKLOADS, Workload, paying, snippet};
use crate::message::{Message, title};
use crate::problem::{Problem, Result};
use crate::{msg, text, version};

/// A timing, or why the trial failed.
type Step = Result<Timing, String>;

#[derive(Debug, Serialize, JsonSchema)]
pub struct Tuned {
    pub workload: Workload,
    pub batch: Option<u32>,
    pub defaults: Outcome,
    pub settings: Vec<Tried>,
    /// The snippet itself, against the defaults.
    pub together: Option<Outcome>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Tried {
    pub setting: Setting,
    /// The setting that it is added to and compared with; null for the defaults.
    pub on_top_of: Option<Setting>,
    #[serde(flatten)]
    pub outcome: Outcome,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum Outcome {
    Measured(Gain),
    Failed { reason: String },
    NotRun { reason: Message },
}

impl Outcome {
    pub fn gain(&self) -> Option<&Gain> {
        if let Self::Measured(gain) = self { Some(gain) } else { None }
    }
}

pub fn setting_title(setting: Option<Setting>) -> String {
    setting.map_or_else(|| msg!("tune-defaults").to_string(), |setting| title("tune-setting", setting))
}

pub struct Results {
    pub rig: Rig,
    done: Vec<(Trial, Step)>,
}

impl Results {
    pub fn new(rig: Rig) -> Self {
        Self { rig, done: Vec::new() }
    }

    pub fn record(&mut self, trials: Vec<Trial>, steps: Vec<Step>) {
        self.done.extend(trials.into_iter().zip(steps));
    }

    fn steps(&self, workload: Workload, setting: Option<Setting>) -> impl Iterator<Item = &Step> {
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
            source: snippet(&self.rig, &settings, &|_| None),
            batch: self.batch(workload),
        }
    }

    /// These come first: they fix the batches, and tell the version that all else is written for.
    pub fn trials_of_defaults(&self) -> Vec<Trial> {
        [Workload::Conv, Workload::Transformer].map(|workload| self.trial(workload, None)).into()
    }

    /// Fails unless the defaults trained correctly in `env`. Returns the version of the torch that ran.
    pub fn accept_defaults(&mut self, env: &Path) -> Result<String> {
        let Some(torch) = self.done.iter().find_map(|(_, step)| Some(step.as_ref().ok()?.torch.clone()))
        else {
            let reason =
                self.done.iter().find_map(|(_, step)| step.as_ref().err()).cloned().unwrap_or_default();
            let problem = Problem::failed(msg!("tune-cannot-train", path = env.display()));
            return Err(problem.detail(reason).refer(msg!("hint-doctor")));
        };
        if let Some(wrong) = self.done.iter().flat_map(|(_, step)| step).find(|timing| timing.is_inaccurate())
        {
            let problem =
                Problem::failed(msg!("tune-defaults-wrong", error = format!("{:.0e}", wrong.error)));
            return Err(problem.hint(msg!("bench-wrong-hint")));
        }
        self.rig.torch = torch.parse().map_or(self.rig.torch, |torch| version::series(&torch));
        Ok(torch)
    }

    /// Those of a round's settings that can apply, on each workload whose defaults ran.
    pub fn trials_of_round(&self, round: &[Option<Setting>]) -> Vec<Trial> {
        let pairs = round.iter().flat_map(|setting| WORKLOADS.map(|workload| (workload, *setting)));
        let applies = |&(workload, setting): &(Workload, Option<Setting>)| {
            let fits =
                |setting| workload.settings().contains(&setting) && self.rig.why_not(setting).is_none();
            self.batch(workload).is_some() && setting.is_none_or(fits)
        };
        pairs.filter(applies).map(|(workload, setting)| self.trial(workload, setting)).collect()
    }

    fn outcome(&self, workload: Workload, setting: Option<Setting>, step: Option<&Step>) -> Outcome {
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

    pub fn tuned(&self, workload: Workload) -> Tuned {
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

    /// The very text that will be printed, on each workload that has defaults to compare with.
    pub fn trials_of_snippet(&self, workloads: &[Tuned], snippet: &str) -> Vec<Trial> {
        let sound = workloads.iter().filter(|tuned| tuned.defaults.gain().is_some());
        sound.map(|tuned| Trial { source: snippet.to_owned(), ..self.trial(tuned.workload, None) }).collect()
    }

    /// Takes the steps of [`Self::trials_of_snippet`].
    pub fn judge_snippet(&self, workloads: &mut [Tuned], steps: &[Step]) {
        let sound = workloads.iter_mut().filter(|tuned| tuned.defaults.gain().is_some());
        for (tuned, step) in sound.zip(steps) {
            tuned.together = Some(self.outcome(tuned.workload, None, Some(step)));
        }
    }

    /// How each process after the first will start. The last one's settings are a guess.
    pub fn expected_snippets(&self) -> Vec<String> {
        let rig = &self.rig;
        let is_possible = |setting: &Setting| rig.why_not(*setting).is_none();
        let firsts =
            ROUNDS.iter().map(|round| round[0]).filter(|first| first.as_ref().is_none_or(is_possible));
        let together = Some(Setting::ExpandableSegments).filter(is_possible);
        firsts.chain([together]).map(|first| snippet(rig, first.as_slice(), &|_| None)).collect()
    }
}

fn gains(workloads: &[Tuned]) -> impl Iterator<Item = (Workload, Setting, &Gain)> {
    workloads.iter().flat_map(|tuned| {
        tuned.settings.iter().filter_map(|tried| Some((tuned.workload, tried.setting, tried.outcome.gain()?)))
    })
}

/// What a setting did to each workload, for the comment over its line.
pub fn setting_note(workloads: &[Tuned], setting: Setting) -> String {
    let effects = gains(workloads).filter(|(_, tried, _)| *tried == setting).map(|(workload, _, gain)| {
        let effect = match gain.verdict {
            Verdict::Faster | Verdict::Slower => format!("{:.2}x", gain.speedup),
            verdict => title("tune-verdict", verdict),
        };
        format!("{} {effect}", title("tune-workload", workload))
    });
    text::list(effects)
}

/// The settings that paid on some workload, and failed on none.
pub fn paid_alone(workloads: &[Tuned]) -> Vec<Setting> {
    let has_failed = |setting: Setting| {
        let mut tried = workloads.iter().flat_map(|tuned| &tuned.settings);
        tried.any(|tried| tried.setting == setting && matches!(tried.outcome, Outcome::Failed { .. }))
    };
    let sound = gains(workloads)
        .map(|(_, setting, gain)| (setting, gain))
        .filter(|(setting, _)| !has_failed(*setting));
    paying(&sound.collect::<Vec<_>>())
}

/// Whether the snippet failed, or computed something else, on some workload.
pub fn fail_together(workloads: &[Tuned]) -> bool {
    let mut outcomes = workloads.iter().filter_map(|tuned| tuned.together.as_ref());
    outcomes.any(|outcome| outcome.gain().is_none_or(|gain| gain.verdict == Verdict::Inaccurate))
}

pub fn pay_together(workloads: &[Tuned]) -> bool {
    workloads.iter().any(|tuned| tuned.together.as_ref().and_then(Outcome::gain).is_some_and(Gain::paid))
}
