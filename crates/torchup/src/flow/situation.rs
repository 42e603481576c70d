//! Observe: the machine, the project and the user's sources, gathered once.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use torchup_core::catalog::Catalog;
use torchup_core::export::lock::Lock;
use torchup_core::machine::{Machine, Nvidia, Platform};
use torchup_core::msg;
use torchup_core::problem::{Problem, Result};
use torchup_core::project::{Located, Options, Origin, PackageSource, Project};
use torchup_core::requirement::Requirement;
use torchup_core::target::Target;
use torchup_core::text;
use torchup_host::driver::{Detail, Observation};
use torchup_host::net::Network;
use torchup_host::python::discover::{self, Facts};
use torchup_host::storage::Storage;
use torchup_host::uv::settings::Settings;
use torchup_host::uv::{self, Uv};
use torchup_host::{places, project, store, wheelhouse};

use super::conda::{self, CondaEnv};
use super::retry::Attempt;
use crate::options::{Global, Wishes};
use crate::ui;

pub struct Situation {
    pub wishes: Wishes,
    pub folder: PathBuf,
    pub project: Project,
    /// The user's own file, where `project` was read from an export of it.
    pub original: Option<Project>,
    pub machine: Machine,
    pub target: Target,
    /// Where the env is, or will be.
    pub env_root: PathBuf,
    /// `None` for a venv.
    pub conda: Option<CondaEnv>,
    /// The lock that `export` wrote, where the env is to be exactly that.
    pub lock: Option<Lock>,
    pub settings: Settings,
    pub storage: Storage,
    pub network: Network,
    pub torch_index: Option<String>,
    pub attempt: Attempt,
    uv: OnceCell<Uv>,
    named_python: OnceCell<Facts>,
}

fn read_options(wishes: &Wishes) -> Options {
    Options {
        files: wishes.project.requirements.clone(),
        extras: wishes.project.extra.clone(),
        groups: wishes.project.group.clone(),
        upgrade: wishes.build.upgrade,
        prefer_conda: wishes.conda.conda,
        os: wishes.machine.platform.or_else(torchup_host::system::platform).map(Platform::os),
    }
}

fn read_project(folder: &Path, wishes: &Wishes) -> Result<Project> {
    let mut project = project::read(folder, read_options(wishes))?;
    let added = wishes
        .project
        .with
        .iter()
        .map(|value| Located { value: value.clone(), origin: Origin::Option("--with") });
    project.requirements.extend(added);
    Ok(project)
}

fn read_settings(wishes: &Wishes, global: &Global, env_root: &Path) -> Result<Settings> {
    let sources = &wishes.sources;
    if let Some(missing) = sources
        .find_links
        .iter()
        .filter_map(|links| wheelhouse::local_path(links))
        .find(|path| !path.exists())
    {
        return Err(Problem::bad_input(msg!("links-missing", path = missing.display())));
    }
    let ours = Settings {
        offline: global.offline,
        no_index: sources.no_index,
        index_url: sources.index_url.clone(),
        find_links: sources.find_links.clone(),
        ..Settings::default()
    };
    Ok(ours.with_user_config(Some(env_root)))
}

/// The user's own index replaces the project's main one, which is mostly its author's mirror. With
/// `--no-index`, only the project's folders of wheels count.
fn add_project_sources(settings: &mut Settings, project: &mut Project) -> Result<()> {
    settings.variables = project.variables.clone();
    for source in std::mem::take(&mut project.sources) {
        match source.value.clone() {
            _ if settings.no_index && wheelhouse::local_path(source.value.url().expose()).is_none() => {
                continue;
            }
            PackageSource::Route(route) if settings.no_index => {
                settings.find_links.extend(route.is_flat.then(|| route.url.expose().to_owned()));
            }
            PackageSource::Index(_) if settings.index_url.is_some() => {
                project.notes.push(msg!("project-index-replaced", origin = source.origin));
                continue;
            }
            PackageSource::Index(url) => settings.index_url = Some(url.expose().to_owned()),
            PackageSource::ExtraIndex(url) => settings.extra_index_urls.push(url.expose().to_owned()),
            PackageSource::FirstIndex(url) => settings.first_index_urls.push(url.expose().to_owned()),
            // An override makes uv forget the package's index.
            PackageSource::Route(route) if project.has_override(&route.package) => {
                if route.is_flat {
                    let (name, origin) = (route.package, source.origin);
                    return Err(Problem::bad_input(msg!(
                        "project-tie-overridden",
                        name = name,
                        origin = origin
                    )));
                }
                settings.first_index_urls.push(route.url.expose().to_owned());
            }
            PackageSource::Route(route) => settings.routes.push(route),
            PackageSource::Links(links) => settings.find_links.push(links.expose().to_owned()),
        }
        project.sources.push(source);
    }
    Ok(())
}

impl Situation {
    pub fn observe(wishes: &Wishes, global: &Global, detail: Detail) -> Result<Self> {
        let folder = wishes.project.dir.as_deref().unwrap_or(Path::new("."));
        Self::observe_with(wishes, global, detail, || read_project(folder, wishes))
    }

    /// For a project that comes from elsewhere than a folder's files.
    pub fn observe_with(
        wishes: &Wishes,
        global: &Global,
        detail: Detail,
        project: impl FnOnce() -> Result<Project>,
    ) -> Result<Self> {
        let description = wishes.machine.description()?;
        // The driver is the slow part, so the files are read while it answers.
        let observation = if description.needs_driver() {
            Observation::start(detail)
        } else {
            Observation::without_driver()
        };
        let folder = places::absolute(wishes.project.dir.as_deref().unwrap_or(Path::new(".")));
        let (mut project, catalog) = (project()?, Catalog::embedded());
        let original = super::original::behind(&project, &folder, &read_options(wishes));
        if let Some(original) = &original {
            project.complete_from(original);
        }
        ui::safe::conceal(&project.variables);
        let (env_root, conda) = conda::place(wishes, &mut project, &folder, global.offline)?;
        let mut settings = read_settings(wishes, global, &env_root)?;
        add_project_sources(&mut settings, &mut project)?;
        let network = Network::new(&settings, &wishes.sources.mirror, Arc::new(ui::warn))?;
        let storage = global.storage()?;

        let machine = observation.finish();
        let needs_no_driver = wishes.build.backend().is_some_and(|backend| backend.cuda().is_none())
            || !description.needs_driver();
        let (target, notes) = if needs_no_driver && machine.nvidia() == Nvidia::DriverFailed {
            Target::new(&machine.without_nvidia(), &description, &[], catalog)
        } else {
            Target::new(&machine, &description, &wishes.machine.device, catalog)
        }?;
        notes.into_iter().for_each(ui::warn);
        let torch_index = wishes.sources.torch_index()?.filter(|_| !settings.no_index);
        Ok(Self {
            wishes: wishes.clone(),
            folder,
            project,
            original,
            machine,
            target,
            env_root,
            conda,
            lock: None,
            settings,
            storage,
            network,
            torch_index,
            attempt: Attempt { as_of: wishes.project.as_of.clone(), ..Attempt::default() },
            uv: OnceCell::new(),
            named_python: OnceCell::new(),
        })
    }

    /// The project as the user wrote it.
    pub fn own_project(&self) -> &Project {
        self.original.as_ref().unwrap_or(&self.project)
    }

    /// Every address that the user has given, with its credentials.
    pub fn known_urls(&self) -> Vec<String> {
        let of_project =
            self.own_project().urls().chain(self.project.urls()).map(|url| url.expose().to_owned());
        of_project.chain(self.settings.addresses()).chain(self.torch_index.clone()).collect()
    }

    /// An env for the target could not run here.
    pub fn is_foreign(&self) -> bool {
        Some(self.target.platform) != self.machine.system.platform
    }

    /// What the interpreter that `--python` names says of itself. It is asked once.
    pub fn named_python(&self, path: &Path) -> Result<Facts> {
        if let Some(facts) = self.named_python.get() {
            return Ok(facts.clone());
        }
        let facts = discover::ask(path)?;
        Ok(self.named_python.get_or_init(|| facts).clone())
    }

    /// Found, or installed, when it is first needed.
    pub fn uv(&self) -> Result<&Uv> {
        if let Some(uv) = self.uv.get() {
            return Ok(uv);
        }
        let settings = super::download::with_mirror(
            &self.settings,
            self.wishes.sources.index_url.is_some(),
            &self.storage,
            &self.network,
        )?;
        let progress = || ui::Progress::start(msg!("progress-uv", version = uv::PINNED_VERSION));
        let uv = Uv::new(
            uv::obtain(&settings, self.torch_index.is_some(), progress)?,
            settings,
            &self.storage,
            &self.network,
        )?;
        Ok(self.uv.get_or_init(|| uv))
    }

    /// Changes when anything does that decides what the env should hold. Sources do not: what is
    /// installed stays, wherever it came from.
    pub fn digest(&self) -> String {
        let (project, build) = (&self.project, &self.wishes.build);
        let lines = |needs: &[Located<Requirement>]| text::join(needs.iter().map(|need| &need.value), "\n");
        let python = text::list(project.python.iter().map(|limit| &limit.value));
        let options = format!(
            "{:?} {:?} {:?}",
            build.python,
            build.torch.as_ref().map(ToString::to_string),
            build.backend()
        );
        let options =
            options + &project.other_inputs() + self.wishes.project.as_of.as_deref().unwrap_or_default();
        let target = serde_json::to_string(&self.target).unwrap_or_default() + &conda::inputs(self);
        let target = target + &self.lock.as_ref().map(Lock::digest).unwrap_or_default();
        store::sha256(
            [lines(&project.requirements), lines(&project.constraints), python, options, target].join("\n\n"),
        )
    }
}
