//! Driving uv. Requirements reach it in files, so nothing from a project can become an option.

mod config_files;
mod deliver;
mod direct;
mod export;
mod fail_over;
mod find;
mod listing;
mod project;
mod proxies;
mod routes;
pub mod settings;
mod survey;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, OnceLock};

use torchup_core::machine::Platform;
use torchup_core::message::Message;
use torchup_core::msg;
use torchup_core::problem::{Problem, Result};
use torchup_core::python::PythonVersion;
use torchup_core::requirement::normalize;
use torchup_core::text::without_credentials;
use torchup_core::version::{MajorMinor, Version};

use crate::net::{Network, torch_index};
use crate::owned::Scratch;
use crate::process::{self, Line, Running};
use crate::storage::{Storage, ToolCache};
use crate::{env, places, store};
use settings::Settings;

pub use deliver::is_out_of_room;
pub use fail_over::{Index, default_index};
pub use find::{PINNED_VERSION, adopt, find, install_privately, obtain};
pub use project::Terms;
pub use survey::{Incoming, unpacked_sizes};

/// These would redirect the install, or choose torch behind our back.
const OVERRULED_VARIABLES: [&str; 7] = [
    "UV_TORCH_BACKEND",
    "UV_PYTHON",
    "UV_SYSTEM_PYTHON",
    "UV_VENV_CLEAR",
    "UV_VENV_SEED",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
];
/// The glibc versions that `--python-platform` knows.
const MANYLINUX_MINORS: [u32; 12] = [17, 28, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40];
/// uv's own default is 13, and torch's wheels need 14 from 2.12 on.
const ASSUMED_MACOS: MajorMinor = MajorMinor::new(14, 0);
const MACOS_VARIABLE: &str = "MACOSX_DEPLOYMENT_TARGET";

pub struct Uv {
    program: PathBuf,
    settings: Settings,
    storage: Storage,
    network: Network,
    /// Holds the files that uv reads. uv is told that this is its project, so that it does not obey
    /// the `[tool.uv]` of whatever folder we are in.
    scratch: Scratch,
    config_file: Option<PathBuf>,
    cache: ToolCache,
    own_cache_dir: OnceLock<PathBuf>,
    indexes: Mutex<Vec<Index>>,
    rescued: Mutex<Vec<direct::Rescued>>,
}

/// One resolve, and its install.
#[derive(Debug, Clone, Default)]
pub struct Install {
    pub requirements: Vec<String>,
    pub constraints: Vec<String>,
    pub reinstall: Vec<String>,
    /// URLs of single wheels that may be used.
    pub links: Vec<String>,
    /// More folders of wheels that may be used.
    pub folders: Vec<PathBuf>,
    pub upgrade: bool,
    pub no_dependencies: bool,
    pub terms: Terms,
    /// Choose wheels for this platform and glibc, and not for the interpreter's own.
    pub platform: Option<(Platform, Option<MajorMinor>)>,
}

/// What an install adds and removes, as pairs of name and the rest of uv's line.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Changes {
    pub added: Vec<(String, String)>,
    pub removed: Vec<(String, String)>,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.added.is_empty() && self.removed.is_empty()
    }

    /// Reads lines such as ` + torch==2.5.1`; `~` is a reinstall.
    fn note(&mut self, line: &str) {
        let Some((sign, package)) = line.strip_prefix(' ').and_then(|line| line.split_once(' ')) else {
            return;
        };
        let (name, rest) = package.split_at(package.find(['=', ' ']).unwrap_or(package.len()));
        let entry = (normalize(name), rest.trim_start_matches('=').trim().to_owned());
        match sign {
            "+" | "~" => self.added.push(entry),
            "-" => self.removed.push(entry),
            _ => {}
        }
    }
}

fn platform_name(platform: Platform, glibc: Option<MajorMinor>) -> String {
    let known = MANYLINUX_MINORS.into_iter().rfind(|&minor| glibc.is_none_or(|glibc| minor <= glibc.minor));
    match platform {
        Platform::LinuxX86_64 => format!("x86_64-manylinux_2_{}", known.unwrap_or(17)),
        Platform::LinuxAarch64 => format!("aarch64-manylinux_2_{}", known.unwrap_or(17)),
        Platform::WindowsX86_64 => "x86_64-pc-windows-msvc".to_owned(),
        Platform::MacosArm64 => "aarch64-apple-darwin".to_owned(),
    }
}

fn aim_at(command: &mut Command, platform: Platform, glibc: Option<MajorMinor>) {
    command.args(["--python-platform", &platform_name(platform, glibc)]);
    if platform == Platform::MacosArm64 && places::variable(MACOS_VARIABLE).is_none() {
        let own = crate::system::macos_release().and_then(|release| release.parse::<MajorMinor>().ok());
        command.env(MACOS_VARIABLE, own.unwrap_or(ASSUMED_MACOS).to_string());
    }
}

/// What is wrong and the next step, where a line of uv's shows that the request is not to blame.
fn own_trouble(line: &str) -> Option<(Message, Message)> {
    let has = |code: u32| line.contains(&format!("(os error {code})"));
    // A full disk, a read-only one, a spent quota, or a cache that is another user's.
    if has(28) || has(30) || has(122) || has(13) && line.contains("cache") {
        Some((msg!("uv-cannot-write"), msg!("uv-cannot-write-hint")))
    } else if line.contains("`--find-links` directory") && line.contains(".html") {
        Some((msg!("uv-too-old"), msg!("uv-too-old-hint", version = PINNED_VERSION)))
    } else if line.contains("path is not valid UTF-8") {
        Some((msg!("uv-path-not-utf8"), msg!("uv-path-not-utf8-hint")))
    } else {
        None
    }
}

impl Uv {
    pub fn new(program: PathBuf, settings: Settings, storage: &Storage, network: &Network) -> Result<Self> {
        let mut storage = storage.clone();
        // Our several runs of uv must share one cache, even one that is thrown away.
        storage.no_cache |= storage.cache_dir.is_none() && settings::wants_no_cache();
        Self::with_storage(program, settings, &storage, network)
    }

    /// Takes `storage` as it is, whatever uv's own `no-cache` says.
    pub(crate) fn with_storage(
        program: PathBuf,
        settings: Settings,
        storage: &Storage,
        network: &Network,
    ) -> Result<Self> {
        let scratch = storage.scratch()?;
        Ok(Self {
            program,
            indexes: Mutex::new(settings.indexes.clone()),
            rescued: Mutex::default(),
            settings,
            storage: storage.clone(),
            network: network.clone(),
            config_file: config_files::prepare(scratch.path())?,
            scratch,
            cache: storage.for_uv()?,
            own_cache_dir: OnceLock::new(),
        })
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn storage(&self) -> &Storage {
        &self.storage
    }

    pub fn network(&self) -> &Network {
        &self.network
    }

    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(words).args(["--color", "never", "--project"]).arg(self.scratch.path());
        for name in OVERRULED_VARIABLES {
            command.env_remove(name);
        }
        command.envs(self.config_file.iter().map(|file| ("UV_CONFIG_FILE", file)));
        // An activated env's lasting constraint is what we are here to change.
        let constraints = places::variable("UV_CONSTRAINT").unwrap_or_default();
        let others: Vec<&str> =
            constraints.split_whitespace().filter(|file| !file.contains(env::STATE_FOLDER)).collect();
        if others.is_empty() {
            command.env_remove("UV_CONSTRAINT")
        } else {
            command.env("UV_CONSTRAINT", others.join(" "))
        };
        self.settings.apply(&mut command);
        if let Some(index) = self.indexes().first() {
            index.apply(&mut command);
        }
        self.cache.apply(&mut command);
        command.env_remove("UV_NO_CACHE");
        if self.cache.is_throwaway() && settings::link_mode().as_deref() == Some("symlink") {
            command.env("UV_LINK_MODE", "hardlink");
        }
        command
    }

    /// Returns its standard output. `on_line` hears what it says as it works.
    pub fn run(command: &mut Command, failure: Message, on_line: &mut dyn FnMut(&str)) -> Result<String> {
        let running = Running::start(command).map_err(|error| process::cannot_start(command, &error))?;
        let relay = |line: &Line| {
            if let Line::Err(text) = line {
                on_line(text);
            }
        };
        running.finish(None, relay).or_fail(failure).map_err(|problem| {
            match problem.details.iter().find_map(|line| own_trouble(line)) {
                Some((message, hint)) => Problem { message, ..problem }.hint(hint),
                None => problem,
            }
        })
    }

    /// `python` is a path, or a version for uv to find or fetch.
    pub fn make_venv(
        &self,
        root: &Path,
        python: &std::ffi::OsStr,
        on_line: &mut dyn FnMut(&str),
    ) -> Result<()> {
        let mut command = self.command(&["venv", "--allow-existing", "--no-project"]);
        command.arg("--python").arg(python).arg(root);
        Self::run(&mut command, msg!("uv-venv-failed", python = python.display()), on_line).map(drop)
    }

    /// As a URL: uv splits the value of `--constraints` on spaces.
    fn scratch_file(&self, name: &str, content: &str) -> Result<String> {
        let path = self.scratch.path().join(name);
        fs_err::write(&path, content)?;
        Ok(places::file_url(&path))
    }

    /// uv files what it learns of a wheel under the page's path, so that path is the same in every run.
    /// A page with a password in it lasts for this run alone.
    fn page_for(&self, link: &str) -> Result<String> {
        let (name, page) = (format!("{}.html", &store::sha256(link)[..32]), torch_index::links_page([link]));
        let lasting = self.own_folder("links")?.join(&name);
        if without_credentials(&self.settings.variables.hide(link)) == link
            && store::replace(&lasting, &page).is_ok()
        {
            return Ok(places::file_url(&lasting));
        }
        self.scratch_file(&name, &page)
    }

    /// uv reads a `#` in a folder's path as the end of it, unless that is its working folder.
    fn within_reach(&self, command: &mut Command, line: &str) -> Result<String> {
        let (option, place) = line.split_at(if line.starts_with("-e ") { "-e ".len() } else { 0 });
        let (url, extras) =
            place.split_at(place.rfind('[').filter(|_| place.ends_with(']')).unwrap_or(place.len()));
        let folder = Some(url).filter(|url| url.starts_with("file:") && url.contains("%23"));
        match folder.and_then(crate::wheelhouse::local_path).filter(|folder| folder.is_dir()) {
            Some(folder) => {
                command.current_dir(folder).env("UV_CACHE_DIR", self.cache_dir()?);
                Ok(format!("{option}.{extras}"))
            }
            None => Ok(line.to_owned()),
        }
    }

    /// `command` is a `pip install` or a `pip compile`.
    fn add_inputs(&self, command: &mut Command, install: &Install) -> Result<()> {
        let pages = install.links.iter().map(|link| self.page_for(&self.network.mirrors.moved(link)));
        let folders = install.folders.iter().map(|folder| Ok(places::file_url(folder)));
        self.settings.add_sources(command, pages.chain(folders).collect::<Result<_>>()?);
        self.add_terms(command, &install.terms)?;
        command.arg("-c").arg(self.scratch_file("constraints.txt", &install.constraints.join("\n"))?);
        if let Some((platform, glibc)) = install.platform {
            aim_at(command, platform, glibc);
        }
        command
            .args(install.upgrade.then_some("--upgrade"))
            .args(install.no_dependencies.then_some("--no-deps"));
        let lines = install.requirements.iter().map(|line| self.within_reach(command, line));
        self.scratch_file("requirements.txt", &lines.collect::<Result<Vec<_>>>()?.join("\n"))?;
        let is_install = command.get_args().nth(1).is_some_and(|word| word == "install");
        let routes = self.add_routes(command, install)?;
        for file in [self.scratch.path().join("requirements.txt")].into_iter().chain(routes) {
            command.args(is_install.then_some("-r")).arg(file);
        }
        Ok(())
    }

    fn pip_install(
        &self,
        interpreter: &Path,
        install: &Install,
        dry_run: bool,
        on_line: &mut dyn FnMut(&str),
    ) -> Result<Changes> {
        loop {
            match self.pip_install_once(interpreter, &self.with_rescued(install), dry_run, on_line) {
                Err(problem) if self.rescue(&problem, interpreter, install, on_line)? => {}
                Ok(changes) if !dry_run => {
                    return self.record_rescued(interpreter, &changes.added).map(|()| changes);
                }
                outcome => return outcome,
            }
        }
    }

    fn pip_install_once(
        &self,
        interpreter: &Path,
        install: &Install,
        dry_run: bool,
        on_line: &mut dyn FnMut(&str),
    ) -> Result<Changes> {
        let build = || {
            let mut command = self.command(&["pip", "install"]);
            self.add_inputs(&mut command, install)?;
            command.arg("--python").arg(interpreter);
            command.args(install.reinstall.iter().map(|name| format!("--reinstall-package={name}")));
            command.args(dry_run.then_some("--dry-run"));
            Ok(command)
        };
        let mut changes = Changes::default();
        let failure = if dry_run { msg!("uv-resolve-failed") } else { msg!("uv-install-failed") };
        self.run_on_mirrors(install, build, &failure, &mut |line| {
            changes.note(line);
            on_line(line);
        })?;
        Ok(changes)
    }

    /// What [`Uv::install`] would change.
    pub fn preview(
        &self,
        interpreter: &Path,
        install: &Install,
        on_line: &mut dyn FnMut(&str),
    ) -> Result<Changes> {
        std::thread::scope(|scope| {
            // The install will need it next.
            scope.spawn(|| self.cache_dir());
            self.pip_install(interpreter, install, true, on_line)
        })
    }

    pub fn install(
        &self,
        interpreter: &Path,
        install: &Install,
        on_line: &mut dyn FnMut(&str),
    ) -> Result<Changes> {
        self.pip_install(interpreter, install, false, on_line)
    }

    pub fn uninstall(&self, interpreter: &Path, names: &[String]) -> Result<()> {
        let mut command = self.command(&["pip", "uninstall"]);
        command.arg("--python").arg(interpreter).arg("--").args(names);
        Self::run(&mut command, msg!("uv-install-failed"), &mut |_| ()).map(drop)
    }

    /// Resolves from metadata alone: nothing is built or installed.
    pub fn resolve(&self, install: &Install, python: PythonVersion) -> Result<Vec<(String, Version)>> {
        let pinned = self.compile(&["--no-annotate"], install, python)?;
        let package = |line: &str| {
            let (name, version) = line.split_once("==")?;
            Some((normalize(name), version.split_whitespace().next()?.parse().ok()?))
        };
        Ok(pinned.lines().filter_map(package).collect())
    }
}
