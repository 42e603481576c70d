//! Single cards: lost, cut into MIG slices, or too full to launch on.

use super::remedy::{driver_log, lines};
use super::{cuda_error, nvml_error};
use crate::check::snapshot::Snapshot;
use crate::check::{Finding, Layer, Outcome, Severity, Who};
use crate::fault::Code;
use crate::machine::visible::Device;
use crate::machine::{Gpu, Reading};
use crate::message::Message;
use crate::proof::{LEAST_FREE_MEMORY, why_busy};
use crate::{msg, text};

const VISIBLE: &str = crate::check::scripts::VARIABLE;

/// A card that is only denied to us belongs to another's job.
fn is_lost(gpu: &Gpu) -> bool {
    matches!(gpu.uuid, Reading::Failed(_) | Reading::TimedOut)
        || gpu.memory == Reading::Failed(nvml_error::GPU_IS_LOST)
}

fn fell_off(summary: Message) -> Finding {
    Finding::error(Code::GpuFellOffBus, Layer::Hardware, summary)
}

fn check_the_hardware(snapshot: &Snapshot, finding: Finding) -> Finding {
    finding.step(Who::Administrator, msg!("doctor-lost-fix"), [driver_log(snapshot)])
}

pub fn lost(snapshot: &Snapshot, severity: Severity) -> Option<Finding> {
    let (lost, well): (Vec<&Gpu>, Vec<&Gpu>) = snapshot.machine.gpus.iter().partition(|gpu| is_lost(gpu));
    lost.first()?;
    let mut finding = fell_off(msg!("doctor-lost", gpus = text::list(lost.iter().map(|gpu| gpu.index))));
    let uuids = text::join(well.iter().filter_map(|gpu| gpu.uuid.value()), ",");
    // A list that is already set may be a scheduler's, and is never widened.
    if !uuids.is_empty() && snapshot.survey.variable(VISIBLE).is_none() {
        finding = finding.step(
            Who::User,
            msg!("doctor-lost-leave-out"),
            [snapshot.survey.shell.set(VISIBLE, &uuids)],
        );
    }
    Some(check_the_hardware(snapshot, finding).severity(severity))
}

pub fn all_lost(snapshot: &Snapshot) -> Option<Finding> {
    if snapshot.nvml_code() == Some(nvml_error::GPU_IS_LOST) {
        return Some(check_the_hardware(snapshot, fell_off(msg!("doctor-lost-some"))));
    }
    let says_lost = |gpu: &Gpu| gpu.uuid == Reading::Failed(nvml_error::GPU_IS_LOST);
    if snapshot.machine.gpus.iter().all(says_lost) { lost(snapshot, Severity::Error) } else { None }
}

pub fn no_mig_instance(snapshot: &Snapshot) -> Option<Finding> {
    let gpus = &snapshot.machine.gpus;
    let is_empty = |gpu: &Gpu| gpu.mig.as_ref().is_some_and(Vec::is_empty);
    let no_device = snapshot.cuda.failure.is_none() || snapshot.cuda.code() == Some(cuda_error::NO_DEVICE);
    let fits = gpus.iter().all(is_empty) || snapshot.survey.variable(VISIBLE).is_none();
    if !no_device || !fits {
        return None;
    }
    let empty = gpus.iter().find(|gpu| is_empty(gpu))?;
    let commands = [
        format!("nvidia-smi mig -i {} -lgip", empty.index),
        format!("sudo nvidia-smi mig -i {} -cgi 0 -C", empty.index),
    ];
    let finding =
        Finding::error(Code::MigMisconfigured, Layer::CudaInit, msg!("doctor-mig-empty", gpu = empty.index));
    Some(finding.step(Who::Administrator, msg!("doctor-mig-create"), commands))
}

fn visible_devices(snapshot: &Snapshot) -> Vec<Device> {
    snapshot.survey.visibility(&snapshot.cuda).devices(&snapshot.machine.gpus)
}

/// torch counts cards through NVML and uses them through CUDA, and asserts when the two counts differ.
pub fn several_slices(snapshot: &Snapshot) -> Option<Finding> {
    let gpus = &snapshot.machine.gpus;
    let visible = crate::machine::visible::Visibility {
        listed_by_cuda: None,
        ..snapshot.survey.visibility(&snapshot.cuda)
    }
    .devices(gpus);
    if visible.len() < 2 {
        return None;
    }
    let slice = visible.iter().find(|device| device.slice.is_some())?.uuid(gpus)?;
    let finding = Finding::warning(
        Code::MigMisconfigured,
        Layer::CudaInit,
        msg!("doctor-mig-several", count = visible.len()),
    );
    Some(finding.step(Who::User, msg!("doctor-mig-choose"), [snapshot.survey.shell.set(VISIBLE, slice)]))
}

pub fn full(summary: Message) -> Finding {
    Finding::error(Code::GpuOutOfMemory, Layer::Kernel, summary).step(
        Who::User,
        msg!("doctor-full-fix"),
        lines(&["torchup gpus"]),
    )
}

pub fn why_nothing_ran(snapshot: &Snapshot) -> Vec<Outcome> {
    let (gpus, visible) = (&snapshot.machine.gpus, visible_devices(snapshot));
    let reasons: Vec<Message> = visible.iter().filter_map(|&device| why_busy(gpus, device)).collect();
    let why =
        if reasons.is_empty() { msg!("not-run-cards-busy").to_string() } else { text::join(&reasons, "; ") };
    let is_full = |device: &Device| {
        gpus[device.gpu].memory.get().is_some_and(|memory| memory.free < LEAST_FREE_MEMORY.min(memory.used))
    };
    let warning = (!visible.is_empty() && visible.iter().all(is_full)).then(|| {
        let finding = full(msg!("doctor-full")).severity(Severity::Warning);
        reasons.iter().fold(finding, |finding, reason| finding.evidence(msg!("doctor-label-found"), reason))
    });
    let skipped = Outcome::skipped(Layer::Kernel, super::named(&why));
    warning.map(Outcome::from).into_iter().chain([skipped]).collect()
}
