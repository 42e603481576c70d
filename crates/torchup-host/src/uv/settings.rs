//! Where packages come from. uv ignores pip's settings, so they are read here and handed on.
//!
//! Our options come first, then uv's own settings, then pip's variables, then pip's files.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use torchup_core::credentials::with_named_login;
use torchup_core::project::{Route, is_torch_index};
use torchup_core::source_url::UrlVariables;
use torchup_core::text;

use super::Index;
use super::proxies::Proxies;
use crate::net::mirrors::Mirrors;
use crate::{places, wheelhouse};

#[derive(Debug, Clone, Default)]
pub struct Settings {
    pub offline: bool,
    pub no_index: bool,
    /// `None` leaves it to uv.
    pub index_url: Option<String>,
    pub extra_index_urls: Vec<String>,
    /// A package that one of these has comes from no other index.
    pub first_index_urls: Vec<String>,
    pub routes: Vec<Route>,
    /// The mirror that `index_url` names, and then those that may stand in for it.
    pub indexes: Vec<Index>,
    pub find_links: Vec<String>,
    /// Those of the project. No file that stays may hold their values.
    pub variables: UrlVariables,
    pub trusted_hosts: Vec<String>,
    pub certificates: Option<PathBuf>,
    pub client_certificate: Option<PathBuf>,
    pub proxies: Proxies,
    pub timeout_seconds: Option<String>,
}

/// Later files win, as in pip.
fn pip_files(env_root: Option<&Path>) -> Vec<PathBuf> {
    let name = if cfg!(windows) { "pip.ini" } else { "pip.conf" };
    let explicit = places::path_variable("PIP_CONFIG_FILE");
    if explicit
        .as_deref()
        .is_some_and(|file| file == Path::new(if cfg!(windows) { "nul" } else { "/dev/null" }))
    {
        return Vec::new();
    }
    let mut shared = places::path_list("XDG_CONFIG_DIRS");
    shared.extend(
        shared.is_empty().then(|| "/etc/xdg".into()).into_iter().chain(places::path_variable("ProgramData")),
    );
    let mut folders: Vec<PathBuf> =
        shared.iter().map(|folder| folder.join("pip")).chain(["/etc".into()]).collect();
    if !explicit.as_deref().is_some_and(Path::exists) {
        folders.extend(places::home().map(|home| home.join(if cfg!(windows) { "pip" } else { ".pip" })));
        folders.extend(places::home().map(|home| home.join("Library/Application Support/pip")));
        folders.extend(places::user_config().map(|config| config.join("pip")));
    }
    folders.extend(env_root.map(Path::to_owned));
    folders.iter().map(|folder| folder.join(name)).chain(explicit).collect()
}

/// By section and key, with `_` in a key read as `-`.
fn read_pip_files(files: &[PathBuf]) -> HashMap<(String, String), String> {
    let options = || ini::ParseOption {
        enabled_quote: false,
        enabled_escape: false,
        enabled_indented_mutiline_value: true,
        ..Default::default()
    };
    let parsed = files.iter().filter_map(|file| {
        ini::Ini::load_from_str_opt(&text::decode(&std::fs::read(file).ok()?), options()).ok()
    });
    let mut values = HashMap::new();
    for file in parsed {
        for (section, entries) in &file {
            for (key, value) in entries {
                let key = key.trim_start_matches('-').replace('_', "-").to_ascii_lowercase();
                values.insert((section.unwrap_or_default().to_owned(), key), value.trim().to_owned());
            }
        }
    }
    values
}

const STALL_SECONDS: u64 = 30;
const INDEX_VARIABLES: [&str; 4] = ["UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL"];

/// uv's own settings files, each followed by its `[pip]` table.
fn uv_tables() -> Vec<toml::Table> {
    let with_pip =
        |table: toml::Table| [table.get("pip").and_then(toml::Value::as_table).cloned(), Some(table)];
    super::config_files::read().into_iter().flat_map(with_pip).flatten().collect()
}

/// A key's texts in all of those tables, whether it holds one or a list.
pub(super) fn uv_values(key: &str) -> Vec<String> {
    let values = uv_tables().into_iter().filter_map(|mut table| table.remove(key));
    let items = values.flat_map(|value| value.as_array().cloned().unwrap_or_else(|| vec![value]));
    items.filter_map(|item| item.get("url").unwrap_or(&item).as_str().map(str::to_owned)).collect()
}

fn index_variables() -> String {
    text::join(INDEX_VARIABLES.into_iter().filter_map(places::variable), " ")
}

fn indexes_in_variables() -> Vec<String> {
    // uv also takes `name=URL`.
    let unnamed =
        |word: &str| word.split_once("=http").map_or(word.to_owned(), |(_, rest)| format!("http{rest}"));
    index_variables().split_whitespace().map(unnamed).collect()
}

/// The named indexes, each with the login that `UV_INDEX_<NAME>_USERNAME` and `_PASSWORD` give it.
fn named_logins() -> Vec<String> {
    let (tables, variables) = (uv_tables(), index_variables());
    let listed = tables.iter().filter_map(|table| table.get("index")?.as_array()).flatten();
    let in_files = listed.filter_map(|index| index.get("name")?.as_str().zip(index.get("url")?.as_str()));
    let with_login = |(name, url)| with_named_login(url, "UV_INDEX_", name, places::variable);
    in_files
        .chain(variables.split_whitespace().filter_map(|word| word.split_once('=')))
        .filter_map(with_login)
        .collect()
}

fn uv_has_own_index() -> bool {
    let sets_default = |table: toml::Table| {
        let mut named = table.get("index").and_then(toml::Value::as_array).into_iter().flatten();
        table.contains_key("index-url")
            || named.any(|index| index.get("default").and_then(toml::Value::as_bool) == Some(true))
    };
    INDEX_VARIABLES[..2].iter().any(|name| places::variable(name).is_some())
        || uv_tables().into_iter().any(sets_default)
}

/// `None` is uv's default, which shares files where it can.
pub fn link_mode() -> Option<String> {
    places::variable("UV_LINK_MODE").or_else(|| uv_values("link-mode").into_iter().next())
}

/// By its variable, or else by the first file that has it.
fn uv_flag(variable: &str, key: &str) -> bool {
    let in_files = || uv_tables().iter().find_map(|table| table.get(key)?.as_bool());
    places::variable(variable).map(is_on).or_else(in_files).unwrap_or(false)
}

pub(super) fn wants_no_cache() -> bool {
    uv_flag("UV_NO_CACHE", "no-cache")
}

pub(super) fn is_on(value: impl AsRef<str>) -> bool {
    matches!(value.as_ref().to_ascii_lowercase().as_str(), "1" | "true" | "t" | "yes" | "y" | "on")
}

impl Settings {
    /// Fills in what our own options leave open.
    pub fn with_user_config(mut self, env_root: Option<&Path>) -> Self {
        let files = read_pip_files(&pip_files(env_root));
        let pip = |key: &str| {
            let in_file = |section: &str| files.get(&(section.to_owned(), key.to_owned())).cloned();
            let variable = format!("PIP_{}", key.replace('-', "_").to_ascii_uppercase());
            places::variable(&variable)
                .or_else(|| in_file("install"))
                .or_else(|| in_file("global"))
                .filter(|value| !value.is_empty())
        };
        let words = |key: &str| {
            pip(key).unwrap_or_default().split_whitespace().map(str::to_owned).collect::<Vec<_>>()
        };

        self.offline |= uv_flag("UV_OFFLINE", "offline");
        self.no_index |= self.index_url.is_none() && pip("no-index").is_some_and(is_on);
        if self.index_url.is_none() && !uv_has_own_index() {
            self.index_url = pip("index-url").filter(|url| !is_torch_index(url));
        }
        // The PyTorch index is asked for the torch family alone, and only through `--torch-index`.
        self.extra_index_urls.extend(words("extra-index-url").into_iter().filter(|url| !is_torch_index(url)));
        // pip passes over a folder that is not there, where uv would stop.
        let usable = |links: &String| {
            wheelhouse::local_path(links).map_or_else(|| !is_torch_index(links), |path| path.exists())
        };
        let of_uv = places::variable("UV_FIND_LINKS").unwrap_or_default();
        self.find_links.extend(of_uv.split(',').map(str::to_owned).chain(words("find-links")).filter(usable));
        self.trusted_hosts = words("trusted-host");
        let unchecked = places::variable("UV_INSECURE_HOST").unwrap_or_default();
        self.trusted_hosts.extend(unchecked.split_whitespace().map(str::to_owned));
        self.trusted_hosts.extend(uv_values("allow-insecure-host"));
        let existing =
            |file: String| Some(crate::config::expand(Path::new(&file))).filter(|file| file.is_file());
        let bundles = ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"].map(places::variable);
        // In pip too, these variables outrank its own setting.
        self.certificates = bundles.into_iter().flatten().chain(pip("cert")).find_map(existing);
        self.client_certificate = pip("client-cert").and_then(existing);
        self.proxies = Proxies::read(pip("proxy"));
        self.timeout_seconds = pip("timeout")
            .or_else(|| pip("default-timeout"))
            .filter(|seconds| seconds.parse::<u32>().is_ok());
        self
    }

    /// The indexes that the user has named for any package, with their credentials, as uv ranks them.
    pub(super) fn named_indexes(&self, mirrors: &Mirrors) -> Vec<String> {
        let of_uv = ["index", "extra-index-url", "index-url"].into_iter().flat_map(uv_values);
        let ours = self.first_index_urls.iter().chain(&self.extra_index_urls).chain(&self.index_url).cloned();
        let mirrors = mirrors.of_pypi().into_iter().map(|(_, url)| url);
        ours.chain(mirrors).chain(indexes_in_variables()).chain(of_uv).collect()
    }

    /// Every index and page that the user has named, with its credentials. Of two logins the later counts.
    pub fn addresses(&self) -> Vec<String> {
        let of_uv = ["index", "index-url", "extra-index-url", "find-links"].into_iter().flat_map(uv_values);
        let ours = self.extra_index_urls.iter().chain(&self.first_index_urls);
        let routes = self.routes.iter().map(|route| route.url.expose().to_owned());
        of_uv
            .chain(indexes_in_variables())
            .chain(named_logins())
            .chain(ours.cloned())
            .chain(routes)
            .chain(self.find_links.iter().chain(&self.index_url).cloned())
            .collect()
    }

    /// How long a connection may stay silent.
    pub fn stall_limit(&self) -> Duration {
        let of_pip = self.timeout_seconds.as_ref().and_then(|seconds| seconds.parse().ok());
        places::time_limit("UV_HTTP_TIMEOUT", of_pip.filter(|&seconds| seconds > 0).unwrap_or(STALL_SECONDS))
    }

    /// Through variables, so that no password shows in the process list.
    pub(super) fn apply(&self, command: &mut Command) {
        let certificates = self.certificates.as_ref().map(|file| file.display().to_string());
        let own = self.client_certificate.as_ref().map(|file| file.display().to_string());
        let hosts = Some(self.trusted_hosts.join(" ")).filter(|hosts| !hosts.is_empty());
        let unless_set = [
            ("SSL_CERT_FILE", &certificates),
            ("SSL_CLIENT_CERT", &own),
            ("HTTPS_PROXY", &self.proxies.of_pip),
            ("HTTP_PROXY", &self.proxies.of_pip),
            ("UV_HTTP_TIMEOUT", &self.timeout_seconds),
            ("UV_INSECURE_HOST", &hosts),
        ];
        for (name, value) in unless_set {
            let is_set =
                places::variable(name).or_else(|| places::variable(&name.to_ascii_lowercase())).is_some();
            command.envs(value.iter().filter(|_| !is_set).map(|value| (name, value)));
        }
        if let Some(url) = &self.index_url {
            command.env("UV_DEFAULT_INDEX", url).env_remove("UV_INDEX_URL");
        }
        for (name, urls) in
            [("UV_INDEX", &self.first_index_urls), ("UV_EXTRA_INDEX_URL", &self.extra_index_urls)]
        {
            if !urls.is_empty() {
                command.env(name, text::join(places::variable(name).iter().chain(urls), " "));
            }
        }
        // pip looks in every index, and these were written for pip. A first index keeps its place.
        if !self.extra_index_urls.is_empty() {
            let how =
                if self.first_index_urls.is_empty() { "unsafe-best-match" } else { "unsafe-first-match" };
            command.env("UV_INDEX_STRATEGY", places::variable("UV_INDEX_STRATEGY").unwrap_or(how.into()));
        }
        command.args(self.offline.then_some("--offline"));
    }

    pub(super) fn find_links_as_urls(&self) -> impl Iterator<Item = String> {
        self.find_links.iter().map(|links| {
            let remote = || links.replace(' ', "%20");
            wheelhouse::local_path(links).map_or_else(remote, |path| places::file_url(&path))
        })
    }

    /// The pages and folders go through a variable too, which any `--find-links` option would overrule.
    pub(super) fn add_sources(&self, command: &mut Command, more_urls: Vec<String>) {
        command.args(self.no_index.then_some("--no-index"));
        // uv splits the value on commas.
        let urls = self.find_links_as_urls().chain(more_urls).map(|url| url.replace(',', "%2C"));
        let all = Some(text::join(urls, ",")).filter(|all| !all.is_empty());
        command.envs(all.map(|all| ("UV_FIND_LINKS", all)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pip_files_as_people_write_them() {
        let folder = tempfile::tempdir().unwrap();
        let files = ["first", "second"].map(|name| folder.path().join(name));
        std::fs::write(&files[0], "[global]\nindex-url = http://old.test\ntimeout: 60\n").unwrap();
        let second = "\u{feff}# mirror\r\n[global]\r\nindex_url=http://me:a#b@new.test/simple\r\nextra-index-url =\r\n    http://a.test\r\n    http://b.test\r\n";
        std::fs::write(&files[1], second).unwrap();
        let values = read_pip_files(&files);
        let global = |key: &str| values[&("global".to_owned(), key.to_owned())].as_str();
        assert_eq!((global("index-url"), global("timeout")), ("http://me:a#b@new.test/simple", "60"));
        assert_eq!(
            global("extra-index-url").split_whitespace().collect::<Vec<_>>(),
            ["http://a.test", "http://b.test"]
        );
    }
}
