//! Telling conda its channels. Other users can read a command line, so a secret goes in a variable.

use std::process::Command;

use torchup_core::conda::CONDA_FORGE;
use torchup_core::conda::condarc::{self, Mirror};
use torchup_core::msg;
use torchup_core::problem::{Problem, Result};
use torchup_core::text::without_credentials;

use crate::places;

pub(super) struct Channels {
    /// By priority.
    all: Vec<String>,
    /// As it is named among them.
    forge: String,
    /// Where conda is to look for a channel that it is given by name.
    alias: Option<String>,
    has_secret: bool,
}

impl Channels {
    pub fn new(mirror: Option<Mirror>, wanted: &[String]) -> Result<Self> {
        let variables = super::condarc::variables();
        let is_secret = |url: &str| without_credentials(&variables.hide(url)) != url;
        let url = mirror.filter(|mirror| !mirror.is_known_by_name).map(|mirror| mirror.url);
        let secret = url.as_deref().filter(|url| is_secret(url));
        let alias = secret.and_then(|url| url.strip_suffix("/conda-forge")).map(str::to_owned);
        let forge = match url {
            Some(url) if alias.is_none() => url,
            _ => CONDA_FORGE.to_owned(),
        };
        let mut all = Vec::new();
        if !wanted.iter().any(|channel| channel == CONDA_FORGE) {
            all.push(forge.clone());
        }
        for channel in wanted {
            all.push(if channel == CONDA_FORGE {
                forge.clone()
            } else {
                condarc::expand(channel, &places::variable)
            });
        }
        if let Some(name) = all.iter().chain(&alias).find_map(|url| condarc::first_unset(url)) {
            return Err(Problem::bad_input(msg!("conda-variable-unset", name = name)));
        }
        Ok(Self { has_secret: all.iter().any(|url| is_secret(url)), all, forge, alias })
    }

    pub fn apply(&self, command: &mut Command) {
        // mamba 2 reads only a variable of its own.
        for name in ["CONDA_CHANNEL_ALIAS", "MAMBA_CHANNEL_ALIAS"] {
            command.envs(self.alias.as_ref().map(|alias| (name, alias)));
        }
        if self.has_secret {
            // `--override-channels` would shut these out too, so the channels of the `.condarc` follow them.
            command.env("CONDA_CHANNELS", self.all.join(","));
        } else {
            command
                .arg("--override-channels")
                .args(self.all.iter().map(|channel| format!("--channel={channel}")));
        }
    }

    /// `conda-forge::name` must mean the copy that is in use.
    pub fn spec(&self, spec: &str) -> String {
        match spec.strip_prefix("conda-forge::") {
            Some(rest) if self.all.len() == 1 => rest.to_owned(),
            Some(rest) => format!("{}::{rest}", self.forge),
            None => spec.to_owned(),
        }
    }
}
