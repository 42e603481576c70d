//! Whether the user's own indexes have a locked file. uv caches a wheel under its index, so one that
//! comes from there is shared with the envs that were made without the lock.

use std::time::Duration;

use torchup_core::credentials::{bare, is_same_origin};
use torchup_core::wheel::wheels_on_page;

use super::settings::Settings;
use crate::download::File;
use crate::net::Network;
use crate::net::http::Client;
use crate::parallel;

const ANSWER_LIMIT: Duration = Duration::from_secs(15);

impl Settings {
    fn lists(&self, client: &Client, indexes: &[String], package: &str, file: &File) -> bool {
        let routes = self.routes.iter().filter(|route| route.package == package && !route.is_flat);
        let mut indexes = routes.map(|route| route.url.expose()).chain(indexes.iter().map(String::as_str));
        let is_beside = |other: &str| is_same_origin(other, &file.urls[0]);
        if self.offline {
            return indexes.any(is_beside) && !self.find_links.iter().any(|links| is_beside(links));
        }
        let wheels_on = |index: &str| {
            let url = format!("{}/{package}/", index.trim_end_matches('/'));
            let page = client.page_within(&url, ANSWER_LIMIT).ok()??;
            Some(wheels_on_page(&page, &url)).filter(|wheels| !wheels.is_empty())
        };
        indexes.find_map(wheels_on).into_iter().flatten().any(|wheel| {
            let listed = File::new(&wheel.location, None, None);
            listed.name == file.name
                && (listed.sha256 == file.sha256 || bare(&wheel.location) == bare(&file.urls[0]))
        })
    }

    /// Gives up those of these indexes and pages that do not answer. Returns each, and why.
    pub fn drop_if_dead(&mut self, urls: Vec<&str>, client: &Client) -> Vec<(String, String)> {
        let trouble = |url: &str| {
            let is_page = self.find_links.iter().any(|links| links == url);
            let page = if is_page { url.to_owned() } else { format!("{}/torch/", url.trim_end_matches('/')) };
            Some((url.to_owned(), client.page_within(&page, ANSWER_LIMIT).err()?))
        };
        let dead: Vec<_> = parallel::map(urls, trouble).into_iter().flatten().collect();
        let is_dead = |url: &String| dead.iter().any(|(other, _)| other == url);
        for list in [&mut self.first_index_urls, &mut self.extra_index_urls, &mut self.find_links] {
            list.retain(|url| !is_dead(url));
        }
        self.index_url.take_if(|url| is_dead(url));
        dead
    }

    /// For each package and its file, whether the first named index that knows the package has that file.
    pub fn are_listed(&self, files: Vec<(&str, File)>, network: &Network) -> Vec<bool> {
        let indexes = if files.is_empty() { Vec::new() } else { self.named_indexes(&network.mirrors) };
        parallel::map(files, |(package, file)| self.lists(&network.client, &indexes, package, &file))
    }
}
