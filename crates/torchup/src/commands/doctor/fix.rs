//! `doctor --fix`: show the plan, ask, apply, verify, and go back if it did not help.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Serialize;
use torchup_core::catalog::FAMILY;
use torchup_core::check::snapshot::{Snapshot, Subject, TorchTrial};
use torchup_core::check::{self, Diagnosis, Finding, Repair};
use torchup_core::env::{Env, EnvKind};
use torchup_core::machine::Nvidia;
use torchup_core::plan::{self, Plan};
use torchup_core::problem::{Exit, Problem, Result};
use torchup_core::project::{Located, Origin, Project};
use torchup_core::requirement::{Markers, Requirement};
use torchup_core::select::{Choice, Source};
use torchup_core::version::{Variant, without_label};
use torchup_core::{msg, text};
use torchup_host::driver::{self, Detail};
use torchup_host::env::lock::EnvLock;
use torchup_host::env::record::{ANY_PACKAGE, Record};
use torchup_host::env::{packages, transaction};
use torchup_host::places;
use torchup_host::uv::{Changes, Install};

use super::{Args, Report};
use crate::flow::install::{self, Change, Installer};
use crate::flow::prove::Verification;
use crate::flow::situation::Situation;
use crate::flow::{choose, download, examine};
use crate::options::{Backend, Global, Wishes};
use crate::ui;

/// One repair can uncover the next, since a broken layer hides those above it.
const MOST_ROUNDS: usize = 3;

#[derive(Debug, Clone, Default, Serialize, JsonSchema)]
pub struct Fix {
    /// Whether the env differs from before this run.
    changed: bool,
    rolled_back: bool,
    /// The codes of the findings that are gone.
    mended: Vec<&'static str>,
}

/// Errors are mended, and so is a warning whose repair is all that there is to do.
fn repairs(diagnosis: &Diagnosis) -> Vec<&Repair> {
    let of = |errors: bool| {
        let findings = diagnosis.findings.iter().filter(move |finding| finding.is_error() == errors);
        findings.filter_map(|finding| finding.repair.as_ref()).collect::<Vec<_>>()
    };
    let mut all = if diagnosis.root_cause.is_some() { of(true) } else { of(false) };
    // The other repairs were worked out for the torch that is about to go.
    if all.contains(&&Repair::SwapFamily) {
        all.retain(|repair| **repair == Repair::SwapFamily);
    }
    let mut seen = Vec::new();
    all.retain(|repair| {
        !seen.contains(repair) && {
            seen.push(*repair);
            true
        }
    });
    all
}

fn located(value: Requirement) -> Located<Requirement> {
    Located { value, origin: Origin::Option("--fix") }
}

/// What the installed packages outside the torch family ask of `name`.
fn limits_on(env: &Env, situation: &Situation, name: &str) -> Vec<Requirement> {
    let Some(markers) = env.python.map(|python| Markers::new(situation.target.platform, python)) else {
        return Vec::new();
    };
    let all = packages::dependencies(&packages::list(env)).0;
    let needs =
        all.into_iter().filter(|(owner, _)| !FAMILY.contains(&owner.as_str())).flat_map(|(_, needs)| needs);
    let limits =
        needs.filter(|need| need.name() == name && !need.specifiers().is_empty() && need.applies(&markers));
    let bare = |need: Requirement| {
        format!("{name}{}", torchup_core::version::show_specifiers(need.specifiers())).parse().ok()
    };
    limits.filter_map(bare).collect()
}

/// The installed release if any build of it runs here; else one that the other packages accept; else any.
fn choose_family(situation: &mut Situation, env: &Env) -> Result<(Choice, Plan)> {
    let installed = packages::family(env);
    let same = installed
        .get("torch")
        .and_then(|torch| format!("torch=={}", without_label(&torch.version)).parse().ok());
    let attempts =
        same.map(|pin| vec![pin]).into_iter().chain([limits_on(env, situation, "torch"), Vec::new()]);
    let members = FAMILY.iter().filter(|name| **name == "torch" || installed.contains_key(**name));
    situation.project.requirements = members.filter_map(|name| name.parse().ok().map(located)).collect();
    let mut problem = None;
    for limits in attempts {
        situation.project.constraints = limits.into_iter().map(located).collect();
        match choose::select_for_env(situation, env)? {
            Ok(choice) => {
                let plan = plan::plan(&choice, &situation.project, situation.target.platform);
                return Ok((choice, Plan { additions: Vec::new(), ..plan }));
            }
            Err(why_not) => problem = Some(why_not),
        }
    }
    Err(problem.unwrap_or_else(|| Problem::nothing_fits(msg!("fix-no-build")).hint(msg!("hint-setup"))))
}

/// uv would overwrite conda's files behind its back.
fn refuse_condas(env: &Env, names: &[String]) -> Result<()> {
    let is_condas = |package: &torchup_core::env::Distribution| {
        let installer =
            torchup_host::fs::read_to_string(package.dist_info.join("INSTALLER")).unwrap_or_default();
        env.kind == EnvKind::Conda && !["pip", "uv"].contains(&installer.trim())
    };
    let owned =
        packages::list(env).into_iter().find(|package| names.contains(&package.name) && is_condas(package));
    owned.map_or(Ok(()), |package| {
        Err(Problem::failed(msg!("fix-conda-package", name = package.name)).hint(msg!("fix-by-hand")))
    })
}

struct Mender<'a> {
    situation: &'a Situation,
    lock: &'a EnvLock,
    env: &'a Env,
}

/// What uv is to do for one repair.
struct Edit {
    remove: Vec<String>,
    install: Install,
    changes: Changes,
}

impl Edit {
    fn writes(&self) -> impl Iterator<Item = String> {
        self.changes.added.iter().map(|(name, _)| name.clone())
    }
}

impl<'a> Mender<'a> {
    fn ask(&self, changes: &[String]) -> Result<()> {
        for (at, change) in changes.iter().enumerate() {
            ui::row(if at == 0 { msg!("fix-label-plan").to_string() } else { String::new() }, change);
        }
        ui::confirm(msg!(
            "fix-confirm",
            path = places::for_display(&self.env.root).display(),
            changes = changes.join("; ")
        ))
    }

    fn swap(&self, choice: &'a Choice, plan: &'a Plan) -> Result<Change<'a>> {
        refuse_condas(self.env, &plan.reinstall)?;
        let installed = packages::family(self.env);
        let moved =
            choice.family.iter().filter(|pin| pin.wanted && pin.source != Source::Installed).map(|pin| {
                let old = installed.get(&pin.name).map_or_else(|| "-".to_owned(), ToString::to_string);
                let new =
                    pin.version.as_ref().map_or_else(|| "?".to_owned(), |new| without_label(new).to_string());
                msg!(
                    "fix-plan-replace",
                    name = pin.name,
                    old = old,
                    new = format!("{new}+{}", choice.variant)
                )
                .to_string()
            });
        let mut changes: Vec<String> = moved.collect();
        if changes.is_empty() {
            return Err(Problem::failed(msg!("fix-no-better-build")).hint(msg!("fix-by-hand")));
        }
        changes.push(msg!("fix-plan-hold").to_string());
        self.ask(&changes)?;
        Installer::new(self.situation, self.lock, choice, plan)?.agreed().install(|| Ok(()))
    }

    fn edit(&self, repair: &Repair, changes: &mut Vec<String>) -> Result<Option<Edit>> {
        let name = |text: &String| text.parse::<Requirement>().ok().map(|need| need.name().to_owned());
        let (remove, attempts) = match repair {
            Repair::SwapFamily => return Ok(None),
            Repair::Reinstall { remove, pins } => {
                let reinstall = pins.iter().filter_map(name).collect();
                (
                    remove.clone(),
                    vec![Install {
                        requirements: pins.clone(),
                        reinstall,
                        no_dependencies: true,
                        ..Install::default()
                    }],
                )
            }
            Repair::Require { requirement } => {
                let alone = Install { requirements: vec![requirement.clone()], ..Install::default() };
                let limits = name(requirement)
                    .map(|name| limits_on(self.env, self.situation, &name))
                    .unwrap_or_default();
                (
                    Vec::new(),
                    vec![
                        Install {
                            constraints: limits.iter().map(ToString::to_string).collect(),
                            ..alone.clone()
                        },
                        alone,
                    ],
                )
            }
        };
        changes.extend(remove.iter().map(|name| msg!("fix-plan-remove", name = name).to_string()));
        let (mut edit, mut failure) =
            (Edit { remove, install: Install::default(), changes: Changes::default() }, None);
        for install in attempts.into_iter().filter(|install| !install.requirements.is_empty()) {
            match self.situation.uv()?.preview(&self.env.interpreter, &install, &mut |_| ()) {
                Ok(preview) => {
                    if failure.take().is_some() {
                        ui::warn(msg!("fix-breaks-others", requirement = text::list(&install.requirements)));
                    }
                    changes.extend(preview.added.iter().map(|(name, version)| {
                        msg!("fix-plan-install", name = name, version = version).to_string()
                    }));
                    (edit.install, edit.changes) = (install, preview);
                    break;
                }
                Err(problem) => failure = Some(problem),
            }
        }
        refuse_condas(self.env, &edit.writes().chain(edit.remove.clone()).collect::<Vec<_>>())?;
        failure.map_or(Ok(Some(edit)), Err)
    }

    fn amend(&self, change: &mut Change<'a>, repairs: &[&Repair]) -> Result<()> {
        let mut changes = Vec::new();
        let edits = change.guard(|change| {
            let edits: Vec<Option<Edit>> =
                repairs.iter().map(|repair| self.edit(repair, &mut changes)).collect::<Result<_>>()?;
            self.ask(&changes)?;
            if !change.has_changed() {
                Installer::ask_if_in_use(self.env)?;
            }
            Ok(edits.into_iter().flatten().collect::<Vec<_>>())
        })?;
        change.amend(self.lock, self.situation.uv()?, edits.iter().flat_map(Edit::writes), || {
            let (uv, python) = (self.situation.uv()?, &self.env.interpreter);
            // Wheels can share a file, so all that goes must go before anything comes.
            for edit in edits.iter().filter(|edit| !edit.remove.is_empty()) {
                uv.uninstall(python, &edit.remove)?;
            }
            for edit in edits.iter().filter(|edit| !edit.install.requirements.is_empty()) {
                download::install(uv, self.env, &edit.install, &edit.changes)?;
            }
            Ok(())
        })
    }
}

fn situation(args: &Args, global: &Global, snapshot: &Snapshot, env: &Env) -> Result<Situation> {
    let mut wishes = Wishes { sources: args.sources.clone(), ..Wishes::default() };
    (wishes.project.dir, wishes.build.env) = (args.dir.clone(), Some(env.root.clone()));
    wishes.machine.device.clone_from(&args.device);
    // With no card to choose for, or a CPU build that was asked for, the kind of build stays.
    let on_purpose = Record::read(&env.root)?.is_some_and(|record| record.cpu_on_purpose);
    let variant = snapshot.subject.as_ref().and_then(|subject| subject.variant().cloned());
    if let Some(variant) =
        variant.filter(|kind| snapshot.machine.gpus.is_empty() || on_purpose && *kind == Variant::Cpu)
    {
        wishes.build.torch_backend = Backend::Only(variant);
    }
    let mut situation =
        Situation::observe_with(&wishes, global, Detail::Identity, || Ok(Project::default()))?;
    // Only wheels are changed, in a conda env too.
    situation.conda = None;
    Ok(situation)
}

/// The same machine, with the env as it is now.
fn look_again(snapshot: &Snapshot, env: &Env) -> Snapshot {
    let mut subject = examine::subject(env);
    // The change that is pending is this run's own.
    subject.change_pending = false;
    Snapshot { subject: Some(subject), ..snapshot.clone() }
}

fn codes<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> BTreeSet<&'static str> {
    findings.into_iter().map(|finding| finding.code).collect()
}

/// It helped if what it set out to mend is gone, and torch runs or is stopped only by a fault that was there
/// before and is not ours to mend.
fn has_helped(before: &Diagnosis, after: &Snapshot) -> bool {
    let (planned, now) = (repairs(before), check::diagnose(after));
    let aimed_at = before
        .findings
        .iter()
        .filter(|finding| finding.repair.as_ref().is_some_and(|repair| planned.contains(&repair)));
    let remains =
        |old: &Finding| now.findings.iter().any(|new| new.code == old.code && new.severity >= old.severity);
    let failed = after
        .subject
        .as_ref()
        .is_some_and(|subject| matches!(subject.trial, Some(TorchTrial::Failed { .. })));
    let has_other_cause = before.errors().any(|finding| finding.repair.is_none() && remains(finding));
    !aimed_at.clone().any(remains) && (!failed || has_other_cause)
}

fn keep(change: Change, env: &Env, after: &Snapshot, verification: Option<&Verification>) -> Result<()> {
    let subject = after.subject.as_ref();
    let torch = subject.and_then(Subject::build).unwrap_or_default();
    let updated = |record: Record| Record {
        to_rebuild: if record.torch == torch { record.to_rebuild } else { vec![ANY_PACKAGE.to_owned()] },
        torch,
        variant: subject.and_then(|subject| subject.variant().cloned()),
        proof: verification.and_then(|verification| verification.proof.clone()),
        // Whether the project's needs are met is for the next `setup` to say.
        packages: String::new(),
        ..record
    };
    match Record::read(&env.root)? {
        Some(record) => change.commit(&updated(record)).map(drop),
        None => change.keep(),
    }
}

fn mend(
    args: &Args,
    global: &Global,
    lock: &EnvLock,
    env: &Env,
    before: &Snapshot,
    report: &mut Report,
) -> Result<()> {
    let (first, mut situation) = (report.diagnosis.clone(), situation(args, global, before, env)?);
    let family = repairs(&first)
        .contains(&&Repair::SwapFamily)
        .then(|| choose_family(&mut situation, env))
        .transpose()?;
    let mender = Mender { situation: &situation, lock, env };
    let mut change = match &family {
        Some((choice, plan)) => mender.swap(choice, plan)?,
        None => Change::nothing_yet(env),
    };
    let (mut after, mut done) = (before.clone(), vec![Repair::SwapFamily]);
    for round in 0..=MOST_ROUNDS {
        if change.has_changed() {
            after = look_again(before, env);
        }
        let diagnosis = check::diagnose(&after);
        let next: Vec<&Repair> =
            repairs(&diagnosis).into_iter().filter(|repair| !done.contains(repair)).collect();
        if next.is_empty() || round == MOST_ROUNDS || change.has_changed() && diagnosis.root_cause.is_none() {
            break;
        }
        mender.amend(&mut change, &next)?;
        done.extend(next.into_iter().cloned());
    }

    if after.cuda.started() {
        // After a download, the cards' users are no longer the ones we saw.
        after.machine = driver::observe(Detail::Usage);
    }
    report.verify = change.guard(|_| examine::try_torch(&mut after, &args.device))?;
    let now = check::diagnose(&after);
    if !has_helped(&first, &after) {
        change.undo()?;
        report.fix = Some(Fix { rolled_back: true, ..Fix::default() });
        let reasons = now.errors().map(|finding| format!("{}: {}", finding.code, finding.summary));
        let problem = reasons.fold(Problem::failed(msg!("fix-did-not-help")), Problem::detail);
        return Err(problem.hint(msg!("fix-by-hand")));
    }
    keep(change, env, &after, report.verify.as_ref())?;
    let gone: Vec<&str> = codes(&first.findings).difference(&codes(&now.findings)).copied().collect();
    ui::row(msg!("fix-label-mended"), ui::styled(ui::GOOD, text::list(&gone)));
    ui::diagnosis::show(&now);
    (report.diagnosis, report.fix) = (now, Some(Fix { changed: true, rolled_back: false, mended: gone }));
    Ok(())
}

/// Why nothing is changed, though something could be.
fn obstacle(snapshot: &Snapshot, env: &Env) -> Option<torchup_core::message::Message> {
    match env.kind {
        EnvKind::System => Some(msg!("env-is-system", path = env.interpreter.display())),
        EnvKind::CondaBase => Some(msg!("env-is-conda-base", path = env.root.display())),
        _ if !snapshot.cuda.started() && snapshot.machine.nvidia() != Nvidia::NoHardware => {
            Some(msg!("fix-machine-first"))
        }
        _ => None,
    }
}

pub fn run(args: &Args, global: &Global, mut snapshot: Snapshot) -> Result<Exit> {
    let env = snapshot.subject.as_ref().map(|subject| subject.env().clone());
    let mut report = Report::new(&snapshot);
    let has_work = |env: &&Env| {
        obstacle(&snapshot, env).is_none() && !repairs(&report.diagnosis).is_empty()
            || transaction::is_pending(&env.root)
    };
    let lock = env.as_ref().filter(has_work).map(|env| install::lock_and_recover(&env.root)).transpose()?;
    let env = if lock.is_some() { env.and_then(|env| torchup_host::env::at(&env.root)) } else { env };
    if let Some(env) = env.as_ref().filter(|_| lock.is_some()) {
        // The run that we waited for, or undid, may have changed it.
        snapshot = look_again(&snapshot, env);
        report = Report::new(&snapshot);
    }
    report.fix = Some(Fix::default());
    let has_repairs = !repairs(&report.diagnosis).is_empty();
    if args.deep && !has_repairs {
        let verify = examine::try_torch(&mut snapshot, &args.device)?;
        report = Report { verify, fix: report.fix, ..Report::new(&snapshot) };
    }
    let obstacle = env.as_ref().and_then(|env| obstacle(&snapshot, env)).filter(|_| has_repairs);
    let Some((lock, env)) = lock.zip(env).filter(|_| has_repairs && obstacle.is_none()) else {
        ui::diagnosis::show(&report.diagnosis);
        let why = obstacle.unwrap_or_else(|| msg!("fix-nothing-inside"));
        return Ok(ui::finish(&report, report.problem().map(|problem| problem.hint(why)).as_ref()));
    };
    ui::out("");
    ui::diagnosis::findings(&report.diagnosis).into_iter().for_each(ui::out);
    let problem = mend(args, global, &lock, &env, &snapshot, &mut report).err();
    Ok(ui::finish(&report, problem.or_else(|| report.problem()).as_ref()))
}
