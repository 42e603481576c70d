//! What `export` asks of uv: wheels from source archives, and a Python.

use std::path::{Path, PathBuf};

use torchup_core::machine::Platform;
use torchup_core::msg;
use torchup_core::problem::{Problem, Result};
use torchup_core::python::PythonVersion;

use super::Uv;
use crate::export::bundle::interpreter_in;
use crate::places;

impl Uv {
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
