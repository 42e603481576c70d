//! Whether a project gets a conda env or a venv, where that env lies, and the conda that makes it.

use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use torchup_core::conda::{self as rules, builds};
use torchup_core::config::Value;
use torchup_core::env::{Env, EnvKind};
use torchup_core::machine::Platform;
use torchup_core::problem::{Exit, Problem, Result};
use torchup_core::project::Project;
use torchup_core::python::PythonVersion;
use torchup_core::select::{Request, Selection};
use torchup_core::{msg, text};
use torchup_host::conda::micromamba::{self, InstallError};
use torchup_host::conda::{self, Conda, Solve, meta};
use torchup_host::env::record::Record;
use torchup_host::env::{self, remembered};
use torchup_host::net::Network;
use torchup_host::storage::Storage;
use torchup_host::{config, places};

use super::situation::Situation;
use crate::options::Wishes;
use crate::ui::{self, Progress};

const MOST_NAMESAKES: usize = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum TorchFrom {
    Wheels,
    Conda,
}

fn env_name(given: &str) -> Result<String, String> {
    rules::env_name(given).map_err(|message| message.to_string())
}

#[derive(Debug, Clone, Default, Args)]
pub struct CondaOptions {
    #[arg(long)]
    pub conda: bool,
    #[arg(long, conflicts_with_all = ["conda", "name", "prefix", "torch_from", "allow_channel"])]
    pub venv: bool,
    #[arg(long, short, value_parser = env_name, conflicts_with_all = ["env", "prefix"])]
    pub name: Option<String>,
    #[arg(long, value_name = "DIR", conflicts_with = "env")]
    pub prefix: Option<PathBuf>,
    #[arg(long, value_name = "SOURCE", value_enum)]
    pub torch_from: Option<TorchFrom>,
    #[arg(long, value_name = "CHANNEL", value_delimiter = ',')]
    pub allow_channel: Vec<String>,
}

impl CondaOptions {
    /// No venv can honour these.
    fn rule_out_venv(&self) -> bool {
        self.name.is_some() || self.prefix.is_some() || self.torch_from == Some(TorchFrom::Conda)
    }

    fn ask_for_conda(&self) -> bool {
        self.conda || self.rule_out_venv()
    }
}

/// That the env is, or will be, conda's.
#[derive(Debug, Clone, Default)]
pub struct CondaEnv {
    /// Set for an env that is known only by name so far. Its folder is a guess until [`settle`].
    pub name: Option<String>,
    /// Those of the conda file's other channels that the user allows.
    pub channels: Vec<String>,
    pub torch_is_condas: bool,
}

pub fn has_conda_torch(root: &Path) -> bool {
    meta::packages(root).iter().any(|package| package.name == builds::NAMES[0])
}

/// For a venv: the conda file's packages become wheels, where there are such.
fn translate(project: &mut Project) {
    let dropped = project.translate_conda();
    if !dropped.is_empty() {
        let specs = text::list(dropped.iter().map(|spec| &spec.value));
        project.notes.push(msg!("conda-dropped-for-venv", specs = specs));
    }
}

fn allowed_channels(options: &CondaOptions, project: &mut Project) -> Result<Vec<String>> {
    let Some(file) = &project.conda else { return Ok(Vec::new()) };
    let mut allowed = options.allow_channel.clone();
    if let Some(Value::List(saved)) = config::get("conda-channels")? {
        allowed.extend(saved);
    }
    let (used, unused) = rules::other_channels(file, &allowed);
    if !unused.is_empty() {
        let channels = text::list(unused);
        project.notes.push(msg!("conda-channels-unused", channels = channels));
    }
    Ok(used)
}

/// The env's folder, and its name if that is all that is known. `None` is the project's `.venv`.
fn locate(
    wishes: &Wishes,
    project: &Project,
    folder: &Path,
    offline: bool,
) -> Result<Option<(PathBuf, Option<String>)>> {
    let options = &wishes.conda;
    if let Some(given) = options.prefix.as_deref().map(config::expand).or_else(|| wishes.build.env.clone()) {
        return Ok(Some((env::for_writing(Some(&given), folder)?, None)));
    }
    let is_conda = |root: &PathBuf| env::at(root).is_some_and(|env| env.kind == EnvKind::Conda);
    let mut known = remembered::of(folder)?.into_iter().filter(|root| env::state_folder(root).is_dir());
    let by_name = |name: &str| Some((conda::user_envs_folder().join(name), Some(name.to_owned())));
    if let Some(name) = &options.name {
        let is_it =
            |root: &PathBuf| meta::State::read(root).is_ok_and(|state| state.name.as_ref() == Some(name));
        return Ok(known.find(is_it).map(|root| (root, None)).or_else(|| by_name(name)));
    }
    let last = if options.ask_for_conda() { known.find(is_conda) } else { known.next().filter(is_conda) };
    if options.venv || last.is_some() {
        return Ok(last.filter(|_| !options.venv).map(|root| (root, None)));
    }
    let could_get_conda = || conda::find().is_some() || !offline && !wishes.sources.no_index;
    let is_default = || -> Result<bool> {
        let saved = config::get("backend")?.map(|backend| backend.to_string());
        let has_no_venv = env::at(&folder.join(env::PROJECT_ENV)).is_none();
        let has_own_python =
            wishes.build.python.as_ref().is_some_and(|text| text.parse::<PythonVersion>().is_err());
        let is_preferred =
            saved.filter(|saved| saved != "auto").map_or(project.conda.is_some(), |saved| saved == "conda");
        Ok(is_preferred && has_no_venv && !has_own_python && could_get_conda())
    };
    let name = rules::default_name(project.conda.as_ref(), places::file_name(folder));
    Ok(if options.ask_for_conda() || is_default()? { by_name(&name) } else { None })
}

/// Where the env goes, and whether it is conda's. It runs nothing, so that `plan` stays quick.
pub fn place(
    wishes: &Wishes,
    project: &mut Project,
    folder: &Path,
    offline: bool,
) -> Result<(PathBuf, Option<CondaEnv>)> {
    let options = &wishes.conda;
    let (root, name) = match locate(wishes, project, folder, offline)? {
        Some(found) => found,
        None => (env::for_writing(None, folder)?, None),
    };
    let is_conda =
        name.is_some() || env::at(&root).map_or(options.ask_for_conda(), |env| env.kind != EnvKind::Venv);
    let path = places::for_display(&root);
    if is_conda && options.venv || !is_conda && options.ask_for_conda() {
        return Err(
            Problem::bad_input(msg!("conda-other-kind", path = path.display())).hint(msg!("env-own-hint"))
        );
    }
    if !is_conda {
        translate(project);
        return Ok((root, None));
    }
    if wishes.build.python.as_ref().is_some_and(|text| text.parse::<PythonVersion>().is_err()) {
        return Err(Problem::bad_input(msg!("conda-python-by-path")).hint(msg!("conda-python-by-path-hint")));
    }
    // An env that we gave conda's torch keeps it, until `--torch-from wheels`.
    let had_it = || {
        name.is_none()
            && has_conda_torch(&root)
            && Record::read(&root).ok().flatten().is_some_and(|record| record.made_by_torchup)
    };
    let torch_is_condas = options.torch_from.map_or_else(had_it, |from| from == TorchFrom::Conda);
    Ok((root, Some(CondaEnv { name, torch_is_condas, channels: allowed_channels(options, project)? })))
}

/// The user's conda; or, with their leave, a micromamba of our own.
pub fn obtain(platform: Platform, storage: &Storage, network: &Network) -> Result<Conda, InstallError> {
    if let Some(program) = conda::find() {
        return Ok(Conda::new(program, storage, network));
    }
    if network.offline {
        return Err(Problem::failed(msg!("conda-missing")).hint(msg!("conda-missing-hint")).into());
    }
    let (url, path) = (micromamba::url(platform, network)?, micromamba::path().unwrap_or_default());
    ui::confirm(msg!("confirm-micromamba", url = url, path = path.display()))?;
    let _progress = Progress::start(msg!("progress-micromamba"));
    Ok(Conda::new(micromamba::install(platform, network)?, storage, network))
}

/// A name that nobody chose never leads into an env that is not this project's.
fn free_place(conda: &Conda, name: &str, project: &Path) -> Result<PathBuf> {
    let is_remembered = |root: &Path| remembered::of(project).iter().flatten().any(|other| other == root);
    let is_free = |root: &Path| {
        places::entries(root).iter().all(|entry| *entry == env::state_folder(root) && is_remembered(root))
            || Record::read(root).ok().flatten().is_some_and(|record| record.project == project)
    };
    let (mut root, wished) = (conda.program.place_of(name)?, name);
    for number in 2..MOST_NAMESAKES {
        if is_free(&root) {
            break;
        }
        root = conda.program.place_of(&format!("{name}-{number}"))?;
    }
    if places::file_name(&root) != wished {
        ui::warn(msg!("conda-name-taken", wished = wished, name = places::file_name(&root)));
    }
    Ok(root)
}

/// Before a set-up: asks conda where a named env belongs, or falls back on a venv if there is to be no conda.
pub fn settle(situation: &mut Situation) -> Result<()> {
    if let Some(name) = situation.conda.as_ref().and_then(|conda| conda.name.clone()) {
        let options = &situation.wishes.conda;
        let conda = match obtain(situation.target.platform, &situation.storage, &situation.network)
            .map_err(Problem::from)
        {
            Ok(conda) => conda,
            Err(problem) => {
                let is_unanswered =
                    problem.exit == Exit::BadInput && problem.message.id == "confirm-micromamba";
                let is_declined = problem.message.id == "confirm-declined" || is_unanswered && !options.conda;
                if !is_declined || options.rule_out_venv() {
                    return Err(problem.hint(msg!("conda-venv-hint")));
                }
                ui::warn(msg!("conda-so-venv"));
                situation.project.notes.retain(|note| note.id != "conda-channels-unused");
                translate(&mut situation.project);
                (situation.env_root, situation.conda) = (env::for_writing(None, &situation.folder)?, None);
                return Ok(());
            }
        };
        let root = if options.name.is_some() {
            conda.program.place_of(&name)?
        } else {
            free_place(&conda, &name, &situation.folder)?
        };
        situation.env_root = env::for_writing(Some(&root), &situation.folder)?;
    }
    // Now and not at the end, so that the next run finds an env whose making was cut short.
    if situation.conda.is_some() && env::at(&situation.env_root).is_none() {
        // Another project may have had an env here, which was deleted by other means.
        remembered::forget(&situation.env_root)?;
        remember(situation)?;
    }
    Ok(())
}

/// Makes this the env that other commands take for the project's. `--env` is for one command only.
pub fn remember(situation: &Situation) -> Result<()> {
    let (folder, root) = (&situation.folder, &situation.env_root);
    if situation.wishes.build.env.is_some() {
        return Ok(());
    }
    // A `.venv` is found without being remembered, so a home that cannot be written is no obstacle.
    let is_needed = situation.conda.is_some() || !remembered::of(folder)?.is_empty();
    remembered::add(folder, root).or_else(|problem| if is_needed { Err(problem) } else { Ok(()) })
}

pub fn solve(situation: &Situation) -> Solve {
    Solve {
        channels: situation.conda.iter().flat_map(|conda| conda.channels.clone()).collect(),
        glibc: situation.wishes.machine.glibc,
        ..Solve::default()
    }
}

/// What a set-up depends on, beyond what a venv's does.
pub fn inputs(situation: &Situation) -> String {
    let Some(conda) = &situation.conda else { return String::new() };
    let specs = situation.project.conda.iter().flat_map(|file| &file.specs).map(|spec| &spec.value);
    format!("{} {:?} {:?}", text::list(specs), conda.channels, conda.torch_is_condas)
}

/// For `--torch-from conda`. The build that is installed stays, if it fits and no upgrade is asked for.
pub fn select_build(
    situation: &Situation,
    request: &mut Request,
    existing: Option<&Env>,
) -> Result<Selection> {
    let installed = existing.map(|env| meta::packages(&env.root)).unwrap_or_default();
    let kept = builds::select(request, &installed);
    if kept.choice.is_some() && !request.upgrade {
        return Ok(kept);
    }
    let conda = obtain(situation.target.platform, &situation.storage, &situation.network)?;
    let _progress = Progress::start(msg!("progress-conda-search"));
    let mut offered = Vec::new();
    for name in builds::NAMES {
        offered.extend(conda.search(name, &solve(situation))?);
    }
    Ok(builds::select(request, &offered))
}

/// The line that says which conda env this is.
pub fn show(situation: &Situation) {
    if let Some(conda) = &situation.conda {
        let root = places::for_display(&situation.env_root);
        let env = if conda.name.is_some() {
            places::file_name(&root).to_owned()
        } else {
            root.display().to_string()
        };
        let count = situation.project.conda.as_ref().map_or(0, |file| file.specs.len());
        let channels = [rules::CONDA_FORGE].into_iter().chain(conda.channels.iter().map(String::as_str));
        let channels = text::list(channels);
        ui::row("conda", msg!("conda-row", env = env, count = count, channels = channels));
    }
}
