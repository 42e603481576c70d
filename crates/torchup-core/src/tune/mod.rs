//! Which settings `tune` tries, and which of them paid.

mod results;
mod snippet;
#[cfg(test)]
mod tests;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use results::{
    Outcome, Results, Tuned, fail_together, paid_alone, pay_together, setting_note, setting_title,
};
pub use snippet::{opening, snippet};

use crate::bench::timing;
use crate::machine::Capability;
use crate::message::Message;
use crate::msg;
use crate::version::MajorMinor;

/// A smaller gain is not worth a line of code, however steady.
const LEAST_GAIN: f64 = 0.03;
const LEAST_MEMORY_SAVED: f64 = 0.05;
/// bfloat16 costs a few percent at most. Beyond this the model computes something else.
const LARGEST_ERROR: f64 = 0.15;
const MOST_WORKERS: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    Conv,
    Transformer,
    /// The convolutional step, fed by a DataLoader.
    Loading,
}

pub const WORKLOADS: [Workload; 3] = [Workload::Conv, Workload::Transformer, Workload::Loading];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Setting {
    Tf32,
    MixedPrecision,
    CudnnBenchmark,
    ChannelsLast,
    FusedOptimizer,
    Compile,
    ExpandableSegments,
    Workers,
    Pinning,
    Prefetch,
}

use Setting::{
    ChannelsLast, Compile, CudnnBenchmark, ExpandableSegments, FusedOptimizer, MixedPrecision, Pinning,
    Prefetch, Tf32, Workers,
};

/// Each list runs in one process. A setting that cannot be undone comes last or alone: cuDNN keeps the
/// algorithm that it first chose for a shape, and the allocator is set up once. `None` is the defaults
/// again, to show how far two runs of the same code differ.
pub const ROUNDS: [&[Option<Setting>]; 4] = [
    &[
        None,
        Some(MixedPrecision),
        Some(ChannelsLast),
        Some(FusedOptimizer),
        Some(Workers),
        Some(Pinning),
        Some(Prefetch),
        Some(Tf32),
    ],
    &[Some(CudnnBenchmark)],
    &[Some(ExpandableSegments)],
    &[Some(Compile)],
];

impl Workload {
    /// Those that can make a difference to it.
    pub fn settings(self) -> &'static [Setting] {
        match self {
            Self::Conv => &[
                Tf32,
                MixedPrecision,
                CudnnBenchmark,
                ChannelsLast,
                FusedOptimizer,
                Compile,
                ExpandableSegments,
            ],
            Self::Transformer => &[Tf32, MixedPrecision, FusedOptimizer, Compile, ExpandableSegments],
            Self::Loading => &[Workers, Pinning, Prefetch],
        }
    }
}

/// The card, the torch and the host that are being tuned.
#[derive(Debug, Clone)]
pub struct Rig {
    pub torch: MajorMinor,
    pub capability: Option<Capability>,
    pub cores: usize,
    pub windows: bool,
    /// Whether torch.compile was asked for.
    pub compile: bool,
}

impl Rig {
    fn is_ampere_or_later(&self) -> bool {
        self.capability >= Some(Capability(80))
    }

    fn has_bfloat16(&self) -> bool {
        self.is_ampere_or_later() && self.torch >= MajorMinor::new(1, 10)
    }

    /// One core is left for the training loop.
    pub fn workers(&self) -> usize {
        self.cores.saturating_sub(1).clamp(1, MOST_WORKERS)
    }

    pub fn why_not(&self, setting: Setting) -> Option<Message> {
        let since = match setting {
            MixedPrecision | ChannelsLast => MajorMinor::new(1, 6),
            Tf32 | Prefetch => MajorMinor::new(1, 7),
            FusedOptimizer | Compile => MajorMinor::new(2, 0),
            ExpandableSegments => MajorMinor::new(2, 1),
            CudnnBenchmark | Workers | Pinning => MajorMinor::new(0, 0),
        };
        match setting {
            _ if self.torch < since => Some(msg!("tune-needs-torch", version = since)),
            Tf32 if !self.is_ampere_or_later() => Some(msg!("tune-needs-ampere")),
            ExpandableSegments if self.windows => Some(msg!("tune-not-on-windows")),
            Compile if self.capability < Some(Capability(70)) => Some(msg!("tune-needs-volta")),
            Compile if !self.compile => Some(msg!("tune-compile-not-asked")),
            _ => None,
        }
    }
}

/// One workload under one snippet.
#[derive(Debug, Clone, Serialize)]
pub struct Trial {
    pub workload: Workload,
    #[serde(skip)]
    pub setting: Option<Setting>,
    pub source: String,
    /// `None` has the probe choose it.
    pub batch: Option<u32>,
}

impl Setting {
    /// The loader's settings build on one another, and each is judged by what it adds.
    pub fn base(self) -> Option<Self> {
        match self {
            Pinning => Some(Workers),
            Prefetch => Some(Pinning),
            _ => None,
        }
    }

    pub fn with_its_bases(self) -> Vec<Self> {
        std::iter::successors(Some(self), |setting| setting.base()).collect()
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct Timing {
    pub torch: String,
    pub batch: u32,
    /// For one step, each the mean of a run of steps.
    pub seconds: Vec<f64>,
    pub first_step: f64,
    /// The peak that torch reserved, in bytes.
    pub memory: u64,
    /// Of the model's output, relative to float64's.
    pub error: f64,
}

impl Timing {
    pub fn median(&self) -> f64 {
        timing::median(&self.seconds)
    }

    pub fn is_inaccurate(&self) -> bool {
        self.error.is_nan() || self.error > LARGEST_ERROR
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Faster,
    SavesMemory,
    NoGain,
    Slower,
    Inaccurate,
}

/// A timing against those of the code without the setting.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
pub struct Gain {
    pub step_seconds: f64,
    pub first_step_seconds: f64,
    /// 2 is twice as fast.
    pub speedup: f64,
    /// As a share: the spread within both timings, and between the runs without the setting.
    pub noise: f64,
    /// The peak that torch reserved.
    pub memory_bytes: u64,
    /// Of the model's output, relative to float64's.
    pub error: f64,
    pub verdict: Verdict,
}

impl Gain {
    /// A gain must be twice its noise. `without` is not empty.
    pub fn of(with: &Timing, without: &[&Timing]) -> Self {
        let medians: Vec<f64> = without.iter().map(|timing| timing.median()).collect();
        let usual = timing::median(&medians);
        let between = medians.iter().map(|median| (median / usual - 1.0).abs()).fold(0.0, f64::max);
        let within = without.iter().map(|timing| timing::spread(&timing.seconds)).fold(0.0, f64::max);
        let noise = timing::spread(&with.seconds).hypot(within).hypot(between);
        let (speedup, margin) = (usual / with.median(), 1.0 + LEAST_GAIN.max(2.0 * noise));
        let least_memory = without.iter().map(|timing| timing.memory).min().unwrap_or(0);
        let verdict = match speedup {
            _ if with.is_inaccurate() => Verdict::Inaccurate,
            speedup if speedup > margin => Verdict::Faster,
            speedup if speedup < 1.0 / margin => Verdict::Slower,
            _ if (with.memory as f64) < least_memory as f64 * (1.0 - LEAST_MEMORY_SAVED) => {
                Verdict::SavesMemory
            }
            _ => Verdict::NoGain,
        };
        Self {
            step_seconds: with.median(),
            first_step_seconds: with.first_step,
            speedup,
            noise,
            memory_bytes: with.memory,
            error: with.error,
            verdict,
        }
    }

    /// Memory counts only for the settings that are about it: elsewhere it is the allocator's chance.
    pub fn of_setting(setting: Setting, with: &Timing, without: &[&Timing]) -> Self {
        let mut gain = Self::of(with, without);
        if gain.verdict == Verdict::SavesMemory && ![ExpandableSegments, MixedPrecision].contains(&setting) {
            gain.verdict = Verdict::NoGain;
        }
        gain
    }

    pub fn paid(&self) -> bool {
        matches!(self.verdict, Verdict::Faster | Verdict::SavesMemory)
    }
}

/// The settings that paid on some workload and were inaccurate on none.
pub fn paying(gains: &[(Setting, &Gain)]) -> Vec<Setting> {
    let mut settings: Vec<Setting> = Vec::new();
    for (setting, _) in gains.iter().filter(|(_, gain)| gain.paid()) {
        let is_unsound =
            gains.iter().any(|(other, gain)| other == setting && gain.verdict == Verdict::Inaccurate);
        // Without workers, torch refuses a prefetch factor.
        let lacks_workers = *setting == Prefetch && !settings.contains(&Workers);
        if !is_unsound && !lacks_workers && !settings.contains(setting) {
            settings.push(*setting);
        }
    }
    settings
}
