//! Whether a project gets a conda env or a venv, and where that env lies.

use std::path::{Path, PathBuf};

use torchup_core::conda::{self as rules, builds};
use torchup_core::config::Value;
use torchup_core::env::EnvKind;
use torchup_core::machine::Platform;
use torchup_core::msg;
use torchup_core::problem::{Problem, Result};
use torchup_core::project::Project;
use torchup_host::conda::{self, Conda, meta};
use torchup_host::env::record::Record;
use torchup_host::env::{self, remembered};
use torchup_host::{config, places};

use crate::options::{SetupOptions, TorchFrom};
use crate::sources::{NoConda, Sources};
use crate::{Context, Refusal};

const MOST_NAMESAKES: usize = 1000;

#[derive(Debug, Clone)]
pub struct Placement {
    /// Where the env is, or will be.
    pub root: PathBuf,
    /// `None` for a venv.
    pub conda: Option<CondaEnv>,
}

#[derive(Debug, Clone, Default)]
pub struct CondaEnv {
    /// Set for an env that was known only by name. Its folder is a guess until it is settled.
    pub name: Option<String>,
    /// Those of the conda file's other channels that the user allows.
    pub channels: Vec<String>,
    pub unused_channels: Vec<String>,
    pub torch_is_condas: bool,
}

pub fn has_conda_torch(root: &Path) -> bool {
    meta::packages(root).iter().any(|package| package.name == builds::NAMES[0])
}

/// The conda file's other channels: those that are allowed, and the rest.
fn channels(options: &SetupOptions, project: &Project) -> Result<(Vec<String>, Vec<String>)> {
    let Some(file) = &project.conda else { return Ok(Default::default()) };
    let mut allowed = options.conda.allowed_channels.clone();
    if let Some(Value::List(saved)) = config::get("conda-channels")? {
        allowed.extend(saved);
    }
    Ok(file.other_channels(&allowed))
}

enum Found {
    Folder(PathBuf),
    CondaName(String),
    ProjectVenv,
}

fn prefers_conda(options: &SetupOptions, project: &Project, folder: &Path, offline: bool) -> Result<bool> {
    let saved = config::get("backend")?.map(|backend| backend.to_string()).filter(|saved| saved != "auto");
    Ok(saved.map_or(project.conda.is_some(), |saved| saved == "conda")
        && env::at(&folder.join(env::PROJECT_ENV)).is_none()
        && options.build.python_program().is_none()
        && (conda::find().is_some() || !offline && !options.sources.no_index))
}

fn find(options: &SetupOptions, project: &Project, folder: &Path, offline: bool) -> Result<Found> {
    let asked = &options.conda;
    if let Some(given) = asked.prefix.as_deref().map(config::expand).or_else(|| options.build.env.clone()) {
        return Ok(Found::Folder(env::for_writing(Some(&given), folder)?));
    }
    let is_conda = |root: &PathBuf| env::at(root).is_some_and(|env| env.kind == EnvKind::Conda);
    let mut known = remembered::of(folder)?.into_iter().filter(|root| env::state_folder(root).is_dir());
    if let Some(name) = &asked.name {
        let is_it =
            |root: &PathBuf| meta::State::read(root).is_ok_and(|state| state.name.as_ref() == Some(name));
        return Ok(known.find(is_it).map_or_else(|| Found::CondaName(name.clone()), Found::Folder));
    }
    let last = if asked.ask_for_conda() { known.find(is_conda) } else { known.next().filter(is_conda) };
    Ok(match last {
        _ if asked.venv => Found::ProjectVenv,
        Some(root) => Found::Folder(root),
        None if asked.ask_for_conda() || prefers_conda(options, project, folder, offline)? => {
            Found::CondaName(rules::default_name(project.conda.as_ref(), places::file_name(folder)))
        }
        None => Found::ProjectVenv,
    })
}

/// A name that nobody chose never leads into an env that is not this project's.
fn free_place(context: &Context, conda: &Conda, name: &str, project: &Path) -> Result<PathBuf> {
    let is_remembered = |root: &Path| remembered::of(project).iter().flatten().any(|other| other == root);
    let is_free = |root: &Path| {
        places::entries(root).iter().all(|entry| *entry == env::state_folder(root) && is_remembered(root))
            || Record::read(root).ok().flatten().is_some_and(|record| record.project == project)
    };
    let mut root = conda.program.place_of(name)?;
    for number in 2..MOST_NAMESAKES {
        if is_free(&root) {
            break;
        }
        root = conda.program.place_of(&format!("{name}-{number}"))?;
    }
    if places::file_name(&root) != name {
        context.warn(msg!("conda-name-taken", wished = name, name = places::file_name(&root)));
    }
    Ok(root)
}

impl Placement {
    /// It runs nothing, so that `plan` stays quick.
    pub(crate) fn new(
        options: &SetupOptions,
        project: &Project,
        folder: &Path,
        offline: bool,
    ) -> Result<Self> {
        let asked = &options.conda;
        let (root, name) = match find(options, project, folder, offline)? {
            Found::Folder(root) => (root, None),
            Found::CondaName(name) => (conda::user_envs_folder().join(&name), Some(name)),
            Found::ProjectVenv => (env::for_writing(None, folder)?, None),
        };
        let is_conda =
            name.is_some() || env::at(&root).map_or(asked.ask_for_conda(), |env| env.kind != EnvKind::Venv);
        if is_conda && asked.venv || !is_conda && asked.ask_for_conda() {
            let problem =
                Problem::bad_input(msg!("conda-other-kind", path = places::for_display(&root).display()));
            return Err(problem.hint(msg!("env-own-hint")));
        }
        if !is_conda {
            return Ok(Self { root, conda: None });
        }
        if options.build.python_program().is_some() {
            return Err(
                Problem::bad_input(msg!("conda-python-by-path")).hint(msg!("conda-python-by-path-hint"))
            );
        }
        // An env that we gave conda's torch keeps it, until `--torch-from wheels`.
        let had_it = || {
            name.is_none()
                && has_conda_torch(&root)
                && Record::read(&root).ok().flatten().is_some_and(|record| record.made_by_torchup)
        };
        let torch_is_condas = asked.torch_from.map_or_else(had_it, |from| from == TorchFrom::Conda);
        let (channels, unused_channels) = channels(options, project)?;
        Ok(Self { root, conda: Some(CondaEnv { name, channels, unused_channels, torch_is_condas }) })
    }

    /// Before a set-up: asks conda where a named env belongs, or falls back on a venv if there is to be no conda.
    pub(crate) fn settled(
        mut self,
        context: &Context,
        options: &SetupOptions,
        sources: &Sources,
        platform: Platform,
        folder: &Path,
    ) -> Result<Self> {
        let asked = &options.conda;
        if let Some(name) = self.conda.as_ref().and_then(|conda| conda.name.as_ref()) {
            let may_be_venv = |refusal: &Refusal| {
                !asked.rule_out_venv() && (matches!(refusal, Refusal::Declined) || !asked.conda)
            };
            let root = match sources.conda(platform) {
                Ok(conda) if asked.name.is_some() => conda.program.place_of(name)?,
                Ok(conda) => free_place(context, &conda, name, folder)?,
                Err(NoConda::Refused(refusal)) if may_be_venv(&refusal) => {
                    context.warn(msg!("conda-so-venv"));
                    return Ok(Self { root: env::for_writing(None, folder)?, conda: None });
                }
                Err(error) => return Err(Problem::from(error).hint(msg!("conda-venv-hint"))),
            };
            self.root = env::for_writing(Some(&root), folder)?;
        }
        // Now and not at the end, so that the next run finds an env whose making was cut short.
        if self.conda.is_some() && env::at(&self.root).is_none() {
            // Another project may have had an env here, which was deleted by other means.
            remembered::forget(&self.root)?;
            self.remember(options, folder)?;
        }
        Ok(self)
    }

    /// Makes this the env that other commands take for the project's. `--env` is for one command only.
    pub(crate) fn remember(&self, options: &SetupOptions, folder: &Path) -> Result<()> {
        if options.build.env.is_some() {
            return Ok(());
        }
        // A `.venv` is found without being remembered, so a home that cannot be written is no obstacle.
        let is_needed = self.conda.is_some() || !remembered::of(folder)?.is_empty();
        remembered::add(folder, &self.root).or_else(|problem| if is_needed { Err(problem) } else { Ok(()) })
    }

    /// Notes the name by which conda activates an env that lies where conda looks.
    pub(crate) fn record_name(&self, options: &SetupOptions) -> Result<()> {
        let is_placed_by_us = options.conda.prefix.is_none() && options.build.env.is_none();
        let has_name = options.conda.name.is_some() || is_placed_by_us && Record::read(&self.root)?.is_none();
        if self.conda.is_none() || !has_name {
            return Ok(());
        }
        let mut state = meta::State::read(&self.root)?;
        state.name = Some(places::file_name(&self.root).to_owned());
        state.write(&self.root)
    }
}
