//! Finding interpreters by their file names, and asking one what it is.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde::Deserialize;
use torchup_core::msg;
use torchup_core::problem::{Problem, Result};
use torchup_core::python::{Interpreter, PythonVersion};
use torchup_core::version::Version;

use super::probe::Probe;
use crate::places;

const ASK_LIMIT: Duration = Duration::from_secs(30);

fn in_folder(folder: &Path) -> Vec<Interpreter> {
    let named = |version: PythonVersion| {
        let path = if cfg!(windows) {
            let has_library = folder.join(format!("python3{}.dll", version.minor)).exists();
            (has_library && !version.free_threaded).then(|| folder.join("python.exe"))?
        } else {
            folder.join(format!("python{version}"))
        };
        places::is_executable(&path).then_some(Interpreter { path, version })
    };
    let threaded = PythonVersion::all().into_iter().filter(|version| version.minor >= 13);
    let threaded = threaded.map(|version| PythonVersion { free_threaded: true, ..version });
    PythonVersion::all().into_iter().chain(threaded).filter_map(named).collect()
}

/// Those likeliest to last come first: a venv dies with the Python that it was made from.
/// pyenv's shims are passed over for its real folders, since a shim fails unless its version is active.
pub fn interpreters() -> Vec<Interpreter> {
    let pyenv = places::path_variable("PYENV_ROOT").or_else(|| Some(places::home()?.join(".pyenv")));
    let of_uv = places::path_variable("UV_PYTHON_INSTALL_DIR")
        .or_else(|| Some(places::user_data()?.join("uv/python")));
    let ours = places::user_data().map(|data| data.join("torchup/python"));
    let versions = if cfg!(windows) { r"pyenv-win\versions" } else { "versions" };
    let collections = [pyenv.map(|root| root.join(versions)), of_uv, ours];
    let prefixes = collections.iter().flatten().flat_map(|folder| places::entries(folder).into_iter().rev());
    let bin = |prefix: PathBuf| if cfg!(windows) { prefix } else { prefix.join("bin") };

    let mut folders = places::path_list("PATH");
    folders.retain(|folder| {
        folder.is_absolute() && !folder.ends_with("shims") && !folder.ends_with("WindowsApps")
    });
    #[cfg(windows)]
    folders.extend(crate::windows::registered_pythons());
    folders.extend(prefixes.chain(places::conda_envs()).map(bin));
    folders.sort_by_cached_key(|folder| {
        folder.join("../pyvenv.cfg").exists() || folder.join("../../../envs").is_dir()
    });
    let mut seen = std::collections::HashSet::new();
    folders.retain(|folder| folder.canonicalize().is_ok_and(|real| seen.insert(real)));
    folders.iter().flat_map(|folder| in_folder(folder)).collect()
}

/// What an interpreter says of itself.
#[derive(Debug, Clone, Deserialize)]
pub struct Facts {
    pub version: PythonVersion,
    pub full_version: Version,
    pub executable: PathBuf,
    pub prefix: PathBuf,
    pub site_packages: PathBuf,
    /// 64-bit CPython, the only kind that torch has wheels for.
    pub can_run_torch: bool,
    /// The folders where this Python keeps its own wheel of pip.
    pub bundled_wheels: Vec<PathBuf>,
}

pub fn ask(interpreter: &Path) -> Result<Facts> {
    let mut command = Command::new(interpreter);
    let modules = [("facts", include_str!("../../probes/facts.py"))];
    let mut probe = Probe::start(command.arg("-I"), &modules, &())?;
    probe.next_event(ASK_LIMIT).map_err(|end| {
        if interpreter.parent().is_some_and(|folder| folder.ends_with("WindowsApps")) {
            let problem = Problem::failed(msg!("python-is-store-placeholder", path = interpreter.display()));
            return problem.hint(msg!("python-store-hint"));
        }
        Problem::failed(msg!("python-does-not-run", path = interpreter.display()))
            .detail(end.describe())
            .detail(probe.errors())
    })
}
