//! `config`: the saved settings.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Serialize;
use torchup_core::config::{KEYS, Key, Kind, Value};
use torchup_core::msg;
use torchup_core::problem::{Problem, Result};
use torchup_host::config::{self, Origin};
use torchup_host::places;

use crate::Context;

#[derive(Debug, Serialize, JsonSchema)]
pub struct Setting {
    pub key: &'static str,
    /// Without any password.
    pub value: Option<Value>,
    pub origin: Option<Origin>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Report {
    pub file: Option<PathBuf>,
    /// Every key for `list`, and otherwise the one that was named.
    pub settings: Vec<Setting>,
}

fn setting(key: &'static Key) -> Result<Setting> {
    let (value, origin) = config::lookup(key)?.unzip();
    Ok(Setting { key: key.name, value, origin })
}

fn report_on(keys: &'static [Key]) -> Result<Report> {
    Ok(Report { file: config::path(), settings: keys.iter().map(setting).collect::<Result<_>>()? })
}

pub fn list(context: &Context) -> Result<Report> {
    for name in config::read()?.unknown_keys() {
        context.warn(msg!("config-key-unknown", key = name));
    }
    report_on(KEYS)
}

pub fn get(name: &str) -> Result<(Report, Option<Problem>)> {
    let key = Key::named(name)?;
    let report = report_on(std::slice::from_ref(key))?;
    let is_unset = report.settings.iter().all(|setting| setting.value.is_none());
    Ok((report, is_unset.then(|| Problem::failed(msg!("config-not-set", key = key.name)))))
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

fn save(context: &Context, key: &'static Key, value: Option<&Value>) -> Result<Report> {
    config::edit(|document| match value {
        Some(value) => document.set(key, value),
        None => drop(document.unset(key)),
    })?;
    let path = config::path().unwrap_or_default();
    context.note(match value {
        Some(value) => msg!("config-saved", key = key.name, value = value, path = path.display()),
        None => msg!("config-removed", key = key.name, path = path.display()),
    });
    if places::variable(&key.variable()).is_some() {
        context.warn(msg!("config-overruled", variable = key.variable()));
    }
    report_on(std::slice::from_ref(key))
}

pub fn set(context: &Context, name: &str, value: &str) -> Result<Report> {
    let key = Key::named(name)?;
    save(context, key, Some(&checked(key, value)?))
}

pub fn unset(context: &Context, name: &str) -> Result<Report> {
    save(context, Key::named(name)?, None)
}
