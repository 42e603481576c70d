//! Whether CUDA works in this process's surroundings now, and on which cards.

use torchup_core::check::snapshot::{CudaProbe, KernelRun};
use torchup_core::env::{Env, EnvState};
use torchup_core::machine::visible::Device;
use torchup_core::machine::{Interface, Machine, Nvidia};
use torchup_core::msg;
use torchup_core::problem::{Problem, Result};
use torchup_core::proof::choose_cards;
use torchup_core::readiness::{Cards, Inputs, Readiness, Unproven, readiness};
use torchup_core::target::named_gpus;
use torchup_host::driver;
use torchup_host::driver::examine::{CudaExamination, first_listed};
use torchup_host::env::record::Record;
use torchup_host::env::state;

use crate::Context;
use crate::prove::withdraw;

/// CUDA starts in a child while other work goes on.
pub struct CudaCheck {
    examination: Option<CudaExamination>,
    probe: Option<CudaProbe>,
}

/// `devices` are the cards that the user has named, and `cuda` is what CUDA did.
pub(crate) fn cards(machine: &Machine, devices: &[String], cuda: &CudaProbe) -> Cards {
    let gpus = &machine.gpus;
    let Ok(chosen) = choose_cards(gpus, &driver::visibility(gpus), devices) else {
        return if machine.nvidia() == Nvidia::DriverFailed { Cards::CudaFails } else { Cards::None };
    };
    if !cuda.started() || !matches!(cuda.kernel, KernelRun::Passed { .. } | KernelRun::NotRun) {
        return Cards::CudaFails;
    }
    // A sandbox can hide some cards from CUDA, and leave them all to NVML.
    let is_listed = |device: &&Device| {
        device.slice.is_some() || cuda.gpus.iter().any(|listed| listed.uuid == gpus[device.gpu].uuid)
    };
    let uuids_on = |index: Option<u32>| {
        let visible = chosen.visible.iter().filter(is_listed);
        let on_it = visible.filter(|device| index.is_none_or(|index| gpus[device.gpu].index == index));
        on_it.filter_map(|device| device.uuid(gpus)).map(str::to_owned).collect()
    };
    let uuids = match named_gpus(gpus, devices) {
        Ok(named) if !devices.is_empty() => named.iter().map(|gpu| uuids_on(Some(gpu.index))).collect(),
        _ => vec![uuids_on(None)],
    };
    Cards::Working { driver: machine.driver.version.as_ref().map(ToString::to_string), uuids }
}

impl CudaCheck {
    pub fn start() -> Self {
        Self { examination: Some(CudaExamination::start(&[])), probe: None }
    }

    /// For work that may never need it. It starts when it is first asked.
    pub fn later() -> Self {
        Self { examination: None, probe: None }
    }

    fn probe(&mut self) -> &mut CudaProbe {
        let Self { examination, probe } = self;
        probe.get_or_insert_with(|| {
            examination.get_or_insert_with(|| CudaExamination::start(&[])).listing(driver::time_limit())
        })
    }

    /// NVML can work where CUDA cannot, as in a sandbox, and that should cost nobody a download.
    pub(crate) fn require_start(&mut self, machine: &Machine, devices: &[String]) -> Result<()> {
        choose_cards(&machine.gpus, &driver::visibility(&machine.gpus), devices)?;
        let failure = self.probe().failure.clone();
        self.examination = None;
        failure.map_or(Ok(()), |failure| {
            let problem =
                Problem::failed(msg!("setup-cuda-does-not-start")).detail(failure.describe(Interface::Cuda));
            Err(problem.refer(msg!("hint-doctor")).hint(msg!("hint-describe")))
        })
    }

    /// It runs one small kernel, on a card that has room for it.
    pub fn cards(&mut self, machine: &Machine, devices: &[String]) -> Cards {
        if machine.nvidia() != Nvidia::Working {
            return cards(machine, devices, &CudaProbe::default());
        }
        let usable = choose_cards(&machine.gpus, &driver::visibility(&machine.gpus), devices);
        let card = first_listed(machine, &usable.map(|cards| cards.usable).unwrap_or_default(), self.probe());
        if let Some(((ordinal, gpu), examination)) = card.zip(self.examination.take()) {
            self.probe().kernel = examination.launch(ordinal, gpu);
        }
        cards(machine, devices, self.probe())
    }
}

/// Reads the env while `cards` asks CUDA, which it does only if there is a proof to recall. If CUDA
/// fails, the proof is withdrawn.
pub fn readiness_now(
    context: &Context,
    env: &Env,
    inputs: Option<&Inputs>,
    cards: impl FnOnce() -> Cards,
) -> Result<(EnvState, Readiness)> {
    let has_proof = Record::read(&env.root)?.is_some_and(|record| record.proof.is_some());
    let (state, cards) = std::thread::scope(|scope| {
        let reading = scope.spawn(|| state::read(env));
        let cards = if has_proof { cards() } else { Cards::None };
        (reading.join().unwrap_or_else(|_| Err(Problem::failed(msg!("doctor-inspection-crashed")))), cards)
    });
    let state = state?;
    let readiness = readiness(&state, inputs, &cards);
    if readiness == Readiness::Unproven(Unproven::CudaFails) {
        withdraw(context, &env.root);
    }
    Ok((state, readiness))
}
