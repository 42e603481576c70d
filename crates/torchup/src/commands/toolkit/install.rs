//! `torchup toolkit install`: nvcc and its tools for an env's torch, with no root.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use torchup_core::msg;
use torchup_core::problem::{Exit, Problem, Result};
use torchup_core::toolkit::{Supplier, Toolkit};
use torchup_host::env::record::Record;
use torchup_host::env::transaction::Transaction;
use torchup_host::env::{self, activation};
use torchup_host::net::Network;
use torchup_host::toolkit::home;
use torchup_host::uv::settings::Settings;
use torchup_host::uv::{self, Uv};
use torchup_host::{places, system};

use crate::flow::download::with_mirror;
use crate::flow::install::lock_and_recover;
use crate::flow::toolkit::Order;
use crate::options::Global;
use crate::ui;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[arg(long, value_name = "SOURCE", value_parser = ["conda", "wheels"])]
    from: Option<String>,
    #[arg(long)]
    with_compiler: bool,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Report {
    changed: bool,
    env: PathBuf,
    from: Supplier,
    toolkit: Toolkit,
}

pub fn run(args: &Args, name: Option<&Path>, global: &Global) -> Result<Exit> {
    let missing = || Problem::bad_input(msg!("toolkit-no-env")).hint(msg!("hint-setup"));
    let env = match name {
        Some(_) => env::for_reading(name, Path::new("."))?,
        None => env::of_own_project(Path::new("."))?.ok_or_else(missing)?,
    };
    let lock = lock_and_recover(&env::for_writing(Some(&env.interpreter), Path::new("."))?)?;
    let platform =
        system::platform().ok_or_else(|| Problem::nothing_fits(msg!("target-platform-unsupported")))?;
    let (last, path) = (home::installed(&env)?, places::for_display(&env.root));
    let from =
        args.from.as_deref().map(|from| if from == "conda" { Supplier::Conda } else { Supplier::Wheels });
    let mut order = Order::new(&env, platform, from, args.with_compiler)?;
    let same = last.filter(|last| {
        (last.for_cuda, last.with_compiler) == (order.record.for_cuda, order.record.with_compiler)
            && from.is_none_or(|from| from == last.from)
    });
    let report = if let Some((last, toolkit)) = same.and_then(|last| Some((last, order.working()?))) {
        Report { changed: false, env: env.root.clone(), from: last.from, toolkit }
    } else {
        if !Record::read(&env.root)?.is_some_and(|record| record.made_by_torchup) {
            ui::confirm(msg!("confirm-toolkit-foreign", path = path.display()))?;
        }
        let settings =
            Settings { offline: global.offline, ..Settings::default() }.with_user_config(Some(&env.root));
        let (storage, network) = (global.storage()?, Network::new(&settings, &[], Arc::new(ui::warn))?);
        let (transaction, slot) = (Transaction::begin(&lock)?, OnceCell::new());
        let uv = || {
            let settings = with_mirror(&settings, false, &storage, &network)?;
            let uv = Uv::new(uv::obtain(&settings, false, || ())?, settings, &storage, &network)?;
            Ok(slot.get_or_init(|| uv))
        };
        let toolkit = match order.install(&storage, &network, uv) {
            Ok(toolkit) => transaction.commit().map(|_| toolkit),
            Err(problem) => transaction.roll_back().and(Err(problem)),
        }?;
        Report { changed: true, env: env.root.clone(), from: order.record.from, toolkit }
    };
    ui::row("nvcc", super::list::summary(&report.toolkit));
    let activate = activation::command(&env, places::shell());
    ui::out(if report.changed {
        msg!("toolkit-installed", activate = activate)
    } else {
        msg!("toolkit-unchanged")
    });
    Ok(ui::finish(&report, None))
}
