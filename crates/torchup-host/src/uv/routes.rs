//! Packages that a project ties to one index. uv takes such a tie only from a pyproject.toml, so it is
//! given one of ours beside the requirements.

use std::path::PathBuf;
use std::process::Command;

use percent_encoding::percent_decode_str;
use serde_json::{Map, json};
use torchup_core::catalog::FAMILY;
use torchup_core::credentials::without_login;
use torchup_core::problem::Result;
use torchup_core::project::Route;
use torchup_core::resolve::Query;

use super::Uv;

fn index_name(number: usize) -> String {
    format!("ROUTE{number}")
}

fn pyproject(routes: &[Route]) -> Result<String> {
    let (mut sources, mut indexes) = (Map::new(), Vec::new());
    for (number, route) in routes.iter().enumerate() {
        let (name, format) = (index_name(number), if route.is_flat { "flat" } else { "simple" });
        let mut source = json!({"index": name});
        if let Some(marker) = &route.marker {
            source["marker"] = json!(marker);
        }
        let own = sources.entry(&route.package).or_insert(json!([]));
        own.as_array_mut().into_iter().for_each(|own| own.push(source.clone()));
        indexes.push(
            json!({"name": name, "url": without_login(route.url.expose()), "format": format, "explicit": true}),
        );
    }
    let names: Vec<&String> = sources.keys().collect();
    let file = json!({
        "project": {"name": "torchup-routes", "version": "0", "dependencies": names},
        "tool": {"uv": {"package": false, "sources": sources, "index": indexes}},
    });
    Ok(toml::to_string(&file).map_err(std::io::Error::other)?)
}

fn names(query: &Query, package: &str) -> bool {
    query.line_of(package).is_some_and(|line| line.url().is_none())
}

/// uv refuses two ties of a package whose markers overlap, even to one index.
fn merged<'a>(routes: impl Iterator<Item = &'a Route>) -> Vec<Route> {
    let mut all: Vec<Route> = Vec::new();
    for route in routes {
        match all.iter_mut().find(|known| known.package == route.package && known.url == route.url) {
            Some(known) => {
                let both = known.marker.as_ref().zip(route.marker.as_ref());
                known.marker = both.map(|(one, other)| format!("({one}) or ({other})"));
            }
            None => all.push(route.clone()),
        }
    }
    all
}

impl Uv {
    /// Returns the file for uv to read as requirements, if this query names such a package.
    pub(super) fn add_routes(&self, command: &mut Command, query: &Query) -> Result<Option<PathBuf>> {
        let routes = merged(self.settings.routes.iter().filter(|route| names(query, &route.package)));
        if routes.is_empty() {
            command.arg("--no-sources");
            return Ok(None);
        }
        command.args(FAMILY.iter().map(|name| format!("--no-sources-package={name}")));
        for (number, route) in routes.iter().enumerate() {
            let Ok(url) = url::Url::parse(route.url.expose()) else { continue };
            let login = [("USERNAME", url.username()), ("PASSWORD", url.password().unwrap_or_default())];
            for (part, value) in login.into_iter().filter(|(_, value)| !value.is_empty()) {
                let value = percent_decode_str(value).decode_utf8_lossy();
                command.env(format!("UV_INDEX_{}_{part}", index_name(number)), &*value);
            }
        }
        let file = self.scratch.path().join("routes").join("pyproject.toml");
        crate::store::replace(&file, pyproject(&routes)?)?;
        Ok(Some(file))
    }
}
