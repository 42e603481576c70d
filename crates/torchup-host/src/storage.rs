//! Where the cache and the temp folder are. Every installer that torchup runs is pointed at them.

use std::path::{Path, PathBuf};
use std::process::Command;

use torchup_core::config::Value;
use torchup_core::problem::Result;

use crate::config;
use crate::owned::Scratch;

#[derive(Debug, Clone, Default)]
pub struct Storage {
    /// Holds `uv` and `conda`. `None` leaves each tool its own.
    pub cache_dir: Option<PathBuf>,
    /// `None` is the system's.
    pub temp_dir: Option<PathBuf>,
    pub no_cache: bool,
}

/// What the command line says.
#[derive(Debug, Clone, Default)]
pub struct StorageOptions {
    pub cache_dir: Option<PathBuf>,
    pub temp_dir: Option<PathBuf>,
    pub no_cache: bool,
}

/// A tool's cache, and the temp folder. Keep it until the tool's last run: under `--no-cache` the
/// cache is a temporary folder that goes with it.
#[derive(Debug)]
pub struct ToolCache {
    variable: &'static str,
    folder: Option<PathBuf>,
    temp_dir: Option<PathBuf>,
    throwaway: Option<Scratch>,
}

impl ToolCache {
    /// `None` if the tool's own settings decide.
    pub fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }

    pub fn is_throwaway(&self) -> bool {
        self.throwaway.is_some()
    }

    pub fn apply(&self, command: &mut Command) {
        command.envs(self.folder.iter().map(|folder| (self.variable, folder)));
        for name in ["TMPDIR", "TMP", "TEMP"] {
            command.envs(self.temp_dir.iter().map(|folder| (name, folder)));
        }
    }
}

impl Storage {
    /// The command line, then the variables, then the config file.
    pub fn resolve(options: &StorageOptions) -> Result<Self> {
        let folder = |given: &Option<PathBuf>, key| match given {
            Some(path) => Ok(Some(config::expand(path))),
            None => config::get_path(key),
        };
        Ok(Self {
            cache_dir: folder(&options.cache_dir, "cache-dir")?,
            temp_dir: folder(&options.temp_dir, "temp-dir")?,
            no_cache: options.no_cache
                || options.cache_dir.is_none() && config::get("no-cache")? == Some(Value::Flag(true)),
        })
    }

    pub fn temp(&self) -> PathBuf {
        self.temp_dir.clone().unwrap_or_else(std::env::temp_dir)
    }

    /// A new folder within the temp folder, which goes when it is dropped.
    pub fn scratch(&self) -> Result<Scratch> {
        // An export that was killed has left its file beside the output, which is most often here.
        Scratch::sweep(Path::new("."));
        Ok(Scratch::within(&self.temp())?)
    }

    fn for_tool(&self, name: &str, variable: &'static str) -> Result<ToolCache> {
        self.temp_dir.iter().try_for_each(fs_err::create_dir_all)?;
        let throwaway = self.no_cache.then(|| self.scratch()).transpose()?;
        let parent = throwaway.as_ref().map(Scratch::path).or(self.cache_dir.as_deref());
        let folder = parent.map(|parent| parent.join(name));
        folder.iter().try_for_each(fs_err::create_dir_all)?;
        Ok(ToolCache { variable, folder, temp_dir: self.temp_dir.clone(), throwaway })
    }

    /// For conda, mamba and micromamba.
    pub fn for_conda(&self) -> Result<ToolCache> {
        self.for_tool("conda", "CONDA_PKGS_DIRS")
    }

    pub fn for_uv(&self) -> Result<ToolCache> {
        self.for_tool("uv", "UV_CACHE_DIR")
    }
}
