//! `torchup setup`: from a project folder to an env that is proven on the GPU.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Serialize;
use torchup_core::env::Env;
use torchup_core::machine::{DriverFailure, Interface};
use torchup_core::msg;
use torchup_core::problem::{Exit, Problem, Result};
use torchup_core::proof::{Status, choose_cards};
use torchup_core::select::{Choice, Source};
use torchup_core::version::Variant;
use torchup_host::driver::{self, CudaStart, Detail};
use torchup_host::env::lock::EnvLock;
use torchup_host::env::record::{Proof, Record};
use torchup_host::env::{self, activation, packages, transaction};
use torchup_host::python::bytecode::Compilation;
use torchup_host::{clock, places};

use crate::flow::choose::{self, Decision};
use crate::flow::cluster::{self, ClusterOptions, NodeReport};
use crate::flow::conda;
use crate::flow::examine::Ending;
use crate::flow::imports::{self, Imports};
use crate::flow::install::later::{self, Missing};
use crate::flow::install::{self, Installer};
use crate::flow::locked;
use crate::flow::other_gpus;
use crate::flow::prove::{self, Ground, NotRun, Scope, Verification};
use crate::flow::retry::{Attempt, Retries};
use crate::flow::situation::Situation;
use crate::options::{Global, Wishes};
use crate::ui;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    wishes: Wishes,
    #[arg(long, value_name = "PATH", conflicts_with_all = ["requirements", "index_url", "find_links"])]
    bundle: Option<PathBuf>,
    #[command(flatten)]
    cluster: ClusterOptions,
}

#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Report {
    /// Whether the env's packages differ from before this run.
    changed: bool,
    /// Whether the env, as it is now, has computed correctly on one of this machine's cards.
    proven: bool,
    proof: Option<Proof>,
    env: Option<PathBuf>,
    python: Option<PathBuf>,
    activate: Option<String>,
    /// As `2.5.1+cu124`.
    torch: Option<String>,
    /// Absent when nothing had changed since the last run.
    #[serde(flatten)]
    decision: Option<Decision>,
    verify: Option<Verification>,
    /// With `--slurm`: what `verify` found on each compute node.
    nodes: Vec<NodeReport>,
    /// Of the project's direct dependencies.
    imports: Option<Imports>,
    /// What could not be built after torch was installed.
    missing: Vec<Missing>,
}

impl Report {
    /// With `--slurm` the proof is a compute node's, so the env must be complete and unlocked by now.
    fn finish(
        mut self,
        args: &Args,
        global: &Global,
        env: &Env,
        mut record: Record,
        problem: Option<&Problem>,
    ) -> Exit {
        if let Some(options) = &args.cluster.slurm {
            match cluster::prove(options, env, global, &mut self.nodes) {
                Ok(proof) => record.proof = Some(proof),
                Err(problem) => return ui::finish(&self, Some(&problem)),
            }
        }
        self.conclude(env, &record);
        args.cluster.slurm.iter().for_each(|options| ui::out(cluster::how_to_run(options)));
        ui::finish(&self, problem)
    }

    fn conclude(&mut self, env: &Env, record: &Record) {
        let (activate, word) =
            (activation::command(env, places::shell()), ui::styled(ui::GOOD, msg!("setup-ready-word")));
        ui::out("");
        ui::out(match (&record.proof, activation::can_be_activated(env)) {
            (Some(_), true) => msg!("setup-ready", word = word, activate = activate),
            (None, true) => msg!("setup-unproven", activate = activate),
            (Some(_), false) => msg!("setup-ready-by-path", word = word),
            (None, false) => msg!("setup-unproven-by-path"),
        });
        ui::out(msg!("setup-interpreter", path = env.interpreter.display()));
        self.describe(env, record);
    }

    fn describe(&mut self, env: &Env, record: &Record) {
        let activate = activation::can_be_activated(env).then(|| activation::command(env, places::shell()));
        self.proven = record.proof.is_some();
        self.proof.clone_from(&record.proof);
        (self.env, self.python, self.activate) =
            (Some(env.root.clone()), Some(env.interpreter.clone()), activate);
        self.torch = Some(record.torch.clone());
    }
}

fn ground(situation: &Situation) -> Ground {
    let backend = other_gpus::backend(situation);
    match backend {
        Some(Variant::Cpu) => Ground::Cpu(NotRun::CpuBuild),
        _ if let Some(device) = situation.machine.system.other_device(backend.as_ref()) => {
            Ground::Other(device)
        }
        Some(Variant::Rocm(_) | Variant::Xpu) => Ground::Cpu(NotRun::NoGpu),
        _ if situation.target.cards.is_empty() => Ground::Cpu(NotRun::NoGpu),
        _ if situation.target.described => Ground::Described(situation.target.cards.clone()),
        _ => Ground::Cards,
    }
}

/// The env and its record, if this run could add nothing to the last.
fn unchanged(situation: &Situation) -> Result<Option<(Env, Record)>> {
    let root = &situation.env_root;
    let Some((env, mut record)) = env::at(root).zip(Record::read(root)?) else { return Ok(None) };
    let stamp = packages::stamp(&env);
    let on_cards = ground(situation).can_prove();
    record.proof = record.proof.filter(|proof| on_cards && proof.packages == stamp);
    let is_same = record.inputs == situation.digest()
        && record.packages == stamp
        && activation::constraints_path(root).exists();
    let is_done = record.proof.is_some() || !on_cards && !situation.wishes.machine.require_gpu;
    Ok((is_same && is_done && !situation.wishes.build.upgrade && !transaction::is_pending(root))
        .then_some((env, record)))
}

fn nothing_to_do(args: &Args, global: &Global, env: &Env, record: Record) -> Exit {
    let path = places::for_display(&env.root);
    ui::out(match &record.proof {
        Some(proof) => msg!(
            "setup-unchanged",
            path = path.display(),
            torch = record.torch,
            time = clock::local(&proof.at)
        ),
        None => msg!("setup-unchanged-unproven", path = path.display(), torch = record.torch),
    });
    Report::default().finish(args, global, env, record, None)
}

/// NVML can work where CUDA cannot, as in a sandbox, and that should cost nobody a download.
fn check_cuda_starts(situation: &Situation, start: CudaStart) -> Result<()> {
    let gpus = &situation.machine.gpus;
    choose_cards(gpus, &driver::visibility(gpus), &situation.wishes.machine.device)?;
    let refused = |failure: DriverFailure| {
        let problem =
            Problem::failed(msg!("setup-cuda-does-not-start")).detail(failure.describe(Interface::Cuda));
        problem.hint(msg!("hint-doctor")).hint(msg!("hint-describe"))
    };
    start.finish().map(drop).map_err(refused)
}

fn warn_of_long_path(root: &std::path::Path) {
    // `Lib\site-packages`, and the deepest of torch's files as bytecode.
    const INSIDE_AN_ENV: usize = 160;
    let length = root.to_string_lossy().chars().count() + INSIDE_AN_ENV;
    if let Some(limit) = torchup_host::system::path_limit().filter(|&limit| length > limit) {
        ui::warn(msg!("env-path-too-long", path = root.display(), limit = limit));
    }
}

fn warn_uv_project(situation: &Situation, choice: &Choice) {
    if situation.project.managed_by_uv {
        let block = torchup_core::plan::uv_sources(choice, situation.torch_index.as_deref());
        ui::warn(msg!("setup-uv-project", block = block));
    }
}

pub fn run(args: &Args, global: &Global) -> Exit {
    set_up(args, global).unwrap_or_else(|problem| {
        Ending::early(problem, args.wishes.project.dir.as_deref(), &global.storage().unwrap_or_default())
    })
}

fn set_up(args: &Args, global: &Global) -> Result<Exit> {
    let wishes = args.cluster.describe(&args.wishes, global)?;
    let bundle =
        args.bundle.as_deref().map(|path| locked::open_bundle(path, &global.storage()?)).transpose()?;
    let mut situation = match &bundle {
        Some(bundle) => locked::observe_bundle(bundle, &wishes, global)?,
        None => locked::observe(&wishes, global, Detail::Usage)?,
    };
    if situation.is_foreign() {
        let problem =
            Problem::bad_input(msg!("setup-foreign-platform", platform = situation.target.platform));
        return Err(problem.hint(msg!("setup-foreign-platform-hint")));
    }
    conda::settle(&mut situation)?;
    if let Some((env, record)) = unchanged(&situation)? {
        conda::remember(&situation)?;
        return Ok(nothing_to_do(args, global, &env, record));
    }
    locked::consult_sources(&mut situation);
    warn_of_long_path(&situation.env_root);
    let mut cuda_start = (ground(&situation) == Ground::Cards).then(CudaStart::begin);
    let lock = install::lock_and_recover(&situation.env_root)?;
    // The run that we waited for may have done the work.
    if let Some((env, record)) = unchanged(&situation)? {
        drop(lock);
        return Ok(nothing_to_do(args, global, &env, record));
    }

    let mut retries = Retries::default();
    loop {
        match attempt(&situation, &lock, &mut cuda_start, &mut retries)? {
            Outcome::Ended(exit) => return Ok(exit),
            Outcome::Complete(complete) => {
                let (report, env, record, problem) = *complete;
                drop(lock);
                return Ok(report.finish(args, global, &env, record, problem.as_ref()));
            }
            Outcome::Again(next) => situation.attempt = next,
            Outcome::Failed(choice, problem) => {
                retries.after_failure(&mut situation, choice.as_deref(), problem)?;
            }
        }
    }
}

enum Outcome {
    Ended(Exit),
    Complete(Box<(Report, Env, Record, Option<Problem>)>),
    /// Imports failed, and the env is as it was before.
    Again(Attempt),
    /// Nothing was installed.
    Failed(Option<Box<Choice>>, Problem),
}

fn attempt(
    situation: &Situation,
    lock: &EnvLock,
    cuda_start: &mut Option<CudaStart>,
    retries: &mut Retries,
) -> Result<Outcome> {
    let is_dated_by_us = situation.attempt.as_of != situation.wishes.project.as_of;
    let (decision, problem) = match choose::decide(situation, env::at(lock.root()).as_ref()) {
        Ok((_, Some(problem))) | Err(problem) if is_dated_by_us => return Ok(Outcome::Failed(None, problem)),
        decided => decided?,
    };
    let Some(choice) = decision.choice.clone() else {
        let report = Report { decision: Some(decision), ..Report::default() };
        return Ok(Outcome::Ended(ui::finish(&report, problem.as_ref())));
    };
    let before_download = || cuda_start.take().map_or(Ok(()), |start| check_cuda_starts(situation, start));
    let installer = Installer::new(situation, lock, &choice, &decision.install)?;
    let mut change = match installer.install(before_download) {
        Ok(change) => change,
        Err(problem) => return Ok(Outcome::Failed(Some(Box::new(choice.clone())), problem)),
    };

    let (ground, mut imports) = (ground(situation), Imports::default());
    let has_card = ground == Ground::Cards;
    change.guard(|change| {
        imports.add(&change.env, imports::direct(situation, &choice), has_card, &situation.storage)
    })?;
    if let Some(next) = retries.after_imports(situation, &choice, &imports) {
        return change.undo().map(|_| Outcome::Again(next));
    }
    let (built, missing) = installer.install_later(&mut change)?;
    change.guard(|change| imports.add(&change.env, built, has_card, &situation.storage))?;
    imports.show();
    let shortfall = later::problem(&missing).or_else(|| imports.problem());

    let require_gpu = situation.wishes.machine.require_gpu;
    let (verification, record) = change.guard(|change| {
        let _compiling = change.has_changed().then(|| Compilation::start(&change.env));
        // After a download, the cards' users are no longer the ones we saw.
        let fresh = (change.has_changed() && ground == Ground::Cards).then(|| driver::observe(Detail::Usage));
        let scope = Scope { devices: situation.wishes.machine.device.clone(), ..Scope::default() };
        let verification =
            prove::verify(&change.env, fresh.as_ref().unwrap_or(&situation.machine), ground.clone(), &scope)?;
        let is_sound = verification.status != Status::Failed && shortfall.is_none();
        let record = Record {
            inputs: if is_sound { situation.digest() } else { String::new() },
            packages: packages::stamp(&change.env),
            proof: verification.proof.clone(),
            to_rebuild: missing
                .iter()
                .map(|one| one.package.clone())
                .filter(|name| installer.is_stale(name))
                .collect(),
            ..change.record(situation, &choice)
        };
        Ok((verification, record))
    })?;

    let (problem, devices) = (verification.problem(require_gpu), &situation.wishes.machine.device);
    let ending =
        Ending::new(problem.clone(), Some(&change.env), &situation.folder, devices, &situation.storage);
    let (env, failed) = (change.env.clone(), verification.status == Status::Failed);
    // A new env that fails is kept, since the doctor needs something to look at.
    let changed = if failed && !change.is_new { change.undo()? } else { change.commit(&record)? };
    let mut report = Report {
        changed,
        decision: Some(decision),
        verify: Some(verification),
        imports: Some(imports),
        missing,
        ..Report::default()
    };
    let ending =
        ending.hint((failed && choice.source == Source::Installed).then(|| msg!("setup-hint-upgrade")));
    if failed {
        return Ok(Outcome::Ended(ending.finish(&report)));
    }
    conda::remember(situation)?;
    warn_uv_project(situation, &choice);
    if shortfall.is_some() {
        report.describe(&env, &record);
        return Ok(Outcome::Ended(ui::finish(&report, shortfall.as_ref())));
    }
    Ok(Outcome::Complete(Box::new((report, env, record, problem))))
}
