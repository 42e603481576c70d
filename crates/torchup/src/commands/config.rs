//! `torchup config`: the saved settings.

use torchup_core::config::{KEYS, Key};
use torchup_core::message::Message;
use torchup_core::msg;
use torchup_core::problem::{Exit, Result};
use torchup_host::config::Origin;
use torchup_ops::Context;
use torchup_ops::config::{self, Report, Setting};

use crate::render::{self, Console};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    List,
    Get { key: String },
    Set { key: String, value: String },
    Unset { key: String },
}

fn show_list(console: &Console, report: &Report) {
    let row = |(key, setting): (&Key, &Setting)| {
        let value = match (&setting.value, setting.origin) {
            (Some(value), Some(Origin::Variable)) => format!("{value} ({})", key.variable()),
            (Some(value), _) => value.to_string(),
            (None, _) => "-".to_owned(),
        };
        let meaning = Message::keyed(format!("config-key-{}", key.name));
        vec![key.name.to_owned(), value, render::styled(render::DIM, meaning)]
    };
    let header = [msg!("config-head-key"), msg!("config-head-value"), msg!("config-head-meaning")];
    let rows: Vec<_> = KEYS.iter().zip(&report.settings).map(row).collect();
    console.table(&header.map(|title| title.to_string()), &rows);
    if let Some(path) = &report.file {
        console.note(msg!("config-file", path = path.display()));
    }
}

pub fn run(args: &Args, context: &Context, console: &Console) -> Result<Exit> {
    let (report, problem) = match &args.action {
        None | Some(Action::List) => {
            let report = config::list(context)?;
            show_list(console, &report);
            (report, None)
        }
        Some(Action::Get { key }) => {
            let (report, problem) = config::get(key)?;
            report
                .settings
                .iter()
                .filter_map(|setting| setting.value.as_ref())
                .for_each(|value| console.out(value));
            (report, problem)
        }
        Some(Action::Set { key, value }) => (config::set(context, key, value)?, None),
        Some(Action::Unset { key }) => (config::unset(context, key)?, None),
    };
    Ok(console.finish(&report, problem.as_ref()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_key_has_help() {
        crate::messages::init(Some("en"));
        for key in KEYS {
            assert!(
                torchup_core::message::lookup(&format!("config-key-{}", key.name)).is_some(),
                "{}",
                key.name
            );
        }
    }
}
