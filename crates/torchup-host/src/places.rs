//! The environment's variables, and the folders that follow from them.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use torchup_core::shell::Shell;

/// Between the folders of PATH and its like.
pub const LIST_SEPARATOR: char = if cfg!(windows) { ';' } else { ':' };

/// A variable that is set and not empty.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub fn path_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

pub fn path_list(name: &str) -> Vec<PathBuf> {
    let value = std::env::var_os(name).unwrap_or_default();
    std::env::split_paths(&value).filter(|path| !path.as_os_str().is_empty()).collect()
}

/// A time limit that the user may change, in seconds.
pub fn time_limit(name: &str, default_seconds: u64) -> Duration {
    let given =
        variable(name).and_then(|seconds| seconds.parse::<f64>().ok()).filter(|s| (0.001..1e7).contains(s));
    given.map_or(Duration::from_secs(default_seconds), Duration::from_secs_f64)
}

pub fn home() -> Option<PathBuf> {
    path_variable(if cfg!(windows) { "USERPROFILE" } else { "HOME" })
}

/// Stored files lie here. `etcetera` would lose them where an XDG variable is relative, or is set for a user with no
/// home, as in a container.
fn user_folder(xdg: &str, under_home: &str, windows: &str) -> Option<PathBuf> {
    if cfg!(windows) {
        path_variable(windows)
    } else {
        path_variable(xdg).or_else(|| Some(home()?.join(under_home)))
    }
}

/// The parent of every program's own folder for settings.
pub fn user_config() -> Option<PathBuf> {
    user_folder("XDG_CONFIG_HOME", ".config", "APPDATA")
}

pub fn user_data() -> Option<PathBuf> {
    user_folder("XDG_DATA_HOME", ".local/share", "APPDATA")
}

pub fn user_cache() -> Option<PathBuf> {
    user_folder("XDG_CACHE_HOME", ".cache", "LOCALAPPDATA")
}

pub fn executable_name(name: &str) -> String {
    format!("{name}{}", std::env::consts::EXE_SUFFIX)
}

pub fn is_executable(path: &Path) -> bool {
    let Ok(metadata) = path.metadata() else { return false };
    #[cfg(unix)]
    let runnable = std::os::unix::fs::PermissionsExt::mode(&metadata.permissions()) & 0o111 != 0;
    #[cfg(not(unix))]
    let runnable = true;
    metadata.is_file() && runnable
}

/// An empty entry does not stand for the working folder, which may be a stranger's project.
pub fn on_search_path(name: &str, search_path: &OsStr) -> Option<PathBuf> {
    let folders = std::env::split_paths(search_path).filter(|folder| !folder.as_os_str().is_empty());
    let search_path = std::env::join_paths(folders).ok().filter(|joined| !joined.is_empty());
    which::which_in_global(executable_name(name), search_path).ok()?.next()
}

pub fn on_path(name: &str) -> Option<PathBuf> {
    on_search_path(name, &std::env::var_os("PATH").unwrap_or_default())
}

/// A folder's entries, sorted; none if it cannot be read.
pub fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut found: Vec<PathBuf> =
        folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    found.sort();
    found
}

pub fn file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// Absolute, with links left as they are: a venv's interpreter is a link, and means the venv.
pub fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).map_or_else(|_| path.to_owned(), |path| path.components().collect())
}

/// With links resolved; but not on Windows, which would answer with a `\\?\` path that few programs take.
pub fn real(path: &Path) -> PathBuf {
    match path.canonicalize() {
        Ok(real) if !cfg!(windows) => real,
        _ => path.to_owned(),
    }
}

/// Relative to the working folder, if it lies within.
pub fn for_display(path: &Path) -> PathBuf {
    let inside =
        std::env::current_dir().ok().and_then(|here| path.strip_prefix(here).ok().map(Path::to_owned));
    inside.filter(|relative| !relative.as_os_str().is_empty()).unwrap_or_else(|| path.to_owned())
}

/// pip and uv split some settings on spaces, and a URL has none.
pub fn file_url(path: &Path) -> String {
    url::Url::from_file_path(absolute(path)).map_or_else(|()| path.display().to_string(), String::from)
}

fn shell_named(program: &Path) -> Option<Shell> {
    match program.file_stem()?.to_str()?.to_ascii_lowercase().as_str() {
        "fish" => Some(Shell::Fish),
        "csh" | "tcsh" => Some(Shell::Csh),
        "pwsh" | "powershell" => Some(Shell::PowerShell),
        "cmd" => Some(Shell::Cmd),
        "bash" | "zsh" | "sh" => Some(Shell::Posix),
        _ => None,
    }
}

pub fn shell() -> Shell {
    // Variables are inherited, and one of Windows' shells is often started from another.
    #[cfg(windows)]
    if let Some(shell) =
        crate::process::table::ancestors().iter().find_map(|program| shell_named(program.as_ref()))
    {
        return shell;
    }
    match path_variable("SHELL") {
        // cmd sets PROMPT, and PowerShell does not.
        None if cfg!(windows) && variable("PROMPT").is_some() => Shell::Cmd,
        None if cfg!(windows) => Shell::PowerShell,
        named => named.and_then(|program| shell_named(&program)).unwrap_or_default(),
    }
}

/// Where conda and its relatives are usually installed, whether or not they are on PATH.
pub fn conda_roots() -> Vec<PathBuf> {
    let names = [
        "miniforge3",
        "mambaforge",
        "miniconda3",
        "anaconda3",
        "miniconda",
        "anaconda",
        "micromamba",
        "conda",
    ];
    let parents = [
        home(),
        user_data(),
        Some("/opt".into()),
        path_variable("ProgramData"),
        path_variable("LOCALAPPDATA"),
    ];
    let of_program =
        path_variable("CONDA_EXE").and_then(|program| Some(program.parent()?.parent()?.to_owned()));
    let mut roots: Vec<PathBuf> = of_program.into_iter().chain(path_variable("MAMBA_ROOT_PREFIX")).collect();
    roots.extend(parents.iter().flatten().flat_map(|parent| names.map(|name| parent.join(name))));
    roots.extend(user_data().map(|data| data.join("mamba")));
    // Windows' installers ask for a folder, which is often on another drive, and leave PATH alone.
    #[cfg(windows)]
    {
        let on_path = path_list("PATH").into_iter().filter_map(|folder| Some(folder.parent()?.to_owned()));
        let chosen = on_path.chain(crate::windows::registered_pythons());
        roots.extend(chosen.filter(|root| root.is_absolute() && root.join("condabin").is_dir()));
    }
    roots.retain(|root| root.is_dir());
    roots
}

/// Every conda env that conda has recorded or that lies in a usual place.
pub fn conda_envs() -> Vec<PathBuf> {
    let roots = conda_roots();
    let mut parents = [path_list("CONDA_ENVS_PATH"), path_list("CONDA_ENVS_DIRS")].concat();
    parents.extend(
        roots.iter().map(|root| root.join("envs")).chain(home().map(|home| home.join(".conda/envs"))),
    );
    let recorded =
        home().and_then(|home| std::fs::read(home.join(".conda/environments.txt")).ok()).unwrap_or_default();
    let mut envs = roots;
    envs.extend(parents.iter().flat_map(|parent| entries(parent)));
    envs.extend(torchup_core::text::decode(&recorded).lines().map(PathBuf::from));
    let mut seen = std::collections::HashSet::new();
    envs.retain(|env| env.is_absolute() && env.join("conda-meta").is_dir() && seen.insert(env.clone()));
    envs
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn the_first_file_that_can_be_run_is_found() {
        let root = tempfile::tempdir().unwrap();
        let folders = ["folder", "text", "first", "second"].map(|name| root.path().join(name));
        std::fs::create_dir_all(folders[0].join("tool")).unwrap();
        for (folder, mode) in folders[1..].iter().zip([0o644, 0o755, 0o755]) {
            std::fs::create_dir(folder).unwrap();
            std::fs::write(folder.join("tool"), "").unwrap();
            std::fs::set_permissions(folder.join("tool"), PermissionsExt::from_mode(mode)).unwrap();
        }
        let search_path = std::env::join_paths(&folders).unwrap();
        assert_eq!(on_search_path("tool", &search_path), Some(folders[2].join("tool")));
        assert_eq!(on_search_path("other", &search_path), None);
    }
}
