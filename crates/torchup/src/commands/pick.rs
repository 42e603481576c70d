//! `torchup pick`: print idle cards, claiming none.

use schemars::JsonSchema;
use serde::Serialize;
use torchup_core::lease;
use torchup_core::machine::visible::Device;
use torchup_core::problem::{Exit, Result};
use torchup_host::driver::{Detail, Observation};

use crate::args::options::Global;
use crate::cards::{self, CardOptions};
use crate::render;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    cards: CardOptions,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Report {
    /// The value for `CUDA_VISIBLE_DEVICES`.
    visible_devices: String,
    gpus: Vec<PickedGpu>,
}

#[derive(Debug, Serialize, JsonSchema)]
struct PickedGpu {
    index: u32,
    /// A MIG slice's own, if it is one.
    uuid: Option<String>,
    name: Option<String>,
}

pub fn run(args: &Args, _: &Global) -> Result<Exit> {
    let observation = Observation::start(Detail::Usage);
    let order = args.cards.order(args.cards.env()?.as_ref(), "torchup pick".to_owned(), false);
    let grant = cards::acquire(&order, observation.finish())?;
    let (gpus, visibility) = (&grant.machine.gpus, &grant.visibility);
    let ids = lease::ids(gpus, visibility, &grant.devices, visibility.bus_order, args.cards.uuid).join(",");
    render::out(&ids);
    let picked = |device: &Device| PickedGpu {
        index: gpus[device.gpu].index,
        uuid: device.uuid(gpus).map(str::to_owned),
        name: gpus[device.gpu].name.value().cloned(),
    };
    Ok(render::finish(
        &Report { visible_devices: ids, gpus: grant.devices.iter().map(picked).collect() },
        None,
    ))
}
