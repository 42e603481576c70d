//! What a `.condarc` says of channels: where conda-forge is, and which others the user has.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::Deserialize;

use super::CONDA_FORGE;
use crate::source_url::UrlVariables;

/// conda also takes `$NAME`, and names in lower case.
static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?-u)\$(?:\{(\w+)\}|([A-Za-z_]\w*))").expect("a fixed pattern"));

type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mirror {
    /// The folder that holds `linux-64` and `noarch`.
    pub url: String,
    /// Whether conda itself goes there when it is given the channel's name.
    pub is_known_by_name: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Condarc {
    channels: Option<Vec<String>>,
    channel_alias: Option<String>,
    custom_channels: Option<BTreeMap<String, String>>,
    mirrored_channels: Option<BTreeMap<String, Vec<String>>>,
}

fn variable_name<'t>(found: &Captures<'t>) -> &'t str {
    found.get(1).or(found.get(2)).map_or("", |name| name.as_str())
}

/// As conda does it: a variable with no value stays as it is written.
pub fn expand(written: &str, lookup: Lookup) -> String {
    let value = |found: &Captures| lookup(variable_name(found)).unwrap_or_else(|| found[0].to_owned());
    VARIABLE.replace_all(written, value).into_owned()
}

/// The first variable that [`expand`] has left for want of a value.
pub fn first_unset(expanded: &str) -> Option<&str> {
    let mut found = VARIABLE.captures_iter(expanded);
    // A bare `$` may be part of a password.
    found.find_map(|found| found.get(1)).map(|name| name.as_str())
}

/// The values that variables have in these channels, which are secrets.
pub fn variables<'a>(channels: impl IntoIterator<Item = &'a String>, lookup: Lookup) -> UrlVariables {
    let mut variables = UrlVariables::default();
    for written in channels {
        let mut values = BTreeMap::new();
        let as_pip_writes_it = VARIABLE.replace_all(written, |found: &Captures| {
            let name = variable_name(found).to_ascii_uppercase();
            values.extend(lookup(variable_name(found)).map(|value| (name.clone(), value)));
            format!("${{{name}}}")
        });
        variables.read(&as_pip_writes_it, |name| values.get(name).cloned());
    }
    variables
}

impl Condarc {
    /// What is wrong with one that cannot be read is for conda to say.
    pub fn parse(source: &str) -> Self {
        serde_saphyr::from_str(source).unwrap_or_default()
    }

    /// As they are written.
    pub fn channels(&self) -> &[String] {
        self.channels.as_deref().unwrap_or_default()
    }

    /// Every channel and every address that it names, as they are written.
    pub fn addresses(&self) -> impl Iterator<Item = &String> {
        let custom = self.custom_channels.iter().flat_map(BTreeMap::values);
        let mirrored = self.mirrored_channels.iter().flat_map(BTreeMap::values).flatten();
        self.channels().iter().chain(&self.channel_alias).chain(custom).chain(mirrored)
    }

    pub fn mirror(&self, lookup: Lookup) -> Option<Mirror> {
        let address = |written: &String| expand(written, lookup).trim_end_matches('/').to_owned();
        let under = |parent: &String| format!("{}/{CONDA_FORGE}", address(parent));
        let is_forge = |url: &String| url.contains("://") && url.ends_with("/conda-forge");
        let listed = self.channels().iter().map(address).find(is_forge);
        let is_known_by_name = listed.is_none();
        let url = listed
            .or_else(|| self.mirrored_channels.as_ref()?.get(CONDA_FORGE)?.first().map(address))
            .or_else(|| self.custom_channels.as_ref()?.get(CONDA_FORGE).map(under))
            .or_else(|| self.channel_alias.as_ref().map(under))?;
        Some(Mirror { url, is_known_by_name })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lookup(name: &str) -> Option<String> {
        match name {
            "WHERE" => Some("cloud".into()),
            "token" => Some("tk-0123456789".into()),
            _ => None,
        }
    }

    fn mirror(source: &str) -> Option<Mirror> {
        Condarc::parse(source).mirror(&lookup)
    }

    #[test]
    fn a_variables_value_is_a_secret() {
        let condarc = Condarc::parse("channel_alias: http://m.test/t/$token/${UNSET}");
        let url = condarc.mirror(&lookup).unwrap().url;
        assert_eq!((url.contains("tk-0123456789"), first_unset(&url)), (true, Some("UNSET")));
        let shown = variables(condarc.addresses(), &lookup).hide(&url);
        assert_eq!(shown, "http://m.test/t/${TOKEN}/${UNSET}/conda-forge");
    }

    #[test]
    fn every_way_of_naming_a_mirror() {
        for (source, by_name) in [
            ("channels:\n  - http://m.test/cloud/conda-forge/\n  - defaults\nssl_verify: true", false),
            ("channels: [defaults]\ncustom_channels:\n  conda-forge: http://m.test/cloud", true),
            ("channels:\n  - http://m.test/${WHERE}/conda-forge", false),
            ("channel_alias: http://m.test/$WHERE", true),
            ("channels:\nchannel_alias: http://m.test/cloud/", true),
            ("mirrored_channels:\n  conda-forge: [http://m.test/cloud/conda-forge]", true),
        ] {
            let expected =
                Mirror { url: "http://m.test/cloud/conda-forge".into(), is_known_by_name: by_name };
            assert_eq!(mirror(source), Some(expected), "{source}");
        }
        assert_eq!(mirror("channels: [conda-forge]"), None);
        assert_eq!(mirror("channels: ["), None);
    }
}
