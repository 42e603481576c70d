//! Driving the user's conda, mamba or micromamba, with their own configuration.

mod channels;
pub mod condarc;
mod forge;
pub mod meta;
pub mod micromamba;
mod size;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use torchup_core::conda::Package;
use torchup_core::env::Env;
use torchup_core::msg;
use torchup_core::problem::{Problem, Result};
use torchup_core::shell::Shell;
use torchup_core::version::MajorMinor;

use channels::Channels;

use crate::net::Network;
use crate::process::{self, End, Line, Running};
use crate::storage::Storage;
use crate::{places, store};

/// conda starts slowly from a network disk, and a search reads a whole channel's index.
const ASK_LIMIT: Duration = Duration::from_mins(15);
const NAMES: [&str; 3] = ["conda", "mamba", "micromamba"];

/// An installed conda, mamba or micromamba. Only a [`Conda`] can solve and install.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Program {
    pub path: PathBuf,
}

/// The program, with where it keeps packages and where it gets them.
pub struct Conda {
    pub program: Program,
    storage: Storage,
    network: Network,
}

/// All that a solve depends on but the specs.
#[derive(Debug, Clone, Default)]
pub struct Solve {
    /// By priority. conda-forge comes first, unless it is among them.
    pub channels: Vec<String>,
    /// The env is torchup's own, and stays out of `conda env list`.
    pub is_private: bool,
    /// What conda is to believe of the machine, in place of what it detects.
    pub cuda: Option<MajorMinor>,
    pub glibc: Option<MajorMinor>,
}

/// The one that the shell has set up, then those on PATH, then those in the usual places, then ours.
pub fn find() -> Option<Program> {
    let of_shell = ["CONDA_EXE", "MAMBA_EXE"].into_iter().filter_map(places::path_variable);
    let bin = if cfg!(windows) { "Scripts" } else { "bin" };
    let of_home = places::home().into_iter().flat_map(|home| [home.join(".local/bin"), home.join("bin")]);
    let folders = places::conda_roots()
        .into_iter()
        .flat_map(|root| [root.join(bin), root.join("Library").join("bin"), root])
        .chain(of_home);
    let off_path = folders.flat_map(|folder| NAMES.map(|name| folder.join(places::executable_name(name))));
    let mut programs = of_shell
        .chain(NAMES.into_iter().filter_map(places::on_path))
        .chain(off_path)
        .chain(micromamba::path());
    programs.find(|program| places::is_executable(program)).map(|path| Program { path })
}

/// Where conda, mamba and micromamba all look for a named env.
pub fn user_envs_folder() -> PathBuf {
    places::home().unwrap_or_default().join(".conda").join("envs")
}

/// Whether a folder can be made in this one, which need not exist yet.
fn can_write_in(folder: &Path) -> bool {
    folder.ancestors().find(|above| above.exists()).is_some_and(|above| tempfile::tempfile_in(above).is_ok())
}

impl Program {
    /// `conda`, `mamba` or `micromamba`.
    pub fn name(&self) -> &'static str {
        let file = places::file_name(&self.path);
        NAMES.into_iter().rfind(|name| file.contains(name)).unwrap_or(NAMES[0])
    }

    fn is_private(&self) -> bool {
        Some(&self.path) == micromamba::path().as_ref()
    }

    fn command(&self, verb: &str) -> Command {
        // An old conda can take an hour over what the mamba beside it solves in seconds.
        let faster = self.path.with_file_name(places::executable_name("mamba"));
        let solves = verb == "install" && self.name() == "conda" && places::is_executable(&faster);
        let mut command = Command::new(if solves { &faster } else { &self.path });
        command.arg(verb).envs([("NO_COLOR", "1"), ("PYTHONIOENCODING", "utf-8")]);
        // conda is itself a Python program, which another env's packages would break.
        for name in ["PYTHONPATH", "PYTHONHOME"] {
            command.env_remove(name);
        }
        command
    }

    /// What it says of its own settings.
    fn info(&self) -> Result<serde_json::Value> {
        let failure = msg!("conda-does-not-run", path = self.path.display());
        let said = process::run(self.command("info").arg("--json"), ASK_LIMIT)?.or_fail(failure.clone())?;
        json_in(&said).ok_or_else(|| Problem::failed(failure).detail(End::Unreadable.describe()))
    }

    /// Where the env of this name is, or else where it must be made for `activate NAME` to find it.
    pub fn place_of(&self, name: &str) -> Result<PathBuf> {
        let mut folders: Vec<PathBuf> = Vec::new();
        if !self.is_private() {
            let info = self.info()?;
            let listed = info["envs_dirs"].as_array().or(info["envs directories"].as_array());
            folders.extend(listed.into_iter().flatten().filter_map(|folder| Some(folder.as_str()?.into())));
            folders.extend(info["base environment"].as_str().map(|base| Path::new(base).join("envs")));
        }
        folders.push(user_envs_folder());
        let existing = folders.iter().find(|folder| folder.join(name).join("conda-meta").is_dir());
        let folder = existing.or_else(|| folders.iter().find(|folder| can_write_in(folder)));
        let refusal = || Problem::failed(msg!("conda-no-envs-folder")).hint(msg!("conda-prefix-hint"));
        Ok(folder.ok_or_else(refusal)?.join(name))
    }
}

impl Conda {
    pub fn new(program: Program, storage: &Storage, network: &Network) -> Self {
        Self { program, storage: storage.clone(), network: network.clone() }
    }

    pub fn storage(&self) -> &Storage {
        &self.storage
    }

    /// The command, and the specs as they must be written for its channels.
    fn solving(&self, verb: &str, solve: &Solve, specs: &[String]) -> Result<(Command, Vec<String>)> {
        let mut command = self.program.command(verb);
        let channels = Channels::new(forge::in_use(&self.network)?, &solve.channels)?;
        channels.apply(&mut command);
        command.envs(solve.is_private.then_some(("CONDA_REGISTER_ENVS", "false")));
        command.args(self.network.offline.then_some("--offline"));
        command.envs(solve.cuda.map(|cuda| ("CONDA_OVERRIDE_CUDA", cuda.to_string())));
        command.envs(solve.glibc.map(|glibc| ("CONDA_OVERRIDE_GLIBC", glibc.to_string())));
        Ok((command, specs.iter().map(|spec| channels.spec(spec)).collect()))
    }

    /// Every build of a package in the channels, the newest first.
    pub fn search(&self, name: &str, solve: &Solve) -> Result<Vec<Package>> {
        forge::with_fail_over(&self.network, || self.search_once(name, solve))
    }

    fn search_once(&self, name: &str, solve: &Solve) -> Result<Vec<Package>> {
        let ((mut command, _), cache) = (self.solving("search", solve, &[])?, self.storage.for_conda()?);
        cache.apply(&mut command);
        let output = process::run(command.args(["--json", name]), ASK_LIMIT)?;
        let found = json_in(&output.stdout).unwrap_or_default();
        // conda 26 adds `InChannels` to the name.
        if found["exception_name"].as_str().is_some_and(|name| name.starts_with("PackagesNotFound")) {
            return Ok(Vec::new());
        }
        let failure = msg!("conda-search-failed", name = name);
        output.or_fail(failure.clone())?;
        if !found.is_object() {
            return Err(Problem::failed(failure).detail(End::Unreadable.describe()));
        }
        let mut listed =
            found[name].as_array().or(found["result"]["pkgs"].as_array()).cloned().unwrap_or_default();
        listed.sort_by_key(|package| std::cmp::Reverse(package["build_number"].as_u64()));
        Ok(listed.into_iter().filter_map(|package| serde_json::from_value(package).ok()).collect())
    }

    fn change(
        &self,
        mut command: Command,
        root: &Path,
        specs: &[String],
        on_line: &mut dyn FnMut(&str),
    ) -> Result<()> {
        // `create` refuses a folder that holds our lock, and any folder with a history is an env.
        // conda appends to the history, so it must not be the snapshot's file.
        let history = root.join("conda-meta").join("history");
        store::replace(&history, std::fs::read(&history).unwrap_or_default())?;
        command.args(["--yes", "--prefix"]).arg(root).args(specs);
        let cache = self.storage.for_conda()?;
        cache.apply(&mut command);
        let running =
            Running::start(&mut command).map_err(|error| process::cannot_start(&command, &error))?;
        let mut output = running.finish(None, |(Line::Out(line) | Line::Err(line))| {
            // conda draws its spinners and bars even into a pipe.
            let last = line.rsplit('\r').next().unwrap_or_default();
            let plain = last.split(['\u{8}', '\u{1b}']).next().unwrap_or_default();
            let news = torchup_core::text::join(plain.split_whitespace(), " ");
            if !news.is_empty() {
                on_line(&news);
            }
        });
        // mamba 1 explains a failed solve on its standard output.
        if matches!(output.end, End::Exited(_))
            && let Some(at) = output.stdout.find("Could not solve")
        {
            output.stderr = output.stdout.split_off(at);
        }
        output.or_fail(msg!("conda-failed")).map(drop)
    }

    /// Makes the env too. A spec starts with a package's name, so none can be taken for an option.
    pub fn install(
        &self,
        root: &Path,
        specs: &[String],
        solve: &Solve,
        on_line: &mut dyn FnMut(&str),
    ) -> Result<()> {
        forge::with_fail_over(&self.network, || {
            let (command, specs) = self.solving("install", solve, specs)?;
            self.change(command, root, &specs, on_line)
        })
    }

    /// Installs these exact builds again, and nothing else.
    pub fn reinstall(
        &self,
        root: &Path,
        specs: &[String],
        solve: &Solve,
        on_line: &mut dyn FnMut(&str),
    ) -> Result<()> {
        forge::with_fail_over(&self.network, || {
            let (mut command, specs) = self.solving("install", solve, specs)?;
            command.args(["--force-reinstall", "--no-deps"]);
            self.change(command, root, &specs, on_line)
        })
    }

    /// Removes just these, whatever depends on them.
    pub fn remove(&self, root: &Path, names: &[String]) -> Result<()> {
        let mut command = self.program.command("remove");
        command.args(["--force", "--offline"]);
        self.change(command, root, names, &mut |_| ())
    }
}

/// Plugins and notices may print before the object.
fn json_in(output: &str) -> Option<serde_json::Value> {
    serde_json::from_str(&output[output.find('{')?..]).ok()
}

/// What to type to activate a conda env, in a shell that may never have been set up for conda.
pub fn activation_command(env: &Env, shell: Shell) -> String {
    let name = meta::State::read(&env.root).ok().and_then(|state| state.name);
    let Some(conda) = find() else {
        return shell.command(["conda", "activate", &env.root.to_string_lossy()]);
    };
    let target =
        name.filter(|_| !conda.is_private()).unwrap_or_else(|| env.root.to_string_lossy().into_owned());
    let activate = shell.command([conda.name(), "activate", &target]);
    let program = shell.quote(&conda.path.to_string_lossy());
    let is_set_up = ["CONDA_EXE", "MAMBA_EXE"].into_iter().any(|name| places::variable(name).is_some());
    let hook = |kind: &str| match conda.name() {
        "conda" => format!("{program} shell.{kind} hook"),
        _ => format!("{program} shell hook --shell {kind}"),
    };
    match shell {
        _ if is_set_up => activate,
        Shell::Posix => format!("eval \"$({})\" && {activate}", hook("posix")),
        Shell::Fish => format!("{} | source; and {activate}", hook("fish")),
        Shell::PowerShell => format!("& {} | Out-String | Invoke-Expression; {activate}", hook("powershell")),
        // Only `shell init`, which edits the registry, teaches cmd to activate with mamba.
        Shell::Cmd if conda.name() != "conda" => shell.command([
            &conda.path.to_string_lossy(),
            "run",
            "--prefix",
            &env.root.to_string_lossy(),
            "cmd",
        ]),
        Shell::Cmd => shell.command([&conda.path.with_file_name("activate.bat").to_string_lossy(), &*target]),
        Shell::Csh => activate,
    }
}
