//! What `export` asks of uv: files and hashes, wheels from source archives, and a Python.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use torchup_core::export::lock::{self, Entry};
use torchup_core::machine::Platform;
use torchup_core::msg;
use torchup_core::problem::{Problem, Result};
use torchup_core::python::PythonVersion;

use super::{Install, Uv};
use crate::export::bundle::interpreter_in;
use crate::places;

impl Uv {
    /// Resolves, and names each package's files. `interpreter` serves to read source archives.
    pub fn lock(
        &self,
        install: &Install,
        python: PythonVersion,
        interpreter: Option<&Path>,
    ) -> Result<Vec<Entry>> {
        let entries = match interpreter {
            Some(interpreter) => self.lock_for(install, interpreter),
            None => self.list_files(install, "--python-version", format!("3.{}", python.minor).as_ref()),
        }?;
        match self.with_ties(install, entries.iter().map(|entry| &entry.name)) {
            Some(tied) => self.lock(&tied, python, interpreter),
            None => Ok(entries),
        }
    }

    pub(super) fn lock_for(&self, install: &Install, interpreter: &Path) -> Result<Vec<Entry>> {
        self.list_files(install, "--python", interpreter.as_os_str())
    }

    fn list_files(&self, install: &Install, option: &str, python: &OsStr) -> Result<Vec<Entry>> {
        let build = || {
            let mut command = self.command(&["pip", "compile", "--no-header", "--format=pylock.toml"]);
            self.add_inputs(&mut command, install)?;
            command.arg(option).arg(python);
            Ok(command)
        };
        let listing = self.run_on_mirrors(install, build, &msg!("uv-resolve-failed"), &mut |_| ())?;
        lock::entries(&listing).map_err(Problem::failed)
    }

    /// Builds a source archive into `folder`, which must be empty. Returns the wheel.
    pub fn build_wheel(&self, source: &Path, python: PythonVersion, folder: &Path) -> Result<PathBuf> {
        let failure = || msg!("bundle-cannot-build", name = places::file_name(source));
        let mut command = self.command(&["build", "--wheel", "--no-create-gitignore"]);
        self.settings.add_sources(&mut command, Vec::new());
        command.arg(format!("--python={python}")).arg("--out-dir").arg(folder).arg(source);
        Self::run(&mut command, failure(), &mut |_| ())?;
        places::entries(folder).pop().ok_or_else(|| Problem::failed(failure()))
    }

    /// Downloads a standalone Python for any platform into `folder`. Returns its prefix.
    pub fn fetch_python(&self, python: PythonVersion, platform: Platform, folder: &Path) -> Result<PathBuf> {
        let system = match platform {
            Platform::LinuxX86_64 => "linux-x86_64-gnu",
            Platform::LinuxAarch64 => "linux-aarch64-gnu",
            Platform::WindowsX86_64 => "windows-x86_64-none",
            Platform::MacosArm64 => "macos-aarch64-none",
        };
        let failure = || msg!("bundle-no-python", python = python);
        let mut command = self.command(&["python", "install", "--no-bin", "--no-registry", "--install-dir"]);
        Self::run(command.arg(folder).arg(format!("cpython-{python}-{system}")), failure(), &mut |_| ())?;
        let is_prefix = |entry: &PathBuf| !entry.is_symlink() && interpreter_in(entry).is_some();
        places::entries(folder).into_iter().find(is_prefix).ok_or_else(|| Problem::failed(failure()))
    }
}
