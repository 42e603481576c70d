//! Freeze: an env, or the plan for a described machine, as exact packages and their files.

pub mod bundle;
mod files;

use torchup_core::catalog::{Catalog, FAMILY};
use torchup_core::env::{Env, EnvKind};
use torchup_core::export::lock::{self, Entry};
use torchup_core::export::{CondaPart, Frozen, Needs, Origin, Package, Sources, public_url, unmet};
use torchup_core::mirror::Sought;
use torchup_core::problem::{Problem, Result};
use torchup_core::project::{PackageSource, Place, Route, is_torch_index};
use torchup_core::python::PythonVersion;
use torchup_core::select::{Choice, Source};
use torchup_core::version::{Variant, Version, without_label};
use torchup_core::wheel::Wheel;
use torchup_core::{conda, msg};
use torchup_host::download::File;
use torchup_host::driver::Detail;
use torchup_host::env::record::Record;
use torchup_host::env::{self, packages, transaction};
use torchup_host::export;
use torchup_host::net::torch_index;
use torchup_host::uv::{Install, Terms};
use torchup_host::{places, wheelhouse};

use super::choose::{self, Decision};
use super::download::list_torch;
use super::original;
use super::situation::Situation;
use crate::options::{Global, Wishes};
use crate::ui::{self, Progress};

pub struct Export {
    pub situation: Situation,
    pub frozen: Frozen,
    /// `None` where the packages were resolved for a described machine.
    pub env: Option<Env>,
    pub proven: bool,
    /// The files, where resolving has already named them.
    entries: Option<Vec<Entry>>,
}

fn as_url(location: &str) -> String {
    wheelhouse::local_path(location).map_or_else(|| public_url(location), |path| places::file_url(&path))
}

/// Those of the options and the project. A mirror in the user's own settings is theirs alone.
fn sources(situation: &Situation) -> Sources {
    let given = &situation.wishes.sources;
    let mut sources = Sources {
        no_index: given.no_index,
        index: given.index_url.as_deref().map(public_url),
        links: given.find_links.iter().map(|links| as_url(links)).collect(),
        ..Sources::default()
    };
    for source in
        situation.project.sources.iter().filter(|source| !is_torch_index(source.value.url().expose()))
    {
        match &source.value {
            PackageSource::Index(url) => drop(sources.index.get_or_insert_with(|| public_url(url.expose()))),
            PackageSource::ExtraIndex(url) | PackageSource::FirstIndex(url) => {
                sources.extra_indexes.push(public_url(url.expose()));
            }
            PackageSource::Route(route) => {
                sources
                    .routes
                    .push(Route { url: public_url(route.url.expose()).as_str().into(), ..route.clone() });
            }
            PackageSource::Links(links) => sources.links.push(as_url(links.expose())),
        }
    }
    sources
}

/// What the project asks for, and the env does not have.
fn lacking(held: &[Package], env: &Env, situation: &Situation) -> Option<String> {
    let mut needs = unmet(held, situation.own_project(), situation.target.platform, env.python?);
    // Which torch the env has was chosen, and `--torch` may have overruled the file.
    needs.retain(|need| {
        !FAMILY.contains(&need.name()) || held.iter().all(|package| package.name != need.name())
    });
    original::shown(needs)
}

/// The env that is meant, and whether it is what should be exported.
fn observe(wishes: &Wishes, global: &Global) -> Result<(Situation, Option<Decision>)> {
    let mut situation = Situation::observe(wishes, global, Detail::Identity)?;
    let build = &wishes.build;
    let has_wishes =
        build.torch.is_some() || build.python.is_some() || build.backend().is_some() || build.upgrade;
    if wishes.machine.description()?.is_empty() && !has_wishes && wishes.project.with.is_empty() {
        return Ok((situation, None));
    }
    // An earlier export, or any tool's lock, pins another machine's build, so the file that it came from is read.
    let project = &situation.project;
    let is_locked = project.files.first().is_some_and(|file| file.ends_with(lock::FILE_NAME));
    let own = situation.original.as_ref().and_then(|original| original.files.first());
    if wishes.project.requirements.is_empty()
        && let Some(original) = own.or(project.passed_over.first().filter(|_| is_locked))
    {
        let mut wishes = wishes.clone();
        wishes.project.requirements.push(situation.folder.join(original));
        situation = Situation::observe(&wishes, global, Detail::Identity)?;
    }
    let existing = env::at(&situation.env_root).filter(|env| {
        !situation.is_foreign()
            && wishes.machine.glibc.is_none()
            && lacking(&export::installed(env, &situation.folder), env, &situation).is_none()
    });
    match choose::decide(&situation, existing.as_ref())? {
        (_, Some(problem)) => Err(problem),
        (decision, None) => {
            let is_env =
                |choice: &Choice| choice.source == Source::Installed && wishes.project.with.is_empty();
            Ok((situation, Some(decision).filter(|decision| !decision.choice.as_ref().is_some_and(is_env))))
        }
    }
}

fn frozen(
    situation: &Situation,
    torch: &Version,
    variant: Variant,
    python: PythonVersion,
    packages: Vec<Package>,
) -> Frozen {
    let target = &situation.target;
    Frozen {
        name: conda::default_name(situation.project.conda.as_ref(), places::file_name(&situation.folder)),
        torch: torch.clone(),
        variant,
        python,
        platform: target.platform,
        cards: target.cards.iter().map(|card| card.capability).collect(),
        packages,
        sources: sources(situation),
        conda: CondaPart::default(),
    }
}

impl Export {
    pub fn freeze(wishes: &Wishes, global: &Global) -> Result<Self> {
        let (situation, decision) = observe(wishes, global)?;
        let mut export =
            match decision.as_ref().and_then(|decision| Some((decision.choice.as_ref()?, decision))) {
                Some((choice, decision)) => Self::of_plan(situation, choice, decision)?,
                None => Self::of_env(situation)?,
            };
        if !export.proven {
            let unproven =
                if export.env.is_some() { msg!("export-unproven") } else { msg!("export-planned") };
            if wishes.machine.require_gpu {
                return Err(Problem::failed(unproven));
            }
            ui::warn(unproven);
        }
        export.name_torch_index()?;
        Ok(export)
    }

    fn of_env(mut situation: Situation) -> Result<Self> {
        let (root, path) = (&situation.env_root, places::for_display(&situation.env_root));
        let refusal =
            |message| Problem::failed(message).hint(msg!("hint-setup")).hint(msg!("export-describe-hint"));
        let env = env::at(root).ok_or_else(|| refusal(msg!("export-no-env", path = path.display())))?;
        if transaction::is_pending(root) {
            return Err(refusal(msg!("env-change-pending", path = path.display())));
        }
        let torch = packages::family(&env).remove(FAMILY[0]);
        let (version, variant, python) = (torch
            .and_then(|torch| Some((torch.version, torch.variant?, env.python?))))
        .ok_or_else(|| refusal(msg!("export-no-torch", path = path.display())))?;
        let mut frozen =
            frozen(&situation, &version, variant, python, export::installed(&env, &situation.folder));
        env::url_variables::recall(&env.root, &mut situation.project.variables)?;
        frozen.recognise_variables(&mut situation.project.variables);
        ui::safe::conceal(&situation.project.variables);
        for package in &mut frozen.packages {
            if package.needs == Needs::Compiler
                && situation.project.built_against_torch.contains(&package.name)
            {
                package.needs = Needs::Torch;
            }
        }
        if env.kind != EnvKind::Venv {
            let channels =
                situation.conda.iter().flat_map(|conda| &conda.channels).map(|channel| public_url(channel));
            frozen.conda = export::conda_part(&env, &frozen.variant, channels.collect());
        }
        if let Some((file, needs)) =
            situation.own_project().files.first().zip(lacking(&frozen.packages, &env, &situation))
        {
            ui::warn(msg!("export-behind", file = file.display(), needs = needs));
        }
        let proof = Record::read(root)?.and_then(|record| record.proof);
        let proven = proof.is_some_and(|proof| proof.packages == packages::stamp(&env));
        Ok(Self { situation, frozen, env: Some(env), proven, entries: None })
    }

    fn of_plan(situation: Situation, choice: &Choice, decision: &Decision) -> Result<Self> {
        let (plan, project, target) = (&decision.install, &situation.project, &situation.target);
        let _progress = Progress::start(msg!("progress-resolve"));
        let install = Install {
            constraints: [&plan.lasting[..], &plan.constraints].concat(),
            links: plan.links.clone(),
            platform: Some((target.platform, target.glibc)),
            ..Install::default()
        };
        let resolve = |additions: &[&str]| {
            let mut requirements = plan.requirements.clone();
            requirements.extend(additions.iter().map(ToString::to_string));
            let terms = Terms { overrides: plan.overrides.clone(), ..Terms::default() };
            situation.uv()?.lock(&Install { requirements, terms, ..install.clone() }, choice.python, None)
        };
        // Our own additions give way if the sources lack them.
        let mut entries = resolve(&plan.additions).or_else(|_| resolve(&[]))?;
        let mut packages: Vec<Package> = entries.iter().map(Entry::package).collect();
        // What is built after torch cannot be read without it, so its own dependencies stay unknown.
        for later in plan.later.iter().filter(|later| later.name.is_some()) {
            let alone =
                Install { requirements: vec![later.line.clone()], no_dependencies: true, ..install.clone() };
            for entry in situation.uv()?.lock(&alone, choice.python, None)? {
                let package = entry.package();
                let needs = if package.needs == Needs::Nothing { Needs::Nothing } else { Needs::Torch };
                packages.push(Package { needs, ..package });
                entries.push(entry);
            }
            ui::warn(msg!("export-dependencies-unknown", name = later.shown));
        }
        for tree in project.trees.iter().map(|tree| &tree.value).filter(|tree| !tree.optional) {
            let origin = match &tree.place {
                Place::Path(path) => Origin::Folder {
                    path: export::portable_path(path, &situation.folder),
                    editable: tree.editable,
                },
                Place::Url(url) => Origin::Archive { url: public_url(url.expose()), sha256: None },
            };
            let needs = if tree.needs_torch || tree.needs_nvcc { Needs::Torch } else { Needs::Compiler };
            packages.push(Package { name: String::new(), version: None, origin, needs });
        }
        let torch = choice.family[0].version.as_ref().unwrap_or(&choice.torch);
        let frozen = frozen(&situation, torch, choice.variant.clone(), choice.python, packages);
        Ok(Self { situation, frozen, env: None, proven: false, entries: Some(entries) })
    }

    /// The family's wheels on the PyTorch index, by name.
    fn family_on(&self, index: &str) -> Result<Vec<Wheel>> {
        let Frozen { variant, python, platform, packages, .. } = &self.frozen;
        let family = packages.iter().filter(|package| package.is_family());
        let sought = Sought {
            variant: variant.clone(),
            python: *python,
            platform: *platform,
            packages: family
                .filter_map(|package| Some((package.name.clone(), package.version.clone()?)))
                .collect(),
        };
        let mut wheels = list_torch(&self.situation.network, index, &sought).map_err(|(url, reason)| {
            Problem::failed(msg!("links-unreachable", url = url, reason = reason))
                .hint(msg!("export-sources-hint"))
        })?;
        let is_held = |wheel: &Wheel| {
            packages
                .iter()
                .any(|held| held.name == wheel.name && held.version.as_ref() == Some(&wheel.version))
        };
        wheels.retain(|wheel| is_held(wheel) && wheel.fits_python(*python) && wheel.fits_platform(*platform));
        Ok(wheels)
    }

    fn name_torch_index(&mut self) -> Result<()> {
        let (frozen, situation) = (&self.frozen, &self.situation);
        let build =
            Catalog::embedded().build(&without_label(&frozen.torch), &frozen.variant, frozen.platform);
        let is_pypis = !frozen.torch.is_local() && (build.on_pypi || !build.confidence.is_certain());
        let in_links = |links: &String| {
            let wheels = wheelhouse::list(links, &situation.network).unwrap_or_default();
            wheels.iter().any(|wheel| wheel.name == FAMILY[0] && wheel.version == frozen.torch)
        };
        let is_direct = frozen
            .packages
            .iter()
            .any(|package| package.name == FAMILY[0] && package.origin != Origin::Index);
        if is_pypis || is_direct || self.is_torch_from_conda() || frozen.sources.links.iter().any(in_links) {
            return Ok(());
        }
        let Some(index) = situation.torch_index.clone() else {
            if frozen.sources.index.is_none() {
                ui::warn(msg!("export-no-torch-index", build = frozen.build_name()));
            }
            return Ok(());
        };
        // A wheel with no label, or a mirror with no page for each package, can only be named by its URL.
        let has_pages = || {
            situation
                .network
                .client
                .page(&format!("{index}/{}/torch/", frozen.variant))
                .map_or(true, |page| page.is_some())
        };
        if !situation.settings.offline
            && (!frozen.torch.is_local() || index != torch_index::DEFAULT && !has_pages())
        {
            for wheel in self.family_on(&index)? {
                let (url, sha256) = (
                    wheel.location.split('#').next().unwrap_or_default(),
                    File::new(&wheel.location, None, None).sha256,
                );
                for package in self.frozen.packages.iter_mut().filter(|package| package.name == wheel.name) {
                    package.origin = Origin::Archive { url: public_url(url), sha256: sha256.clone() };
                }
            }
        } else {
            self.frozen.sources.torch_index = Some(public_url(&index));
        }
        Ok(())
    }

    pub fn is_torch_from_conda(&self) -> bool {
        self.frozen.conda.supplied.iter().any(|name| name == FAMILY[0])
    }
}
