//! The samples for a live view.

use std::collections::HashMap;
use std::time::Duration;

use torchup_core::machine::{Gpu, Nvidia, Reading};
use torchup_core::msg;
use torchup_core::problem::{Exit, Problem, Result};
use torchup_core::target::named_gpus;
use torchup_core::version::DriverVersion;
use torchup_host::driver::feed::{self, Sample};
use torchup_host::driver::{self, Detail};
use torchup_host::process::table;
use torchup_host::system;

const INTERVALS: (Duration, Duration) = (Duration::from_millis(100), Duration::from_mins(1));

pub struct Watched {
    pub hostname: String,
    pub driver: Option<DriverVersion>,
    pub gpus: Vec<Gpu>,
}

/// Samples the cards in the background, until `on_sample` returns false.
pub fn start(
    devices: &[String],
    interval: Duration,
    on_sample: impl FnMut(Sample) -> bool + Send + 'static,
) -> Result<Watched> {
    if !(INTERVALS.0..=INTERVALS.1).contains(&interval) {
        return Err(Problem::bad_input(msg!("watch-interval-wrong")));
    }
    let machine = driver::observe(Detail::Identity);
    match machine.nvidia() {
        Nvidia::Working if machine.driver.failures.is_empty() => {}
        Nvidia::Working | Nvidia::DriverFailed => return Err(machine.driver_problem()),
        Nvidia::NoHardware => return Err(machine.system.lacks_nvidia(Exit::Failed)),
    }
    let gpus: Vec<Gpu> = named_gpus(&machine.gpus, devices)?.into_iter().cloned().collect();
    let cards = gpus.iter().map(|gpu| gpu.index).collect();
    feed::start(feed::Plan { cards, detail: Detail::Sensors, interval, eager: Duration::ZERO }, on_sample);
    Ok(Watched { hostname: system::hostname(), driver: machine.driver.version, gpus })
}

/// Gives a sample's processes their users and commands, from the sample before it where that has them.
pub fn name_processes(gpu: &mut Gpu, before: &Gpu) {
    let known: HashMap<u32, _> = before.all_processes().map(|it| (it.pid, it)).collect();
    let mut are_all_known = gpu.mig.is_none();
    if let Reading::Value(processes) = &mut gpu.processes {
        for process in processes {
            let earlier = known.get(&process.pid);
            are_all_known &= earlier.is_some();
            (process.user, process.command) =
                earlier.map(|it| (it.user.clone(), it.command.clone())).unwrap_or_default();
        }
    }
    // Looking a user up can mean asking a directory server.
    if !are_all_known {
        table::identify(std::slice::from_mut(gpu));
    }
}
