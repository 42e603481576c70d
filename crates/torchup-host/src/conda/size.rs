//! Where conda keeps packages, and how much an install would add.

use std::path::{Path, PathBuf};

use torchup_core::problem::Result;

use super::{ASK_LIMIT, Conda, Program, Solve, json_in};
use crate::{places, process};

impl Program {
    /// By its own settings, in the order in which it tries them.
    pub fn package_folders(&self) -> Result<Vec<PathBuf>> {
        let info = self.info()?;
        let listed = info["pkgs_dirs"].as_array().or(info["package cache"].as_array()).into_iter().flatten();
        Ok(listed.filter_map(|folder| folder.as_str().map(PathBuf::from)).collect())
    }

    /// Not `--all`, which also takes the locks of a conda that is running.
    pub(crate) fn cleaning(&self, folder: &Path) -> std::process::Command {
        let mut command = self.command("clean");
        command.args(["--yes", "--index-cache", "--tarballs", "--packages"]).env("CONDA_PKGS_DIRS", folder);
        command
    }
}

impl Conda {
    /// Where it may unpack packages, as far as can be told without running it.
    pub(crate) fn likely_package_folders(&self) -> Vec<PathBuf> {
        let mut folders = places::path_list("CONDA_PKGS_DIRS");
        folders.extend(self.storage.cache_dir.iter().map(|folder| folder.join("conda")));
        let of_home =
            places::home().into_iter().flat_map(|home| [".conda", ".mamba"].map(|name| home.join(name)));
        let of_data = places::user_data().map(|data| data.join("mamba"));
        let roots = places::conda_roots().into_iter().chain(places::path_variable("MAMBA_ROOT_PREFIX"));
        folders.extend(roots.chain(of_home).chain(of_data).map(|root| root.join("pkgs")));
        folders
    }

    /// The folder that an install would download to.
    pub fn package_folder(&self) -> Result<Option<PathBuf>> {
        let storage = &self.storage;
        Ok(match &storage.cache_dir {
            _ if storage.no_cache => Some(storage.temp()),
            Some(folder) => Some(folder.join("conda")),
            None => self.program.package_folders()?.into_iter().find(|folder| super::can_write_in(folder)),
        })
    }

    /// The archives' bytes that it would download. This costs a solve; one that fails gives `None`.
    pub fn download_size(&self, root: &Path, specs: &[String], solve: &Solve) -> Option<u64> {
        let is_env = root.join("conda-meta").join("history").exists();
        let storage = &self.storage;
        let (scratch, cache) = (storage.scratch().ok()?, storage.for_conda().ok()?);
        let (mut command, specs) =
            self.solving(if is_env { "install" } else { "create" }, solve, specs).ok()?;
        cache.apply(&mut command);
        let prefix = if is_env { root.to_owned() } else { scratch.path().join("env") };
        command.args(["--dry-run", "--json", "--yes", "--prefix"]).arg(prefix).args(specs);
        let plan = json_in(&process::run(&mut command, ASK_LIMIT).ok()?.answer()?)?;
        Some(plan["actions"]["FETCH"].as_array()?.iter().filter_map(|package| package["size"].as_u64()).sum())
    }
}
