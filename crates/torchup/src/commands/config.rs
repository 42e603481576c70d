//! `torchup config`: the saved settings.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Serialize;
use torchup_core::config::{KEYS, Key, Kind, Value};
use torchup_core::message::Message;
use torchup_core::msg;
use torchup_core::problem::{Exit, Problem, Result};
use torchup_host::config::{self, Origin};
use torchup_host::places;

use crate::render;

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

#[derive(Debug, Serialize, JsonSchema)]
pub struct Setting {
    key: &'static str,
    /// Without any password.
    value: Option<Value>,
    origin: Option<Origin>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Report {
    file: Option<PathBuf>,
    /// Every key for `list`, and otherwise the one that was named.
    settings: Vec<Setting>,
}

fn setting(key: &'static Key) -> Result<Setting> {
    let (value, origin) = config::lookup(key)?.unzip();
    Ok(Setting { key: key.name, value, origin })
}

fn list() -> Result<Vec<Setting>> {
    for name in config::read()?.unknown_keys() {
        render::warn(msg!("config-key-unknown", key = name));
    }
    let settings: Vec<Setting> = KEYS.iter().map(setting).collect::<Result<_>>()?;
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
    let rows: Vec<_> = KEYS.iter().zip(&settings).map(row).collect();
    render::table::print(&header.map(|title| title.to_string()), &rows);
    if let Some(path) = config::path() {
        render::note(msg!("config-file", path = path.display()));
    }
    Ok(settings)
}

fn checked(key: &Key, given: &str) -> Result<Value> {
    let value = key.parse(given).map_err(Problem::bad_input)?;
    if let ("mirror", Value::List(words)) = (key.name, &value) {
        torchup_core::mirror::allowed(words, &torchup_host::net::mirrors::known()?)?;
    }
    if key.kind != Kind::Path {
        return Ok(value);
    }
    let path = config::expand(Path::new(given));
    if key.name.ends_with("-dir") && path.is_file() {
        return Err(Problem::bad_input(msg!("config-not-a-folder", path = path.display())));
    }
    Ok(Value::Text(path.display().to_string()))
}

fn save(key: &'static Key, value: Option<&Value>) -> Result<Setting> {
    config::edit(|document| match value {
        Some(value) => document.set(key, value),
        None => drop(document.unset(key)),
    })?;
    let path = config::path().unwrap_or_default();
    render::note(match value {
        Some(value) => msg!("config-saved", key = key.name, value = value, path = path.display()),
        None => msg!("config-removed", key = key.name, path = path.display()),
    });
    if places::variable(&key.variable()).is_some() {
        render::warn(msg!("config-overruled", variable = key.variable()));
    }
    setting(key)
}

pub fn run(args: &Args) -> Result<Exit> {
    let mut problem = None;
    let settings = match &args.action {
        None | Some(Action::List) => list()?,
        Some(Action::Get { key }) => {
            let found = setting(Key::named(key)?)?;
            match &found.value {
                Some(value) => render::out(value),
                None => problem = Some(Problem::failed(msg!("config-not-set", key = found.key))),
            }
            vec![found]
        }
        Some(Action::Set { key, value }) => {
            let key = Key::named(key)?;
            vec![save(key, Some(&checked(key, value)?))?]
        }
        Some(Action::Unset { key }) => vec![save(Key::named(key)?, None)?],
    };
    Ok(render::finish(&Report { file: config::path(), settings }, problem.as_ref()))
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
