//! `doctor --all`: the machine once, and every env in one table.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Serialize;
use torchup_core::check::snapshot::Snapshot;
use torchup_core::check::{self, Finding, Verdict};
use torchup_core::env::{Env, EnvKind};
use torchup_core::problem::Exit;
use torchup_core::python::PythonVersion;
use torchup_core::{msg, text};
use torchup_host::{env, places, system};

use super::Report;
use crate::render;
use torchup_ops::examine;

const MOST_THREADS: usize = 8;

#[derive(Debug, Serialize, JsonSchema)]
pub struct Row {
    path: PathBuf,
    kind: EnvKind,
    python: Option<PythonVersion>,
    /// As `2.5.1+cu124`.
    torch: Option<String>,
    root_cause: Option<&'static str>,
    /// Those that the machine alone does not have.
    findings: Vec<Finding>,
}

fn row(machine: &Snapshot, known: &[Finding], env: &Env) -> Row {
    let subject = examine::subject(env);
    // An env that was never meant to hold torch is not broken for lacking it.
    let (torch, is_judged) = (subject.build(), subject.inspection.torch().is_some() || env.python.is_none());
    let mut findings = check::diagnose(&Snapshot { subject: Some(subject), ..machine.clone() }).findings;
    findings.retain(|finding| is_judged && !known.contains(finding));
    let root_cause = findings.iter().find(|finding| finding.is_error()).map(|finding| finding.code);
    Row { path: env.root.clone(), kind: env.kind, python: env.python, torch, root_cause, findings }
}

fn cells(row: &Row) -> Vec<String> {
    let result = match (row.root_cause, &row.findings[..]) {
        (Some(code), _) => render::styled(render::BAD, code),
        (None, []) if row.torch.is_none() => render::styled(render::DIM, msg!("doctor-all-no-torch")),
        (None, []) => render::styled(render::GOOD, msg!("doctor-all-no-fault")),
        (None, warnings) => {
            render::styled(render::CAUTION, text::list(warnings.iter().map(|finding| finding.code)))
        }
    };
    let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".to_owned());
    let path = text::printable(&places::for_display(&row.path).to_string_lossy());
    vec![path, or_dash(row.python.map(|python| python.to_string())), or_dash(row.torch.clone()), result]
}

pub fn run(machine: &Snapshot, project: &Path) -> Exit {
    let (mut report, mut envs) = (Report::new(machine), env::all());
    envs.extend(
        env::for_reading(None, project)
            .ok()
            .filter(|default| envs.iter().all(|env| env.root != default.root)),
    );
    let known = &report.diagnosis.findings;
    let share = envs.len().div_ceil(system::cores().min(MOST_THREADS)).max(1);
    let rows: Vec<Row> = std::thread::scope(|scope| {
        let of_some = |some: &[Env]| some.iter().map(|env| row(machine, known, env)).collect::<Vec<_>>();
        let workers: Vec<_> = envs.chunks(share).map(|some| scope.spawn(move || of_some(some))).collect();
        workers
            .into_iter()
            .flat_map(|worker| worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    });

    render::out("");
    render::diagnosis::findings(&report.diagnosis).into_iter().for_each(render::out);
    let header = [
        msg!("doctor-label-env").to_string(),
        "Python".into(),
        "torch".into(),
        msg!("doctor-all-result").to_string(),
    ];
    render::table::print(&header, &rows.iter().map(cells).collect::<Vec<_>>());
    let (broken, mut problem) =
        (rows.iter().filter(|row| row.root_cause.is_some()).count(), report.diagnosis.problem());
    if broken > 0 {
        let summary = || {
            torchup_core::problem::Problem::failed(msg!(
                "doctor-all-broken",
                broken = broken,
                count = rows.len()
            ))
        };
        problem = Some(problem.unwrap_or_else(summary).hint(msg!("doctor-all-hint")));
        report.diagnosis.root_cause =
            report.diagnosis.root_cause.or_else(|| rows.iter().find_map(|row| row.root_cause));
        report.diagnosis.verdict = Verdict::Broken;
    }
    render::finish(&Report { envs: Some(rows), ..report }, problem.as_ref())
}
