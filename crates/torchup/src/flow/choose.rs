//! Choose: feed the pure selection with what the sources really hold, and say what it decided.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Serialize;
use torchup_core::catalog::{Catalog, FAMILY, LiveRelease};
use torchup_core::env::Env;
use torchup_core::machine::Os;
use torchup_core::message::Message;
use torchup_core::mirror::Sought;
use torchup_core::plan::{self, Plan};
use torchup_core::problem::{Problem, Result};
use torchup_core::project::Origin;
use torchup_core::python::PythonVersion;
use torchup_core::requirement::Markers;
use torchup_core::select::{
    self, Choice, Reason, Rejection, Request, Selection, Source, Sources, TorchIndex,
};
use torchup_core::target::Target;
use torchup_core::version::{Operator, VersionSpecifier, show_specifiers, without_label};
use torchup_core::{msg, text};
use torchup_host::env::packages;
use torchup_host::env::record::Record;
use torchup_host::python::discover;
use torchup_host::uv::Install;
use torchup_host::{places, slurm, wheelhouse};

use super::conda::{self, TorchFrom};
use super::other_gpus;
use super::resolve::{self, Findings};
use super::situation::Situation;
use crate::ui;

const SHOWN_REASONS: usize = 4;

#[derive(Debug, Serialize, JsonSchema)]
pub struct ProjectJson {
    files: Vec<PathBuf>,
    /// The files' direct constraint as PEP 440, or "".
    torch: String,
    /// Why the first file won. Absent with `-r`.
    chosen_because: Option<Message>,
    /// Dependency files that were found and not read.
    passed_over: Vec<PathBuf>,
    /// Those that the files name, other than the PyTorch index.
    hosts: BTreeSet<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Decision {
    pub machine: Target,
    pub project: ProjectJson,
    pub choice: Option<Choice>,
    pub rejected: Vec<Rejection>,
    /// Not all of the packages' metadata could be read, and the rest may demand another torch or Python.
    pub provisional: bool,
    /// The last day from which packages are taken.
    pub as_of: Option<String>,
    #[serde(skip)]
    pub install: Plan,
}

/// The interpreter that `--python` names by path or by command name, if it names no version.
pub fn named_interpreter(situation: &Situation) -> Result<Option<PathBuf>> {
    let Some(python) =
        situation.wishes.build.python.as_ref().filter(|text| text.parse::<PythonVersion>().is_err())
    else {
        return Ok(None);
    };
    let by_path = Some(places::absolute(Path::new(python))).filter(|path| path.is_file());
    let missing =
        || Problem::bad_input(msg!("python-option-unknown", value = python)).hint(msg!("python-option-hint"));
    by_path.or_else(|| places::on_path(python)).map(Some).ok_or_else(missing)
}

/// An env keeps its Python unless it is ours to rebuild. For a new one, those at hand come before
/// those that would have to be fetched.
fn python_groups(situation: &Situation, existing: Option<&Env>) -> Result<Vec<Vec<PythonVersion>>> {
    if let Some(path) = named_interpreter(situation)? {
        return Ok(vec![vec![situation.named_python(&path)?.version]]);
    }
    if let Some(version) = situation.wishes.build.python.as_ref().and_then(|text| text.parse().ok()) {
        return Ok(vec![vec![version]]);
    }
    let mut groups = Vec::new();
    if let Some((env, python)) = existing.and_then(|env| Some((env, env.python?))) {
        groups.push(vec![python]);
        if !Record::read(&env.root)?.is_some_and(|record| record.made_by_torchup) {
            return Ok(groups);
        }
    }
    if !situation.is_foreign() && situation.conda.is_none() {
        let mut at_hand: Vec<PythonVersion> =
            discover::interpreters().iter().map(|found| found.version).collect();
        at_hand.sort_by_key(|version| version.preference());
        at_hand.dedup();
        at_hand.retain(|version| !version.free_threaded);
        groups.push(at_hand);
    }
    groups.push(PythonVersion::all());
    Ok(groups)
}

fn sources(situation: &Situation) -> Result<Sources> {
    if let Some(lock) = &situation.lock {
        return Ok(lock.sources());
    }
    let settings = &situation.settings;
    let mut wheels = Vec::new();
    // A page that the project names is for its other packages.
    let is_projects = |links: &String| {
        links.contains("://")
            && situation.project.sources.iter().any(|source| source.value.url().expose() == links)
    };
    for location in settings.find_links.iter().filter(|links| !is_projects(links)) {
        wheels.extend(
            wheelhouse::list(location, &situation.network)?
                .into_iter()
                .filter(|wheel| FAMILY.contains(&wheel.name.as_str())),
        );
    }
    let torch_index = match &situation.torch_index {
        None => TorchIndex::Off,
        Some(_) if settings.offline => TorchIndex::Trusted,
        Some(_) => TorchIndex::Live(BTreeMap::new()),
    };
    Ok(Sources { pypi: !settings.no_index, torch_index, wheels })
}

/// The release that a pin asks for, when the catalog has none that meets it.
fn release_beyond_catalog(situation: &Situation, python: PythonVersion) -> Option<LiveRelease> {
    let (catalog, target) = (Catalog::embedded(), &situation.target);
    let limits = situation.project.limits("torch", &Markers::new(target.platform, python));
    let specifiers: Vec<VersionSpecifier> = match &situation.wishes.build.torch {
        Some(forced) => forced.to_vec(),
        None => limits.iter().flat_map(|limit| limit.value.specifiers()).cloned().collect(),
    };
    let is_floor = |specifier: &&VersionSpecifier| specifier.has_lower_bound();
    let floor =
        specifiers.iter().filter(is_floor).map(|specifier| without_label(specifier.version())).max()?;
    let is_known = catalog.releases.iter().any(|release| select::admits(&specifiers, &release.torch));
    if is_known || floor < catalog.oldest().torch || situation.settings.no_index {
        return None;
    }
    if situation.settings.offline {
        let exact = specifiers.iter().all(|specifier| *specifier.operator() != Operator::GreaterThan);
        return (exact && floor > catalog.newest().torch).then(|| LiveRelease::guessed(floor));
    }
    let unlabelled = show_specifiers(&specifiers)
        .split(',')
        .map(|one| one.split('+').next().unwrap_or(one).to_owned())
        .collect::<Vec<_>>();
    let resolve = |companions: &[&str]| {
        let requirements = [format!("torch{}", unlabelled.join(","))]
            .into_iter()
            .chain(companions.iter().map(ToString::to_string));
        let install = Install {
            requirements: requirements.collect(),
            platform: Some((target.platform, target.glibc)),
            ..Install::default()
        };
        situation.uv().ok()?.resolve(&install, python).ok()
    };
    LiveRelease::from_resolution(&resolve(&FAMILY[1..]).or_else(|| resolve(&[]))?)
}

/// Asks the PyTorch index only for the variants that would otherwise win.
fn select_live(request: &mut Request, situation: &Situation) -> Selection {
    let index = situation.torch_index.as_deref();
    loop {
        let selection = select::select(request);
        let from_index =
            |choice: &&Choice| choice.family.iter().any(|pin| pin.source == Source::TorchIndex && pin.wanted);
        let (Some(choice), TorchIndex::Live(listed), Some(index)) =
            (selection.choice.as_ref().filter(from_index), &mut request.sources.torch_index, index)
        else {
            return selection;
        };
        if listed.contains_key(&choice.variant) {
            return selection;
        }
        let pins = choice.family.iter().filter(|pin| pin.source == Source::TorchIndex && pin.wanted);
        let sought = Sought {
            variant: choice.variant.clone(),
            python: choice.python,
            platform: situation.target.platform,
            packages: pins.filter_map(|pin| Some((pin.name.clone(), pin.version.clone()?))).collect(),
        };
        match super::download::list_torch(&situation.network, index, &sought) {
            Ok(wheels) => drop(listed.insert(choice.variant.clone(), wheels)),
            Err((url, reason)) => {
                ui::warn(msg!("torch-index-unreachable", url = url, reason = reason));
                request.sources.torch_index = TorchIndex::Unreachable;
            }
        }
    }
}

/// In an env that is rebuilt for another Python, nothing installed can stay.
fn select_for(request: &mut Request, situation: &Situation, existing: Option<&Env>) -> Selection {
    let selection = select_live(request, situation);
    if selection.choice.as_ref().zip(existing).is_none_or(|(choice, env)| env.python == Some(choice.python)) {
        return selection;
    }
    request.installed.clear();
    select_live(request, situation)
}

/// With no card here and none described, a CPU build may not be what the user is after.
fn consider_missing_gpu(situation: &Situation) -> Option<Problem> {
    if !situation.target.cards.is_empty() || situation.target.platform.os() == Os::Macos {
        return None;
    }
    let backend = other_gpus::backend(situation);
    if situation.wishes.machine.require_gpu
        && situation.machine.system.other_device(backend.as_ref()).is_none()
    {
        return Some(Problem::failed(msg!("gpu-required")).hint(msg!("hint-describe")));
    }
    if backend.is_some() {
        return None;
    }
    let offered = slurm::gpus_on_offer();
    if offered.is_empty() {
        ui::warn(msg!("no-gpu-so-cpu"));
        return None;
    }
    let problem = Problem::nothing_fits(msg!("login-node", gpus = text::list(offered)));
    Some(problem.hint(msg!("hint-describe")).hint(msg!("remedy-cpu")))
}

fn show_inputs(situation: &Situation) {
    let (target, project) = (&situation.target, &situation.project);
    let mut machine = match &target.driver {
        _ if target.cards.is_empty() => msg!("no-nvidia-gpu").to_string(),
        Some(driver) => msg!("machine-row", cards = target.cards_summary(), driver = driver).to_string(),
        None => target.cards_summary(),
    };
    if target.described {
        machine = msg!("machine-row-described", machine = machine, platform = target.platform).to_string();
    }
    ui::row("GPU", machine);
    if target.cards.is_empty() && !target.described {
        let (system, names) = (&situation.machine.system, situation.machine.system.other_gpu_names());
        match other_gpus::backend(situation) {
            Some(_) if !names.is_empty() => ui::subrow(names),
            _ => system.describe_other_gpus().iter().for_each(ui::subrow),
        }
    }
    if other_gpus::needs_jetpack_wheels(target) && situation.settings.find_links.is_empty() {
        ui::warn(msg!("jetson-wheels"));
    }

    let written = project.requirements.iter().filter(|need| matches!(need.origin, Origin::Line { .. }));
    let family: Vec<_> =
        written.clone().map(|need| &need.value).filter(|need| FAMILY.contains(&need.name())).collect();
    let files = text::list(project.files.iter().map(|file| file.display()));
    let all = situation.lock.as_ref().map_or_else(|| written.count(), |lock| lock.packages.len());
    let (count, family) = (all.saturating_sub(family.len()), text::list(family));
    ui::row(
        msg!("label-project"),
        match (project.files.is_empty(), family.is_empty()) {
            (true, _) => msg!("project-row-default"),
            (false, true) => msg!("project-row-no-torch", files = files, count = count),
            (false, false) => msg!("project-row", files = files, family = family, count = count),
        },
    );
    if let Some((reason, file)) = project.chosen_because.as_ref().zip(project.files.first()) {
        let (file, others) =
            (file.display(), resolve::some_of(project.passed_over.iter().map(|file| file.display())));
        if !others.is_empty() {
            ui::subrow(ui::styled(
                ui::DIM,
                msg!("project-row-won-over", file = file, reason = reason, others = others),
            ));
        } else if reason.id != "project-won-usual" {
            ui::subrow(ui::styled(ui::DIM, msg!("project-row-won", file = file, reason = reason)));
        }
    }
    conda::show(situation);
    if !project.hosts().is_empty() {
        ui::warn(msg!("project-other-hosts", hosts = text::list(project.hosts())));
    }
    project.notes.iter().cloned().for_each(ui::warn);
}

fn show_choice(situation: &Situation, choice: &Choice, rejected: &[Rejection], plan: &Plan) {
    let (build, python) = (ui::styled(ui::BOLD, format!("torch {}", choice.name())), choice.python);
    let source = match choice.source {
        Source::Installed => msg!("source-installed"),
        _ if super::locked::is_bundle(situation) => msg!("source-bundle"),
        _ if situation.lock.is_some() => msg!("source-lock"),
        Source::FindLinks => msg!("source-find-links"),
        Source::Conda => msg!("source-conda"),
        Source::Pypi => msg!("source-pypi"),
        Source::TorchIndex => msg!("source-torch-index"),
    };
    ui::row(msg!("label-build"), msg!("build-row", build = build, python = python, source = source));
    let is_news = |lost: &&Rejection| {
        lost.source != Source::Installed && (ui::is_verbose() || !matches!(lost.reason, Reason::Pin(_)))
    };
    let reasons = select::summarise(rejected.iter().filter(is_news));
    let shown = if ui::is_verbose() { reasons.len() } else { SHOWN_REASONS };
    reasons.iter().take(shown).chain(&plan.notes).for_each(|line| ui::subrow(ui::styled(ui::DIM, line)));
    if reasons.len() > shown {
        ui::subrow(ui::styled(ui::DIM, msg!("rejected-more", count = reasons.len() - shown)));
    }
    choice.notes.iter().cloned().for_each(ui::warn);
}

/// The wheels for an env that keeps its Python. It shows nothing, and the inner problem is why none fit.
pub fn select_for_env(situation: &Situation, env: &Env) -> Result<Result<Choice>> {
    let mut request = Request {
        catalog: Catalog::embedded(),
        target: &situation.target,
        project: &situation.project,
        torch: None,
        backend: situation.wishes.build.backend(),
        pythons: vec![env.python.into_iter().collect()],
        python_is_forced: false,
        sources: sources(situation)?,
        installed: packages::family(env),
        upgrade: false,
    };
    let Selection { choice, rejected } = select_live(&mut request, situation);
    Ok(choice.ok_or_else(|| select::explain(&request, &rejected)))
}

/// Shows the decision as it is made. The problem is why there is no choice.
pub fn decide(situation: &Situation, existing: Option<&Env>) -> Result<(Decision, Option<Problem>)> {
    let (build, project, target) = (&situation.wishes.build, &situation.project, &situation.target);
    show_inputs(situation);
    let pythons = python_groups(situation, existing)?;
    let likely_python = pythons.iter().flatten().next().copied().unwrap_or(PythonVersion::new(12));
    let catalog = match release_beyond_catalog(situation, likely_python) {
        Some(live) => Cow::Owned(Catalog::embedded().with_release(&live, target.platform)),
        None => Cow::Borrowed(Catalog::embedded()),
    };
    let limited;
    let mut request = Request {
        catalog: &catalog,
        target,
        project,
        torch: build.torch.clone(),
        backend: build.backend(),
        pythons,
        python_is_forced: build.python.is_some(),
        sources: sources(situation)?,
        installed: existing.map(packages::family).unwrap_or_default(),
        upgrade: build.upgrade,
    };
    let mut problem = consider_missing_gpu(situation);
    let mut selection = Selection { choice: None, rejected: Vec::new() };
    let mut findings = Findings::new(situation);
    if situation.wishes.conda.torch_from == Some(TorchFrom::Wheels)
        && conda::has_conda_torch(&situation.env_root)
    {
        request.installed.clear();
    }
    if problem.is_none() && situation.conda.as_ref().is_some_and(|conda| conda.torch_is_condas) {
        selection = conda::select_build(situation, &mut request, existing)?;
        let hint = msg!("conda-no-build-hint");
        let explain = || Problem { hints: vec![hint], ..select::explain(&request, &selection.rejected) };
        problem = selection.choice.is_none().then(explain);
    } else if problem.is_none() {
        findings =
            resolve::search(situation, &mut request, &|request| select_for(request, situation, existing))?;
        limited = findings.added_to(project);
        request.project = &limited;
        findings.narrow(&mut request.pythons);
        selection = select_for(&mut request, situation, existing);
        let explain = || findings.explain(select::explain(&request, &selection.rejected));
        problem = selection.choice.is_none().then(explain);
    }

    let Selection { choice, rejected } = selection;
    let mut install =
        choice.as_ref().map(|choice| plan::plan(choice, project, target.platform)).unwrap_or_default();
    if let Some(lock) = &situation.lock {
        lock.tighten(&mut install, target);
    }
    install.as_of.clone_from(&findings.as_of);
    let as_of = install.as_of.as_ref().map(|as_of| as_of.date.clone());
    install.notes.extend(as_of.iter().map(|date| msg!("plan-as-of", date = date)));
    if let Some(choice) = &choice {
        install.links.extend(other_gpus::triton_links(choice, &request.sources, target));
        show_choice(situation, choice, &rejected, &install);
        findings.show(situation, choice);
    }
    let markers =
        Markers::new(target.platform, choice.as_ref().map_or(likely_python, |choice| choice.python));
    let project = ProjectJson {
        files: project.files.clone(),
        torch: project.torch_constraint(&markers),
        chosen_because: project.chosen_because.clone(),
        passed_over: project.passed_over.clone(),
        hosts: project.hosts(),
    };
    let provisional = findings.provisional.is_some();
    Ok((
        Decision { machine: target.clone(), project, choice, rejected, provisional, as_of, install },
        problem,
    ))
}
