//! Whether the user's own indexes have a locked file. uv caches a wheel under its index, so one that
//! comes from there is shared with the envs that were made without the lock.

use std::time::Duration;

use torchup_core::credentials::{bare, is_same_origin};
use torchup_core::wheel::wheels_on_page;

use super::settings::Settings;
use crate::download::File;
use crate::net::Network;
use crate::net::http::Client;
use crate::net::mirrors::Mirrors;
use crate::parallel;

const ANSWER_LIMIT: Duration = Duration::from_secs(15);

impl Settings {
    fn lists(&self, client: &Client, indexes: &[String], package: &str, file: &File) -> bool {
        let pins = self.sources.index_pins.iter().filter(|pin| pin.covers(package) && !pin.is_flat);
        let mut indexes = pins.map(|pin| pin.url.expose()).chain(indexes.iter().map(String::as_str));
        let is_beside = |other: &str| is_same_origin(other, &file.urls[0]);
        if self.offline {
            return indexes.any(is_beside) && !self.sources.links().any(is_beside);
        }
        let wheels_on = |index: &str| {
            let url = format!("{}/{package}/", index.trim_end_matches('/'));
            let page = client.page_within(&url, ANSWER_LIMIT).answer().ok()??;
            Some(wheels_on_page(&page, &url)).filter(|wheels| !wheels.is_empty())
        };
        indexes.find_map(wheels_on).into_iter().flatten().any(|wheel| {
            let listed = File::new(&wheel.location, None, None);
            listed.name == file.name
                && (listed.sha256 == file.sha256 || bare(&wheel.location) == bare(&file.urls[0]))
        })
    }

    /// The indexes that are named for any package, with their credentials, as uv ranks them.
    fn named_indexes(&self, mirrors: &Mirrors) -> Vec<String> {
        let named = self.sources.indexes().filter(|index| !index.is_flat());
        let mirrors = mirrors.of_pypi().into_iter().map(|(_, url)| url);
        named.map(|index| index.url.expose().to_owned()).chain(mirrors).collect()
    }

    /// For each package and its file, whether the first named index that knows the package has that file.
    pub fn are_listed(&self, files: Vec<(&str, File)>, network: &Network) -> Vec<bool> {
        let indexes = if files.is_empty() { Vec::new() } else { self.named_indexes(&network.mirrors) };
        parallel::map(files, |(package, file)| self.lists(&network.client, &indexes, package, &file))
    }
}
