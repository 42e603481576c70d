//! `torchup env`: every env on the machine, and removing one.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Serialize;
use torchup_core::catalog::{Catalog, Confidence, DriverSupport};
use torchup_core::env::{Env, EnvKind, InstalledBuild};
use torchup_core::message::Message;
use torchup_core::problem::{Exit, Problem, Result};
use torchup_core::python::PythonVersion;
use torchup_core::target::{Description, Target};
use torchup_core::version::{MajorMinor, Variant, without_label};
use torchup_core::{msg, text};
use torchup_host::driver::{Detail, Observation};
use torchup_host::env::lock::EnvLock;
use torchup_host::env::record::Record;
use torchup_host::env::{self, packages, removal};
use torchup_host::process::table;
use torchup_host::{disk, places};

use crate::args::options::Global;
use crate::render::{self, Progress};
use torchup_ops::cards_here::{CudaCheck, readiness_now};
use torchup_ops::placement::has_conda_torch;
use torchup_ops::{Context, record_or_warning};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    List {
        #[arg(long)]
        no_size: bool,
    },
    Remove {
        #[arg(value_name = "PATH|NAME")]
        target: Option<PathBuf>,
        #[arg(long)]
        force: bool,
    },
}

/// How an env's torch stands to this machine's cards.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Fit {
    /// As it is now, it has computed correctly here with this driver.
    Proven,
    /// The catalog says that it has kernels for every card, and that the driver runs it.
    Fits,
    NoKernels,
    DriverTooOld,
    CpuBuild,
    /// The catalog does not know this build, or the driver does not answer.
    Unknown,
    NoTorch,
    NoGpu,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Listed {
    path: PathBuf,
    kind: EnvKind,
    python: Option<PythonVersion>,
    torch: Option<String>,
    cuda: Option<MajorMinor>,
    /// Files that are hard links into a cache count in full.
    bytes: Option<u64>,
    fit: Fit,
    made_by_torchup: bool,
    project: Option<PathBuf>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Report {
    List { envs: Vec<Listed> },
    Remove { removed: PathBuf, kept: Vec<PathBuf> },
}

impl Fit {
    fn message(self) -> Message {
        match self {
            Self::Proven => msg!("env-fit-proven"),
            Self::Fits => msg!("env-fit-fits"),
            Self::NoKernels => msg!("env-fit-no-kernels"),
            Self::DriverTooOld => msg!("env-fit-driver"),
            Self::CpuBuild => msg!("env-fit-cpu"),
            Self::Unknown => msg!("env-fit-unknown"),
            Self::NoTorch => msg!("env-fit-no-torch"),
            Self::NoGpu => msg!("not-run-no-gpu"),
        }
    }
}

/// `target` is `None` when the driver does not answer.
fn fit(env: &Env, torch: Option<&InstalledBuild>, target: Option<&Target>, is_proven: bool) -> Fit {
    let Some(torch) = torch else { return Fit::NoTorch };
    let (Some(target), Some(variant), Some(_)) = (target, &torch.variant, env.python) else {
        return Fit::Unknown;
    };
    let catalog = Catalog::embedded();
    let build = catalog.build(&without_label(&torch.version), variant, target.platform);
    // The catalog lists the kernels of wheels, and conda's builds have others.
    let is_known = build.confidence != Confidence::Assumed
        && !has_conda_torch(&env.root)
        && target.cards.iter().all(|card| !catalog.card_is_newer(card.capability));
    match variant {
        _ if target.cards.is_empty() => Fit::NoGpu,
        Variant::Cpu => Fit::CpuBuild,
        _ if is_known && target.cards.iter().any(|card| !build.has_kernels(card.capability)) => {
            Fit::NoKernels
        }
        _ if is_proven => Fit::Proven,
        Variant::Cuda(cuda) if target.driver_support(*cuda, catalog) == DriverSupport::None => {
            Fit::DriverTooOld
        }
        _ if is_known => Fit::Fits,
        _ => Fit::Unknown,
    }
}

/// A base env's folder also holds the other envs and conda's cache.
fn size(env: &Env) -> u64 {
    let is_its = |entry: &PathBuf| {
        env.kind != EnvKind::CondaBase || !["envs", "pkgs"].contains(&places::file_name(entry))
    };
    let folders = places::entries(&env.root).into_iter().filter(|entry| is_its(entry) && !entry.is_symlink());
    folders.map(|folder| disk::usage(&folder).bytes).sum()
}

fn show(envs: &[Listed]) {
    let dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".to_owned());
    let row = |env: &Listed| {
        let style = match env.fit {
            Fit::Proven | Fit::Fits => render::GOOD,
            Fit::NoKernels | Fit::DriverTooOld | Fit::CpuBuild => render::BAD,
            _ => render::DIM,
        };
        vec![
            text::printable(&places::for_display(&env.path).to_string_lossy())
                + if env.made_by_torchup { " *" } else { "" },
            if env.kind == EnvKind::Venv { "venv" } else { "conda" }.to_owned(),
            dash(env.python.map(|python| python.to_string())),
            dash(env.torch.clone()),
            dash(env.cuda.map(|cuda| cuda.to_string())),
            dash(env.bytes.map(text::size)),
            render::styled(style, env.fit.message()),
        ]
    };
    let (env, kind, size, fit) =
        (msg!("env-column-env"), msg!("env-column-kind"), msg!("env-column-size"), msg!("env-column-fit"));
    let header =
        [&env as &dyn ToString, &kind, &"Python", &"torch", &"CUDA", &size, &fit].map(ToString::to_string);
    render::table::print(&header, &envs.iter().map(row).collect::<Vec<_>>());
    render::out(render::styled(render::DIM, msg!("env-list-legend")));
}

fn list(context: &Context, with_size: bool) -> Report {
    let observation = Observation::start(Detail::Usage);
    let found = env::all();
    let sizes: Vec<Option<u64>> = std::thread::scope(|scope| {
        let _progress = with_size.then(|| Progress::start(msg!("progress-env-sizes", count = found.len())));
        let walks: Vec<_> =
            found.iter().map(|env| scope.spawn(move || with_size.then(|| size(env)))).collect();
        walks.into_iter().map(|walk| walk.join().ok().flatten()).collect()
    });
    let machine = observation.finish();
    let target = Target::new(&machine, &Description::default(), &[], Catalog::embedded())
        .map_err(|problem| render::warn(problem.message))
        .map(|(target, _)| target)
        .ok();
    let cards = std::cell::LazyCell::new(|| CudaCheck::start().cards(&machine, &[]));
    let listed = |(env, bytes): (&Env, Option<u64>)| {
        let (torch, record) = (packages::family(env).remove("torch"), record_or_warning(context, &env.root));
        let is_ready =
            || readiness_now(context, env, None, || cards.clone()).is_ok_and(|(_, now)| now.is_ready());
        let is_proven = record.as_ref().is_some_and(|record| record.proof.is_some()) && is_ready();
        Listed {
            path: env.root.clone(),
            kind: env.kind,
            python: env.python,
            torch: torch.as_ref().map(|torch| torch.version.to_string()),
            cuda: torch.as_ref().and_then(|torch| torch.variant.as_ref()?.cuda()),
            bytes,
            fit: fit(env, torch.as_ref(), target.as_ref(), is_proven),
            made_by_torchup: record.as_ref().is_some_and(|record| record.made_by_torchup),
            project: record.map(|record| record.project),
        }
    };
    let envs: Vec<Listed> = found.iter().zip(sizes).map(listed).collect();
    if envs.is_empty() {
        render::out(msg!("env-list-empty"));
    } else {
        show(&envs);
    }
    Report::List { envs }
}

fn remove(name: Option<&Path>, force: bool) -> Result<Report> {
    let env = match name {
        Some(name) => env::for_reading(Some(name), Path::new("."))?,
        None => env::of_own_project(Path::new("."))?
            .ok_or_else(|| Problem::bad_input(msg!("env-remove-which")).hint(msg!("env-list-hint")))?,
    };
    let path = places::for_display(&env.root);
    let (path, refuse) = (path.display(), |message| Problem::bad_input(message));
    match env.kind {
        EnvKind::System => return Err(refuse(msg!("env-is-system", path = env.interpreter.display()))),
        EnvKind::CondaBase => return Err(refuse(msg!("env-is-conda-base", path = path))),
        EnvKind::Venv | EnvKind::Conda => {}
    }
    if !Record::read(&env.root)?.is_some_and(|record| record.made_by_torchup) && !force {
        return Err(refuse(msg!("env-remove-foreign", path = path)).hint(msg!("env-remove-force-hint")));
    }
    let users = table::users_of(&env.root);
    if !users.is_empty() && !force {
        let problem =
            msg!("env-remove-in-use", path = path, pids = text::list(users.iter().map(|(pid, _)| pid)));
        return Err(Problem::failed(problem).hint(msg!("env-remove-force-hint")));
    }
    let leaning = env::built_on(&env);
    if !leaning.is_empty() && !force {
        let envs = text::list(leaning.iter().map(|root| root.display()));
        let problem = Problem::failed(msg!("env-remove-is-base", path = path, envs = envs));
        return Err(problem.hint(msg!("env-remove-force-hint")));
    }
    render::confirm(msg!("confirm-env-remove", path = path))?;
    let lock = EnvLock::acquire(&env.root, || render::note(msg!("env-waiting", path = path)))?;
    let kept = removal::remove(&env, lock)?;
    render::out(msg!("env-removed", path = path));
    if !kept.is_empty() {
        render::warn(msg!("env-remove-kept", paths = text::list(kept.iter().map(|path| path.display()))));
    }
    Ok(Report::Remove { removed: env.root.clone(), kept })
}

pub fn run(args: &Args, global: &Global) -> Result<Exit> {
    let report = match &args.action {
        Action::List { no_size } => list(&global.context(), !no_size),
        Action::Remove { target, force } => remove(target.as_deref(), *force)?,
    };
    Ok(render::finish(&report, None))
}
