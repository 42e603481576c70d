//! `report`: a redacted record of machine and env, for a bug report or a hand-over.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use torchup_core::check::snapshot::Snapshot;
use torchup_core::check::{self, Diagnosis};
use torchup_core::env::Env;
use torchup_core::msg;
use torchup_core::problem::{Problem, Result};
use torchup_core::redact::{Redactor, forget_process_owners, without_process_names};
use torchup_host::env::packages;
use torchup_host::survey::Examination;
use torchup_host::survey::tools::{self, TorchFacts};
use torchup_host::{clock, places, store, system};

use crate::{Context, examine};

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

#[derive(Debug, Clone)]
pub struct ReportOptions {
    pub project: PathBuf,
    pub env: Option<PathBuf>,
    /// The folder for a hand-over, for which more tools are asked.
    pub out: Option<PathBuf>,
    pub deep: bool,
    pub redact: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Toolkit {
    pub nvcc: PathBuf,
    pub version: Option<String>,
}

/// All that is listed besides the doctor's snapshot.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Inventory {
    pub torch: TorchFacts,
    /// The one that a build would take comes first.
    pub toolkits: Vec<Toolkit>,
    pub packages: BTreeMap<String, String>,
    /// Version and build.
    pub conda_packages: BTreeMap<String, String>,
    /// What other tools printed.
    pub outputs: BTreeMap<String, String>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Report {
    pub torchup: &'static str,
    /// RFC 3339.
    pub at: String,
    pub redacted: bool,
    #[serde(flatten)]
    pub diagnosis: Diagnosis,
    #[serde(flatten)]
    pub inventory: Inventory,
    /// What `doctor --from` reads.
    pub snapshot: Snapshot,
}

fn inventory(env: Option<&Env>, for_hand_over: bool) -> Inventory {
    let mut inventory = Inventory::default();
    std::thread::scope(|scope| {
        let torch = env.map(|env| scope.spawn(|| tools::ask_torch(env)));
        let wanted = TOOLS.iter().chain(if for_hand_over { &HAND_OVER_TOOLS[..] } else { &[] });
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

fn check_out_folder(folder: &Path) -> Result<()> {
    if folder.is_file() || !places::entries(folder).is_empty() {
        return Err(Problem::bad_input(msg!("report-out-in-use", path = folder.display()))
            .hint(msg!("report-out-hint")));
    }
    Ok(())
}

/// `renderings` are the report itself in each form, with its file's name.
pub fn write_hand_over(report: &Report, renderings: &[(&str, String)], folder: &Path) -> Result<()> {
    check_out_folder(folder)?;
    let write = |name: &str, content: &str| store::replace(&folder.join(name), format!("{content}\n"));
    for (name, content) in renderings {
        write(name, content)?;
    }
    let pins = report.inventory.packages.iter().map(|(name, version)| format!("{name}=={version}"));
    write("packages.txt", &torchup_core::text::join(pins, "\n"))?;
    report.inventory.outputs.iter().try_for_each(|(name, output)| write(&format!("raw/{name}.txt"), output))
}

pub fn report(context: &Context, options: &ReportOptions) -> Result<Report> {
    if let Some(folder) = &options.out {
        check_out_folder(folder)?;
    }
    let examination = Examination::start(context.storage().unwrap_or_default());
    let env = examine::env_to_examine(context, options.env.as_deref(), &options.project)?;
    let progress = context.progress(msg!("report-progress"));
    // The tools come first, so that nvidia-smi does not show the memory of our own test kernel.
    let mut inventory = inventory(env.as_ref(), options.out.is_some());
    let mut snapshot = examine::snapshot(context, examination, env.as_ref(), &options.project, &[])?;
    drop(progress);
    if options.deep {
        examine::try_torch(&context.without_events(), &mut snapshot, &[], None)?;
    }
    if options.redact {
        forget_process_owners(&mut snapshot.machine.gpus);
        for (name, output) in &mut inventory.outputs {
            if name.starts_with("nvidia-smi") {
                *output = without_process_names(output);
            }
        }
    }
    let redactor = if options.redact { redactor() } else { Redactor::off() };
    // Diagnosed after redaction, so that a replay says exactly the same.
    let (snapshot, inventory) = (redact(&redactor, &snapshot)?, redact(&redactor, &inventory)?);
    Ok(Report {
        torchup: env!("CARGO_PKG_VERSION"),
        at: clock::now(),
        redacted: options.redact,
        diagnosis: check::diagnose(&snapshot),
        inventory,
        snapshot,
    })
}
