//! Where packages come from, and the installers that fetch them.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use torchup_core::catalog::FAMILY;
use torchup_core::machine::Platform;
use torchup_core::message::Message;
use torchup_core::mirror::{self, Sought};
use torchup_core::network::Service;
use torchup_core::problem::{Problem, Result};
use torchup_core::project::{PackageSource, Project};
use torchup_core::resolve::search::Reach;
use torchup_core::select::{self, TorchIndex};
use torchup_core::wheel::Wheel;
use torchup_core::{msg, text};
use torchup_host::conda::micromamba::{self, InstallError};
use torchup_host::conda::{self, Conda};
use torchup_host::net::mirrors::Pick;
use torchup_host::net::{Network, torch_index};
use torchup_host::storage::Storage;
use torchup_host::uv::settings::Settings;
use torchup_host::uv::{self, Index, Uv};
use torchup_host::{config, wheelhouse};

use crate::options::SourceOptions;
use crate::{Context, Refusal};

pub struct Sources {
    context: Context,
    pub settings: Settings,
    pub storage: Storage,
    pub network: Network,
    pub torch_index: Option<String>,
    /// `--index-url` outranks the mirrors.
    has_own_index: bool,
    uv: OnceCell<Uv>,
}

/// Why there is no conda.
pub enum NoConda {
    Refused(Refusal),
    Install(InstallError),
}

impl From<Problem> for NoConda {
    fn from(problem: Problem) -> Self {
        Self::Install(problem.into())
    }
}

impl From<NoConda> for Problem {
    fn from(error: NoConda) -> Self {
        match error {
            NoConda::Refused(refusal) => refusal.into(),
            NoConda::Install(error) => error.into(),
        }
    }
}

/// The user's own index replaces the project's main one, which is mostly its author's mirror. With
/// `--no-index`, only the project's folders of wheels count.
fn add_project_sources(settings: &mut Settings, project: &mut Project) -> Result<()> {
    settings.variables = project.variables.clone();
    for source in std::mem::take(&mut project.sources) {
        let url = source.value.url().expose().to_owned();
        match &source.value {
            _ if settings.no_index && wheelhouse::local_path(&url).is_none() => continue,
            PackageSource::Route(route) if settings.no_index => {
                settings.find_links.extend(route.is_flat.then_some(url));
            }
            PackageSource::Index(_) if settings.index_url.is_some() => {
                project.notes.push(msg!("project-index-replaced", origin = source.origin));
                continue;
            }
            PackageSource::Index(_) => settings.index_url = Some(url),
            PackageSource::ExtraIndex(_) => settings.extra_index_urls.push(url),
            PackageSource::FirstIndex(_) => settings.first_index_urls.push(url),
            // An override makes uv forget the package's index.
            PackageSource::Route(route) if project.has_override(&route.package) => {
                if route.is_flat {
                    let problem =
                        msg!("project-tie-overridden", name = route.package, origin = source.origin);
                    return Err(Problem::bad_input(problem));
                }
                settings.first_index_urls.push(url);
            }
            PackageSource::Route(route) => settings.routes.push(route.clone()),
            PackageSource::Links(_) => settings.find_links.push(url),
        }
        project.sources.push(source);
    }
    Ok(())
}

fn torch_index(options: &SourceOptions) -> Result<Option<String>> {
    let given = match options.torch_index.clone().filter(|url| !url.is_empty()) {
        Some(url) => Some(url),
        None => config::get("torch-index")?.map(|saved| saved.to_string()),
    };
    Ok(Some(given.unwrap_or_else(|| torch_index::DEFAULT.to_owned())).filter(|url| url != "none"))
}

/// What to try when uv could not reach a source.
pub(crate) fn hint_if_cut_off(problem: &Problem) -> Option<Message> {
    let says =
        |signs: &[&str]| problem.details.iter().any(|line| signs.iter().any(|sign| line.contains(sign)));
    if Service::of_uv(&problem.details) != Service::Unreachable {
        None
    } else if says(&["peer certificate", "CertificateRequired"]) {
        Some(msg!("network-certificate-hint"))
    } else if says(&["(407 ", "proxy auth", "tunnel error"]) {
        Some(msg!("network-proxy-hint"))
    } else {
        Some(if says(&["(401 ", "(403 "]) { msg!("network-login-hint") } else { msg!("network-mirror-hint") })
    }
}

impl Sources {
    /// It contacts nothing. The project is left with those of its sources that count.
    pub fn new(
        context: &Context,
        options: &SourceOptions,
        env_root: &Path,
        project: &mut Project,
    ) -> Result<Self> {
        let mut folders = options.find_links.iter().filter_map(|links| wheelhouse::local_path(links));
        if let Some(missing) = folders.find(|path| !path.exists()) {
            return Err(Problem::bad_input(msg!("links-missing", path = missing.display())));
        }
        let ours = Settings {
            offline: context.offline,
            no_index: options.no_index,
            index_url: options.index_url.clone(),
            find_links: options.find_links.clone(),
            ..Settings::default()
        };
        let mut settings = ours.with_user_config(Some(env_root));
        add_project_sources(&mut settings, project)?;
        let notifier = context.notifier.clone();
        let network =
            Network::new(&settings, &options.mirrors, Arc::new(move |message| notifier.warn(message)))?;
        Ok(Self {
            context: context.clone(),
            storage: context.storage()?,
            network,
            torch_index: if settings.no_index { None } else { torch_index(options)? },
            has_own_index: options.index_url.is_some(),
            settings,
            uv: OnceCell::new(),
        })
    }

    pub fn reach(&self) -> Reach {
        match (self.settings.no_index, self.settings.offline) {
            (true, _) => Reach::FoldersOnly,
            (false, true) => Reach::Offline,
            (false, false) => Reach::Online,
        }
    }

    fn report<T>(&self, pick: &Pick<T>) {
        if self.network.mirrors.is_auto() {
            pick.found.iter().for_each(|(name, _)| self.context.note(msg!("mirror-fastest", name = name)));
        } else {
            for (name, reason) in &pick.passed_over {
                self.context.warn(msg!("mirror-passed-over", name = name, reason = reason));
            }
        }
    }

    /// The settings with the index of the mirror that answers.
    fn with_mirror(&self) -> Result<Settings> {
        let (settings, mirrors) = (&self.settings, &self.network.mirrors);
        if self.has_own_index || settings.no_index {
            return Ok(settings.clone());
        }
        let pick = mirrors.pypi(settings.offline, || uv::default_index(settings, &self.storage));
        if pick.found.is_none() && !pick.passed_over.is_empty() && !mirrors.allows_default() {
            let problem = Problem::failed(msg!("mirror-none-answers"));
            return Err(problem.detail(pick.reasons()).hint(msg!("mirror-none-hint")));
        }
        self.report(&pick);
        let Some((chosen, _)) = &pick.found else { return Ok(settings.clone()) };
        let default = Index { name: mirror::DEFAULT.to_owned(), url: settings.index_url.clone() };
        let named = mirrors.of_pypi().into_iter().map(|(name, url)| Index { name, url: Some(url) });
        let mut indexes: Vec<Index> = named.chain(mirrors.allows_default().then_some(default)).collect();
        indexes.retain(|index| pick.passed_over.iter().all(|(name, _)| *name != index.name));
        indexes.sort_by_key(|index| index.name != *chosen);
        let index_url = indexes.first().and_then(|index| index.url.clone());
        Ok(Settings { index_url, indexes, ..settings.clone() })
    }

    /// Found, or installed, when it is first needed.
    pub fn uv(&self) -> Result<&Uv> {
        if let Some(uv) = self.uv.get() {
            return Ok(uv);
        }
        let settings = self.with_mirror()?;
        let install = || {
            let _progress = self.context.progress(msg!("progress-uv", version = uv::PINNED_VERSION));
            uv::install_privately(&settings)
        };
        let program = uv::find().map_or_else(install, Ok)?;
        let uv = Uv::new(program, settings, &self.storage, &self.network)?;
        Ok(self.uv.get_or_init(|| uv))
    }

    pub fn conda_at_hand(&self) -> Option<Conda> {
        Some(Conda::new(conda::find()?, &self.storage, &self.network))
    }

    /// The user's conda; or, with their leave, a micromamba of our own.
    pub fn conda(&self, platform: Platform) -> Result<Conda, NoConda> {
        if let Some(conda) = self.conda_at_hand() {
            return Ok(conda);
        }
        if self.network.offline {
            return Err(Problem::failed(msg!("conda-missing")).hint(msg!("conda-missing-hint")).into());
        }
        let (url, path) = (micromamba::url(platform, &self.network)?, micromamba::path().unwrap_or_default());
        let question = msg!("confirm-micromamba", url = url, path = path.display());
        self.context.confirm(question).map_err(NoConda::Refused)?;
        let _progress = self.context.progress(msg!("progress-micromamba"));
        let program = micromamba::install(platform, &self.network).map_err(NoConda::Install)?;
        Ok(Conda::new(program, &self.storage, &self.network))
    }

    /// The torch family's wheels, from the mirrors if they stand in for this index. The error names who did
    /// not answer, and why.
    pub fn list_torch(&self, index: &str, sought: &Sought) -> Result<Vec<Wheel>, (String, String)> {
        if index == torch_index::DEFAULT {
            let pick = self.network.mirrors.torch(sought);
            if pick.found.is_none() && !pick.passed_over.is_empty() {
                if pick.has_answer_without(&sought.variant) {
                    return Ok(Vec::new());
                }
                let (names, reasons): (Vec<_>, Vec<_>) = pick.passed_over.into_iter().unzip();
                return Err((text::list(names), text::join(reasons, "; ")));
            }
            self.report(&pick);
            if let Some((_, wheels)) = pick.found {
                return Ok(wheels);
            }
        }
        torch_index::list(&self.network.client, index, &sought.variant)
            .map_err(|reason| (index.to_owned(), reason))
    }

    /// Where a build of torch can come from.
    pub fn of_torch(&self, project: &Project) -> Result<select::Sources> {
        // A page that the project names is for its other packages.
        let is_projects = |links: &String| {
            links.contains("://") && project.sources.iter().any(|source| source.value.url().expose() == links)
        };
        let mut wheels = Vec::new();
        for location in self.settings.find_links.iter().filter(|links| !is_projects(links)) {
            wheels.extend(wheelhouse::list(location, &self.network)?);
        }
        wheels.retain(|wheel| FAMILY.contains(&wheel.name.as_str()));
        let torch_index = match &self.torch_index {
            None => TorchIndex::Off,
            Some(_) if self.settings.offline => TorchIndex::Trusted,
            Some(_) => TorchIndex::Live(BTreeMap::new()),
        };
        Ok(select::Sources { pypi: !self.settings.no_index, torch_index, wheels })
    }
}
