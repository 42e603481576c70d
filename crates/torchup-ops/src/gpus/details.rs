//! All that CUDA says of each card, its link, its ECC and its neighbours.

use schemars::JsonSchema;
use serde::Serialize;
use torchup_core::hardware::Details;
use torchup_core::hardware::peaks::Chip;
use torchup_core::machine::{Gpu, Interface};
use torchup_core::msg;
use torchup_host::driver;

use crate::Context;

#[derive(Debug, Serialize, JsonSchema)]
pub struct Detailed {
    pub bus_id: Option<String>,
    pub cuda_cores: Option<u32>,
    /// Theoretical, at the rated clock.
    pub fp32_teraflops: Option<f64>,
    /// Theoretical.
    pub memory_gigabytes_per_second: Option<f64>,
    #[serde(flatten)]
    pub details: Details,
}

/// For each of `shown`. The routes lead to `all`.
pub(super) fn observe(context: &Context, all: &[Gpu], shown: &[Gpu]) -> Vec<Detailed> {
    if shown.is_empty() {
        return Vec::new();
    }
    let (details, failure) = driver::details::observe(all);
    if let Some(failure) = failure {
        context.warn(msg!("details-no-cuda", reason = failure.describe(Interface::Cuda)));
    }
    let detail = |gpu: &Gpu| {
        let known = all.iter().zip(&details).find(|(other, _)| other.index == gpu.index);
        let details = known.map(|(_, details)| details.clone()).unwrap_or_default();
        if !gpu.is_lost()
            && let Some(count @ 1..) = details.ecc.and_then(|ecc| ecc.uncorrected_errors)
        {
            context.warn(msg!("details-ecc-errors", index = gpu.index, count = count));
        }
        let chip = Chip {
            name: gpu.display_name(),
            capability: gpu.capability.get(),
            attributes: &details.attributes,
        };
        let cores = chip.cores_per_multiprocessor().zip(details.attributes.get("multiprocessor_count"));
        Detailed {
            bus_id: gpu.bus_id.value().cloned(),
            cuda_cores: cores.map(|(each, count)| each.saturating_mul(count)),
            fp32_teraflops: chip.fp32(),
            memory_gigabytes_per_second: chip.memory(),
            details,
        }
    };
    shown.iter().map(detail).collect()
}
