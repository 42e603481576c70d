//! Finding a uv that is new enough, or installing one for torchup's own use.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use torchup_core::msg;
use torchup_core::problem::{Problem, Result};
use torchup_core::sources::NamedBy;
use torchup_core::version::Version;

use super::settings::Settings;
use crate::python::discover;
use crate::{places, process};

pub const PINNED_VERSION: &str = "0.13.15";
/// The first that reads a page of links from a file, and that reports an install as JSON.
const OLDEST_VERSION: [u64; 3] = [0, 13, 0];
const ASK_LIMIT: Duration = Duration::from_secs(20);
const INSTALL_LIMIT: Duration = Duration::from_mins(30);

fn private_folder() -> Option<PathBuf> {
    Some(places::user_data()?.join("torchup").join(format!("uv-{PINNED_VERSION}")))
}

fn program_in(prefix: &Path) -> Option<PathBuf> {
    let mut candidates = ["bin", "Scripts", "Library/bin"]
        .into_iter()
        .map(|bin| prefix.join(bin).join(places::executable_name("uv")));
    candidates.find(|program| is_usable(program))
}

fn version(program: &Path) -> Option<Version> {
    let output = process::run(Command::new(program).arg("--version"), ASK_LIMIT).ok()?;
    output.stdout.split_whitespace().nth(1)?.parse().ok()
}

fn is_usable(program: &Path) -> bool {
    places::is_executable(program)
        && version(program).is_some_and(|version| version >= Version::new(OLDEST_VERSION))
}

/// Beside this program, on PATH, or where we installed it before.
pub fn find() -> Option<PathBuf> {
    let beside = std::env::current_exe().ok().map(|ours| ours.with_file_name(places::executable_name("uv")));
    let mut at_hand = beside.into_iter().chain(places::on_path("uv"));
    at_hand.find(|program| is_usable(program)).or_else(|| program_in(&private_folder()?))
}

/// The index that this uv takes where no setting names one. It tells that without a connection.
pub(super) fn pypi_of(program: &Path) -> Option<String> {
    let mut command = Command::new(program);
    command.args(["pip", "compile", "--no-config", "--no-cache", "--offline", "--emit-index-url", "-"]);
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("UV_")) {
        command.env_remove(name);
    }
    let output = process::run(&mut command, ASK_LIMIT).ok()?;
    output.answer()?.lines().find_map(|line| line.strip_prefix("--index-url ")).map(str::to_owned)
}

/// The same of pip, for a machine that has no uv yet. Its help names its default.
pub(super) fn pypi_of_pip() -> Option<String> {
    let mut command = Command::new(["python3", "python"].into_iter().find_map(places::on_path)?);
    command.args(["-m", "pip", "--isolated", "install", "--help"]);
    command.env("PIP_CONFIG_FILE", if cfg!(windows) { "nul" } else { "/dev/null" });
    let output = process::run(&mut command, ASK_LIMIT).ok()?;
    let help = output.answer()?;
    let mut words = help.split_whitespace().map(|word| word.trim_end_matches([')', '.']));
    words.find(|word| word.starts_with("https://") && word.ends_with("/simple")).map(str::to_owned)
}

/// Keeps a copy of this uv for torchup's own use, as from a bundle.
pub fn adopt(program: &Path) -> Result<()> {
    let Some(folder) = private_folder() else { return Ok(()) };
    let copy = folder.join("bin").join(places::executable_name("uv"));
    crate::export::bundle::write_program(&copy, &mut fs_err::File::open(program)?)
}

/// The commands that could put uv into `prefix`, with the tools at hand.
fn installers(prefix: &Path, settings: &Settings) -> Vec<Command> {
    let has_pip = |python: &PathBuf| {
        process::run(Command::new(python).args(["-m", "pip", "--version"]), ASK_LIMIT)
            .is_ok_and(|output| output.end.is_success())
    };
    let pythons = places::on_path("python3")
        .into_iter()
        .chain(discover::interpreters().into_iter().map(|found| found.path));
    // This uv serves every project, so one project's index must not supply it.
    let index = settings
        .sources
        .default_index
        .iter()
        .filter(|index| index.is_public || index.named_by != NamedBy::Project);
    let is_cut_off =
        settings.offline || matches!(settings.sources.no_index, Some(NamedBy::Option | NamedBy::User));
    let mut commands = Vec::new();
    if let Some(python) = pythons.into_iter().find(has_pip) {
        let mut pip = Command::new(python);
        pip.args(["-m", "pip", "install", "--no-input", "--only-binary=:all:", "--target"]).arg(prefix);
        pip.envs([("PIP_REQUIRE_VIRTUALENV", "0"), ("PIP_USER", "0")])
            .envs(index.map(|index| ("PIP_INDEX_URL", index.url.expose())));
        if !settings.sources.find_links.is_empty() {
            pip.env("PIP_FIND_LINKS", torchup_core::text::join(settings.find_links_as_urls(), " "));
        }
        // A folder of wheels has whichever uv its maker had.
        if is_cut_off {
            pip.args(["--no-index", &format!("uv>={}", Version::new(OLDEST_VERSION))]);
        } else {
            pip.arg(format!("uv=={PINNED_VERSION}"));
        }
        commands.push(pip);
    }
    let conda = ["micromamba", "mamba", "conda"]
        .into_iter()
        .find_map(places::on_path)
        .or_else(|| places::path_variable("CONDA_EXE"));
    if let Some(conda) = conda
        && !is_cut_off
    {
        let mut create = Command::new(conda);
        create
            .args(["create", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"])
            .arg(prefix);
        create.arg(format!("uv>={},<={PINNED_VERSION}", Version::new(OLDEST_VERSION)));
        commands.push(create);
    }
    commands
}

/// Installs into torchup's own folder, and touches no Python of the user's.
pub fn install_privately(settings: &Settings) -> Result<PathBuf> {
    let oldest = Version::new(OLDEST_VERSION);
    let mut problem = Problem::failed(msg!("uv-missing", oldest = oldest)).hint(msg!("uv-missing-hint"));
    let Some((folder, parent)) =
        private_folder().and_then(|folder| Some((folder.clone(), folder.parent()?.to_owned())))
    else {
        return Err(problem);
    };
    let staging = crate::owned::Scratch::within(&parent)?;
    let prefix = staging.path().join("uv");
    for mut installer in installers(&prefix, settings) {
        let _ = staging.entry("uv").remove();
        match process::run(&mut installer, INSTALL_LIMIT)
            .and_then(|output| output.or_fail(msg!("uv-install-failed")))
        {
            Ok(_) => {
                // If this fails, another run has just put its own copy there.
                let _ = staging.entry("uv").move_to(&folder);
                // Or an older uv is in the way, which came with a bundle.
                if let (None, Some(program)) = (program_in(&folder), program_in(&prefix)) {
                    adopt(&program)?;
                }
                if let Some(program) = program_in(&folder) {
                    return Ok(program);
                }
            }
            Err(failure) => problem.details.extend(failure.details),
        }
    }
    Err(problem)
}
