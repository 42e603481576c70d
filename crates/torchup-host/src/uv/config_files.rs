//! uv's own settings files, and the one that stands in for them in our runs of uv.

use std::path::{Path, PathBuf};
use std::process::Command;

use torchup_core::credentials::without_login;
use torchup_core::problem::Result;
use torchup_core::sources::{Location, NamedBy, SourceSet, UvSettings, merge_uv_settings};
use torchup_core::text::{self, is_on};

use super::index_pins::login_variables;
use super::settings::Settings;
use crate::places;

/// These would choose torch behind our back, or write elsewhere than we ask. No option takes them back.
const OVERRULED: [&str; 6] = ["verify-hashes", "torch-backend", "target", "prefix", "output-file", "no-deps"];
/// These have gone into the set of sources, which may have decided against them.
const SOURCE_KEYS: [&str; 12] = [
    "index",
    "index-url",
    "extra-index-url",
    "find-links",
    "no-index",
    "index-strategy",
    "no-binary",
    "no-binary-package",
    "no-build",
    "no-build-package",
    "only-binary",
    "extra-build-dependencies",
];
const SOURCE_VARIABLES: [&str; 6] = [
    "UV_DEFAULT_INDEX",
    "UV_INDEX_URL",
    "UV_INDEX",
    "UV_EXTRA_INDEX_URL",
    "UV_FIND_LINKS",
    "UV_INDEX_STRATEGY",
];

fn system_file() -> Option<PathBuf> {
    let mut folders = places::path_list("XDG_CONFIG_DIRS");
    folders.extend(folders.is_empty().then(|| "/etc/xdg".into()).into_iter().chain(["/etc".into()]));
    if cfg!(windows) {
        folders = places::path_variable("ProgramData").into_iter().collect();
    }
    folders.into_iter().map(|folder| folder.join("uv/uv.toml")).find(|file| file.is_file())
}

/// The one that wins comes first.
pub(super) fn paths() -> Vec<PathBuf> {
    let is_set = |name| places::variable(name).is_some_and(|value| is_on(&value));
    if let Some(file) = places::path_variable("UV_CONFIG_FILE") {
        return vec![places::absolute(&file)];
    }
    let mut files = Vec::new();
    if !is_set("UV_NO_CONFIG") {
        files.extend(
            places::user_config().map(|config| config.join("uv/uv.toml")).filter(|file| file.is_file()),
        );
        if !is_set("UV_NO_SYSTEM_CONFIG") {
            files.extend(system_file());
        }
    }
    files
}

pub(super) fn read() -> Vec<toml::Table> {
    let read = |file: PathBuf| text::decode(&std::fs::read(file).ok()?).parse().ok();
    paths().into_iter().filter_map(read).collect()
}

/// All the user's files as one, with the rules of `sources` in the place of theirs.
fn merged(files: Vec<toml::Table>, sources: &SourceSet) -> UvSettings {
    let mut all = UvSettings::new();
    for file in files {
        if let Ok(serde_json::Value::Object(settings)) = serde_json::to_value(file) {
            merge_uv_settings(&mut all, settings);
        }
    }
    let is_kept = |key: &str| {
        !OVERRULED.contains(&key) && !SOURCE_KEYS.contains(&key) && !sources.uv_settings.contains_key(key)
    };
    all.retain(|key, _| is_kept(key));
    if let Some(pip) = all.get_mut("pip").and_then(serde_json::Value::as_object_mut) {
        pip.retain(|key, _| is_kept(key));
    }
    all.extend(sources.uv_settings.clone());
    all.insert("index-strategy".to_owned(), sources.strategy.name().into());
    all
}

/// The files that tell uv the sources: one for each index that may be the default.
pub(super) struct ConfigFiles {
    /// By the URL of the default index. The first is for the sources as they are.
    files: Vec<(Option<String>, PathBuf)>,
    /// No file holds a password.
    logins: Vec<(String, String)>,
}

impl ConfigFiles {
    /// Also makes `folder` a project at which uv's search for settings ends: the folders above a temp folder
    /// are anybody's to write in. `pypi` gives PyPI's address.
    pub fn write(folder: &Path, settings: &Settings, pypi: impl Fn() -> Result<String>) -> Result<Self> {
        fs_err::write(folder.join("pyproject.toml"), "[tool.uv.workspace]\n")?;
        let sources = &settings.sources;
        let mut all = Self { files: Vec::new(), logins: Vec::new() };
        let mut table = merged(read(), sources);
        let mirrors =
            settings.indexes.iter().map(|index| Some(Location::new(index.url.as_deref()?, NamedBy::User)));
        for (number, mut default) in [sources.default_index.clone()].into_iter().chain(mirrors).enumerate() {
            let file = folder.join(format!("settings-{number}.toml"));
            all.files.push((default.as_ref().map(|index| index.url.expose().to_owned()), file.clone()));
            // uv asks its default index last, so one that comes before others is listed as they are.
            if default.is_none() && !sources.fallback_indexes.is_empty() {
                default = Some(Location::new(pypi()?.as_str(), NamedBy::User));
            }
            let indexes = all.index_tables(number, &SourceSet { default_index: default, ..sources.clone() });
            table.insert("index".to_owned(), indexes.into());
            fs_err::write(&file, toml::to_string(&table).map_err(std::io::Error::other)?)?;
        }
        Ok(all)
    }

    fn index_tables(&mut self, file: usize, sources: &SourceSet) -> Vec<UvSettings> {
        let mut listed: Vec<(&str, UvSettings)> =
            sources.indexes().map(|index| (index.url.expose(), index.uv_settings.clone())).collect();
        if let Some((_, last)) = listed.last_mut()
            && sources.default_index.is_some()
        {
            last.insert("default".to_owned(), true.into());
        }
        let explicit = UvSettings::from_iter([("explicit".to_owned(), true.into())]);
        listed.extend(sources.logins.iter().map(|url| (url.expose(), explicit.clone())));
        let complete = |(number, (url, mut table)): (usize, (&str, UvSettings))| {
            let name = format!("TORCHUP_{file}_{number}");
            self.logins.extend(login_variables(&name, url));
            let url = crate::wheelhouse::local_path(url)
                .map_or_else(|| without_login(url), |path| places::file_url(&path));
            table.extend([("name".to_owned(), name.into()), ("url".to_owned(), url.into())]);
            table
        };
        listed.into_iter().enumerate().map(complete).collect()
    }

    pub fn apply(&self, command: &mut Command) {
        for name in SOURCE_VARIABLES {
            command.env_remove(name);
        }
        command.envs(self.logins.iter().cloned()).env("UV_CONFIG_FILE", &self.files[0].1);
    }

    /// `url` is that of one of the settings' mirrors.
    pub fn use_default_index(&self, url: Option<&str>, command: &mut Command) {
        if let Some((_, file)) = self.files.iter().find(|(own, _)| own.as_deref() == url) {
            command.env("UV_CONFIG_FILE", file);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_sources_and_what_would_overrule_us_are_left_out() {
        let user = "link-mode = 'copy'\nno-proxy = ['a']\nfind-links = ['/a']\n\
                    [pip]\ntorch-backend = 'auto'\nprerelease = 'disallow'";
        let system = "link-mode = 'clone'\nno-proxy = ['b']\ntorch-backend = 'cpu'\n[pip]\nstrict = true";
        let uv_settings = UvSettings::from_iter([("prerelease".to_owned(), "allow".into())]);
        let sources = SourceSet { uv_settings, ..SourceSet::default() };
        let kept = merged([user, system].map(|file| file.parse().unwrap()).into(), &sources);
        let expected = serde_json::json!({
            "link-mode": "copy", "no-proxy": ["a", "b"], "pip": {"strict": true},
            "prerelease": "allow", "index-strategy": "first-index",
        });
        assert_eq!(serde_json::Value::from(kept), expected);
    }
}
