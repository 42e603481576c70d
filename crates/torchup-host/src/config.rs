//! The config file. An option overrules a key's variable, and the variable overrules the file.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Serialize;
use torchup_core::config::{Document, FORMAT, Key, Value};
use torchup_core::message::Message;
use torchup_core::msg;
use torchup_core::problem::{Problem, Result};

use crate::{places, store};

const LARGEST_FILE: u64 = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    Variable,
    File,
}

pub fn path() -> Option<PathBuf> {
    places::path_variable("TORCHUP_CONFIG")
        .map(|path| places::absolute(&path))
        .or_else(|| Some(places::user_config()?.join("torchup").join("config.toml")))
}

fn damaged(path: &Path, reason: &Message) -> Problem {
    Problem::bad_input(msg!("stored-damaged", path = path.display(), reason = reason))
}

pub fn read() -> Result<Document> {
    let Some(path) = path().filter(|path| path.exists()) else { return Ok(Document::default()) };
    let document = Document::parse(&store::read_text(&path, LARGEST_FILE)?)
        .map_err(|reason| damaged(&path, &reason).hint(msg!("config-mend-hint")))?;
    if document.format() > u64::from(FORMAT) {
        return Err(store::newer_format(&path, document.format(), FORMAT));
    }
    Ok(document)
}

pub fn lookup(key: &Key) -> Result<Option<(Value, Origin)>> {
    let wrong = |place: String, reason: Message| {
        Problem::bad_input(msg!("config-value-wrong", key = key.name, place = place, reason = reason))
    };
    if let Some(given) = places::variable(&key.variable()) {
        let value = key.parse(&given).map_err(|reason| wrong(key.variable(), reason))?;
        return Ok(Some((value, Origin::Variable)));
    }
    let value = read()?.get(key).map_err(|reason| {
        wrong(path().unwrap_or_default().display().to_string(), reason)
            .hint(msg!("config-set-hint", key = key.name))
    })?;
    Ok(value.map(|value| (value, Origin::File)))
}

/// The setting of this name in `core::config::KEYS`, if it is set.
pub fn get(name: &str) -> Result<Option<Value>> {
    Ok(lookup(Key::named(name)?)?.map(|(value, _)| value))
}

/// No shell expands the `~` of `--cache-dir=~/big`.
pub fn expand(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), places::home()) {
        (Ok(rest), Some(home)) => places::absolute(&home.join(rest)),
        _ => places::absolute(path),
    }
}

/// A relative path in the file starts from the file's folder.
pub fn get_path(name: &str) -> Result<Option<PathBuf>> {
    Ok(lookup(Key::named(name)?)?.map(|(value, origin)| {
        let given = PathBuf::from(value.to_string());
        match path() {
            Some(file) if origin == Origin::File && !given.starts_with("~") => {
                places::absolute(&file.with_file_name("").join(given))
            }
            _ => expand(&given),
        }
    }))
}

/// Changes the file, one writer at a time.
pub fn edit(change: impl FnOnce(&mut Document)) -> Result<()> {
    let path =
        path().ok_or_else(|| Problem::failed(msg!("config-no-home")).hint(msg!("config-elsewhere-hint")))?;
    // A link, as from a folder of dotfiles, stays a link.
    let path = path.canonicalize().unwrap_or(path);
    let folder = path.with_file_name("");
    let elsewhere = |problem: Problem| problem.hint(msg!("config-elsewhere-hint"));
    fs_err::create_dir_all(&folder).map_err(|error| elsewhere(error.into()))?;
    let turn = std::fs::File::open(&folder);
    // Where a folder cannot be locked, the last writer wins.
    let _ = turn.as_ref().map(std::fs::File::lock);
    let mut document = read()?;
    let before = document.to_string();
    change(&mut document);
    if document.to_string() == before {
        return Ok(());
    }
    // A mirror's address can hold a password, so a new file is its owner's alone.
    let mut options = std::fs::OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let _ = options.write(true).create_new(true).open(&path);
    store::replace(&path, document.to_string()).map_err(elsewhere)
}
