//! Packages that a project pins to one index. uv takes such a pin only from a pyproject.toml, so it is
//! given one of ours beside the requirements.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;

use percent_encoding::percent_decode_str;
use serde_json::{Map, json};
use torchup_core::catalog::FAMILY;
use torchup_core::credentials::without_login;
use torchup_core::problem::Result;
use torchup_core::resolve::{Query, RequirementLine};
use torchup_core::sources::IndexPin;

use super::Uv;

fn index_name(number: usize) -> String {
    format!("PIN{number}")
}

fn pyproject(pins: &[IndexPin]) -> Result<String> {
    let (mut sources, mut indexes) = (Map::new(), Vec::new());
    for (number, pin) in pins.iter().enumerate() {
        let (name, format) = (index_name(number), if pin.is_flat { "flat" } else { "simple" });
        let mut source = json!({"index": name});
        if let Some(marker) = &pin.marker {
            source["marker"] = json!(marker);
        }
        let own = sources.entry(&pin.package).or_insert(json!([]));
        own.as_array_mut().into_iter().for_each(|own| own.push(source.clone()));
        indexes.push(
            json!({"name": name, "url": without_login(pin.url.expose()), "format": format, "explicit": true}),
        );
    }
    let names: Vec<&String> = sources.keys().collect();
    let file = json!({
        "project": {"name": "torchup-index-pins", "version": "0", "dependencies": names},
        "tool": {"uv": {"package": false, "sources": sources, "index": indexes}},
    });
    Ok(toml::to_string(&file).map_err(std::io::Error::other)?)
}

/// The variables from which uv takes the login of the index with this name.
pub(super) fn login_variables(index: &str, url: &str) -> Vec<(String, String)> {
    let Ok(url) = url::Url::parse(url) else { return Vec::new() };
    let login = [("USERNAME", url.username()), ("PASSWORD", url.password().unwrap_or_default())];
    let variable = |(part, value)| {
        (format!("UV_INDEX_{index}_{part}"), percent_decode_str(value).decode_utf8_lossy().into_owned())
    };
    login.into_iter().filter(|(_, value)| !value.is_empty()).map(variable).collect()
}

/// uv refuses two pins of a package whose markers overlap, even to one index.
fn merged(pins: impl Iterator<Item = IndexPin>) -> Vec<IndexPin> {
    let mut all: Vec<IndexPin> = Vec::new();
    for pin in pins {
        match all.iter_mut().find(|known| known.package == pin.package && known.url == pin.url) {
            Some(known) => {
                let both = known.marker.as_ref().zip(pin.marker.as_ref());
                known.marker = both.map(|(one, other)| format!("({one}) or ({other})"));
            }
            None => all.push(pin),
        }
    }
    all
}

impl Uv {
    /// Returns the file for uv to read as requirements, if this query names such a package.
    pub(super) fn add_index_pins(&self, command: &mut Command, query: &Query) -> Result<Option<PathBuf>> {
        let mut names: BTreeSet<&str> = query.requirements.iter().filter_map(RequirementLine::name).collect();
        names.retain(|name| query.line_of(name).is_some_and(|line| line.url().is_none()));
        let pins = merged(names.into_iter().flat_map(|name| self.settings.sources.pins_of(name)));
        if pins.is_empty() {
            command.arg("--no-sources");
            return Ok(None);
        }
        command.args(FAMILY.iter().map(|name| format!("--no-sources-package={name}")));
        for (number, pin) in pins.iter().enumerate() {
            command.envs(login_variables(&index_name(number), pin.url.expose()));
        }
        let file = self.scratch.path().join("index-pins").join("pyproject.toml");
        crate::store::replace(&file, pyproject(&pins)?)?;
        Ok(Some(file))
    }
}
