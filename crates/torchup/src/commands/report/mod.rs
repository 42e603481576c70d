//! `torchup report`: a redacted record of machine and env, for a bug report or a hand-over.

mod layout;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use torchup_core::check::snapshot::Snapshot;
use torchup_core::check::{self, Diagnosis};
use torchup_core::env::Env;
use torchup_core::machine::Reading;
use torchup_core::msg;
use torchup_core::problem::{Exit, Problem, Result};
use torchup_core::redact::Redactor;
use torchup_host::env::packages;
use torchup_host::survey::Examination;
use torchup_host::survey::tools::{self, TorchFacts};
use torchup_host::{clock, places, store, system};

use crate::args::options::Global;
use crate::render;
use torchup_ops::examine;

/// A file's name in the hand-over folder, and the command whose output it holds.
type Tool = (&'static str, &'static [&'static str]);

const TOOLS: [Tool; 4] = [
    ("gcc", &["gcc", "--version"]),
    ("clang", &["clang", "--version"]),
    ("cmake", &["cmake", "--version"]),
    ("lscpu", &["lscpu"]),
];
const HAND_OVER_TOOLS: [Tool; 7] = [
    ("nvidia-smi", &["nvidia-smi"]),
    ("nvidia-smi-query", &["nvidia-smi", "-q"]),
    ("nvidia-smi-topology", &["nvidia-smi", "topo", "-m"]),
    ("lspci", &["lspci", "-nnk", "-d", "10de:"]),
    ("uname", &["uname", "-a"]),
    ("free", &["free", "-h"]),
    ("uv", &["uv", "--version"]),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Markdown,
}

#[derive(Debug, clap::Args)]
pub struct Args {
    #[arg(value_name = "DIR")]
    dir: Option<PathBuf>,
    #[arg(long, value_name = "PATH|NAME")]
    env: Option<PathBuf>,
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    #[arg(long, conflicts_with = "format")]
    markdown: bool,
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[arg(long)]
    deep: bool,
    #[arg(long)]
    no_redact: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Toolkit {
    nvcc: PathBuf,
    version: Option<String>,
}

/// All that is listed besides the doctor's snapshot.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Inventory {
    torch: TorchFacts,
    /// The one that a build would take comes first.
    toolkits: Vec<Toolkit>,
    packages: BTreeMap<String, String>,
    /// Version and build.
    conda_packages: BTreeMap<String, String>,
    /// What other tools printed.
    outputs: BTreeMap<String, String>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Report {
    torchup: &'static str,
    /// RFC 3339.
    at: String,
    redacted: bool,
    #[serde(flatten)]
    diagnosis: Diagnosis,
    #[serde(flatten)]
    inventory: Inventory,
    /// What `doctor --from` reads.
    snapshot: Snapshot,
}

fn inventory(env: Option<&Env>, for_hand_over: bool) -> Inventory {
    let mut inventory = Inventory::default();
    std::thread::scope(|scope| {
        let torch = env.map(|env| scope.spawn(|| tools::ask_torch(env)));
        let wanted = TOOLS.iter().chain(HAND_OVER_TOOLS.iter().filter(|_| for_hand_over));
        let ask = |command: &[&str]| tools::output_of(&places::on_path(command[0])?, &command[1..]);
        let asked: Vec<_> = wanted.map(|(name, command)| (name, scope.spawn(move || ask(command)))).collect();
        for nvcc in tools::nvccs(env) {
            let output = tools::output_of(&nvcc, &["--version"]).unwrap_or_default();
            let version = output
                .split_once(", V")
                .and_then(|(_, rest)| rest.split_whitespace().next())
                .map(str::to_owned);
            inventory
                .outputs
                .entry("nvcc".to_owned())
                .or_default()
                .extend([&format!("{}\n{output}\n", nvcc.display())[..]]);
            inventory.toolkits.push(Toolkit { nvcc, version });
        }
        let answers =
            asked.into_iter().filter_map(|(name, asking)| Some(((*name).to_owned(), asking.join().ok()??)));
        inventory.outputs.extend(answers);
        inventory.torch = torch.and_then(|asking| asking.join().ok()).unwrap_or_default();
    });
    if let Some(env) = env {
        inventory.packages = packages::list(env)
            .into_iter()
            .map(|package| (package.name, package.version.to_string()))
            .collect();
        inventory.conda_packages = tools::conda_packages(env);
    }
    inventory
}

fn redactor() -> Redactor {
    let homes = places::home().into_iter().flat_map(|home| [home.canonicalize().ok(), Some(home)]).flatten();
    let homes: Vec<String> = homes.map(|home| home.to_string_lossy().into_owned()).collect();
    Redactor::new(&tools::user_names(), &system::hostname(), &homes)
}

fn redact<T: Serialize + DeserializeOwned>(redactor: &Redactor, content: &T) -> Result<T> {
    let redacted =
        serde_json::to_value(content).and_then(|value| serde_json::from_value(redactor.json(value)));
    redacted.map_err(|error| {
        Problem::failed(msg!("report-cannot-redact", reason = error)).hint(msg!("report-cannot-redact-hint"))
    })
}

/// Who else is on the cards, and what they run, is not this user's to share.
fn forget_others(snapshot: &mut Snapshot) {
    for gpu in &mut snapshot.machine.gpus {
        let of_slices = gpu.mig.iter_mut().flatten().map(|slice| &mut slice.processes);
        for processes in of_slices.chain([&mut gpu.processes]) {
            let Reading::Value(processes) = processes else { continue };
            for process in processes {
                (process.user, process.command) = (None, Vec::new());
            }
        }
    }
}

/// nvidia-smi lists the same processes by name.
fn without_process_names(output: &mut String) {
    let mut in_processes = false;
    let keeps = |line: &&str| {
        in_processes = line.contains("Processes") || in_processes && !line.starts_with("GPU ");
        !in_processes
    };
    *output = torchup_core::text::join(output.lines().filter(keeps), "\n");
}

fn check_out_folder(folder: &Path) -> Result<()> {
    if folder.is_file() || !places::entries(folder).is_empty() {
        return Err(Problem::bad_input(msg!("report-out-in-use", path = folder.display()))
            .hint(msg!("report-out-hint")));
    }
    Ok(())
}

fn write_hand_over(report: &Report, folder: &Path) -> Result<()> {
    check_out_folder(folder)?;
    let pins = report.inventory.packages.iter().map(|(name, version)| format!("{name}=={version}"));
    let own = [
        ("report.txt".to_owned(), layout::text(report)),
        ("report.md".to_owned(), layout::markdown(report)),
        ("report.json".to_owned(), render::to_json(Some(report), None)),
        ("packages.txt".to_owned(), torchup_core::text::join(pins, "\n")),
    ];
    let raw =
        report.inventory.outputs.iter().map(|(name, output)| (format!("raw/{name}.txt"), output.clone()));
    own.into_iter()
        .chain(raw)
        .try_for_each(|(name, content)| store::replace(&folder.join(name), content + "\n"))
}

pub fn run(args: &Args, global: &Global) -> Result<Exit> {
    args.out.as_deref().map_or(Ok(()), check_out_folder)?;
    let (examination, project) = (
        Examination::start(global.storage().unwrap_or_default()),
        args.dir.as_deref().unwrap_or(Path::new(".")),
    );
    let env = examine::env_to_examine(&global.context(), args.env.as_deref(), project)?;
    let progress = render::Progress::start(msg!("report-progress"));
    // The tools come first, so that nvidia-smi does not show the memory of our own test kernel.
    let mut inventory = inventory(env.as_ref(), args.out.is_some());
    let mut snapshot = examine::snapshot(&global.context(), examination, env.as_ref(), project, &[])?;
    drop(progress);
    if args.deep {
        render::silently(|| examine::try_torch(&global.context(), &mut snapshot, &[], None))?;
    }
    if !args.no_redact {
        forget_others(&mut snapshot);
        let of_smi = inventory.outputs.iter_mut().filter(|(name, _)| name.starts_with("nvidia-smi"));
        of_smi.for_each(|(_, output)| without_process_names(output));
        render::forget_warnings();
    }
    let redactor = if args.no_redact { Redactor::off() } else { redactor() };
    // Diagnosed after redaction, so that a replay says exactly the same.
    let (snapshot, inventory) = (redact(&redactor, &snapshot)?, redact(&redactor, &inventory)?);
    let report = Report {
        torchup: env!("CARGO_PKG_VERSION"),
        at: clock::now(),
        redacted: !args.no_redact,
        diagnosis: check::diagnose(&snapshot),
        inventory,
        snapshot,
    };
    match &args.out {
        Some(folder) => {
            write_hand_over(&report, folder)?;
            render::out(msg!("report-written", path = folder.display()));
        }
        None if args.markdown || args.format == Format::Markdown => render::out(layout::markdown(&report)),
        None => render::out(layout::text(&report)),
    }
    Ok(render::finish(&report, None))
}
