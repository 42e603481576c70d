//! Which copy of conda-forge is in use, and the next one when it fails.

use std::sync::MutexGuard;

use torchup_core::conda::CONDA_FORGE;
use torchup_core::conda::condarc::Mirror;
use torchup_core::mirror::DEFAULT;
use torchup_core::msg;
use torchup_core::network::conda_lost_its_channel;
use torchup_core::problem::Result;

use super::{ASK_LIMIT, json_in};
use crate::net::Network;
use crate::net::mirrors::CondaForgeCopies;
use crate::{config, process};

fn as_conda_knows_it() -> Option<String> {
    let mut command = super::find()?.command("info");
    let said =
        process::run(command.arg("--json").env("CONDA_CHANNELS", CONDA_FORGE), ASK_LIMIT).ok()?.answer()?;
    let info = json_in(&said)?;
    let mut urls =
        info["channels"].as_array()?.iter().filter_map(|url| url.as_str()?.strip_suffix("/noarch"));
    urls.find(|url| url.ends_with(CONDA_FORGE)).map(str::to_owned)
}

/// The setting `conda-forge-url` overrules the mirrors, and they overrule a `.condarc`.
pub(super) fn left(network: &Network) -> Result<MutexGuard<'_, CondaForgeCopies>> {
    let mut left = network.mirrors.conda_forge_left();
    if left.is_empty() {
        let own = super::condarc::mirror()?;
        let usual = || own.as_ref().map(|own| own.url.clone()).or_else(as_conda_knows_it);
        let copies = if config::get("conda-forge-url")?.is_some() {
            vec![(DEFAULT.to_owned(), None)]
        } else {
            network.mirrors.conda_forge(network.offline, usual)
        };
        let copy =
            |url: Option<String>| url.map(|url| Mirror { url, is_known_by_name: false }).or(own.clone());
        left.extend(copies.into_iter().map(|(name, url)| (name, copy(url))));
    }
    Ok(left)
}

pub(super) fn in_use(network: &Network) -> Result<Option<Mirror>> {
    Ok(left(network)?.first().and_then(|(_, mirror)| mirror.clone()))
}

/// Does `work` again with the next copy, for as long as it fails for want of the channel.
pub(super) fn with_fail_over<T>(network: &Network, mut work: impl FnMut() -> Result<T>) -> Result<T> {
    loop {
        let problem = match work() {
            Err(problem) if !network.offline && conda_lost_its_channel(&problem.details) => problem,
            outcome => return outcome,
        };
        let mut left = left(network)?;
        let [(failed, _), (next, _), ..] = &left[..] else { return Err(problem) };
        network.mirrors.note_switch(failed, next, &msg!("mirror-does-not-deliver"));
        left.remove(0);
    }
}
