//! Examine: gather the doctor's snapshot, and diagnose a command that has just failed.

use std::path::Path;

use torchup_core::check::snapshot::{FORMAT, Snapshot, Subject, TorchTrial};
use torchup_core::check::{self, Diagnosis};
use torchup_core::env::Env;
use torchup_core::machine::Nvidia;
use torchup_core::msg;
use torchup_core::problem::{Exit, Problem, Result};
use torchup_core::proof::Status;
use torchup_core::version::Variant;
use torchup_host::env::record::Record;
use torchup_host::env::{self, transaction};
use torchup_host::inspect;
use torchup_host::process::interrupt;
use torchup_host::storage::Storage;
use torchup_host::survey::Examination;

use super::prove::{self, Ground, NotRun, Scope, Verification};
use crate::ui;

/// The env that is meant. A machine is worth examining even where it has no Python that runs.
pub fn env_to_examine(name: Option<&Path>, project: &Path) -> Result<Option<Env>> {
    if !project.is_dir() {
        return Err(Problem::bad_input(msg!("doctor-no-folder", path = project.display())));
    }
    match env::for_reading(name, project) {
        Ok(env) => {
            super::install::record_or_warning(&env.root);
            Ok(Some(env))
        }
        Err(problem) if name.is_some() => Err(problem),
        Err(problem) => {
            ui::warn(problem.message);
            Ok(None)
        }
    }
}

pub fn subject(env: &Env) -> Subject {
    Subject {
        inspection: inspect::env(env),
        change_pending: transaction::is_pending(&env.root),
        made_for: torchup_host::env::relocation::made_for(env),
        trial: None,
    }
}

/// The env is read while the driver answers.
pub fn snapshot(
    examination: Examination,
    env: Option<&Env>,
    project: &Path,
    devices: &[String],
) -> Result<Snapshot> {
    std::thread::scope(|scope| {
        let reading = env.map(|env| scope.spawn(move || subject(env)));
        let (machine, cuda, survey) = examination.finish(project, env.map(|env| &*env.root), devices)?;
        let failed = |_| Problem::failed(msg!("doctor-inspection-crashed"));
        let subject = reading.map(|reading| reading.join().map_err(failed)).transpose()?;
        if interrupt::was_requested() {
            return Err(interrupt::problem());
        }
        Ok(Snapshot {
            format: FORMAT,
            machine,
            cuda,
            survey,
            subject,
            devices: devices.to_vec(),
            require_gpu: false,
        })
    })
}

/// Really imports torch and runs `verify`, and notes the result in the snapshot. `None` where a fault
/// below the env would decide the result.
pub fn try_torch(snapshot: &mut Snapshot, devices: &[String]) -> Result<Option<Verification>> {
    let Some(subject) = snapshot.subject.as_mut().filter(|subject| subject.env().python.is_some()) else {
        return Ok(None);
    };
    let on_purpose =
        || Record::read(&subject.env().root).ok().flatten().is_some_and(|record| record.cpu_on_purpose);
    let ground = match subject.variant() {
        Some(Variant::Cpu) if on_purpose() => Ground::Cpu(NotRun::CpuBuild),
        _ if let Some(device) = snapshot.machine.system.other_device(subject.variant()) => {
            Ground::Other(device)
        }
        _ if snapshot.cuda.started() => Ground::Cards,
        _ if snapshot.machine.nvidia() == Nvidia::NoHardware => Ground::Cpu(NotRun::NoGpu),
        _ => return Ok(None),
    };
    let scope = Scope { devices: devices.to_vec(), ..Scope::default() };
    let verification = prove::verify(subject.env(), &snapshot.machine, ground, &scope)?;
    subject.trial = Some(trial(&verification));
    Ok(Some(verification))
}

fn trial(verification: &Verification) -> TorchTrial {
    match verification.checks.iter().find(|check| check.status == Status::Failed) {
        Some(failed) => TorchTrial::Failed {
            check: failed.name.clone(),
            detail: failed.detail.clone().unwrap_or_default(),
        },
        None if verification.proven => TorchTrial::Proven,
        None => TorchTrial::Unproven,
    }
}

/// A failed command's ending: its problem, and then what the doctor makes of it.
pub struct Ending {
    problem: Option<Problem>,
    diagnosis: Option<Diagnosis>,
}

#[derive(serde::Serialize)]
struct Diagnosed<'a, T> {
    #[serde(flatten)]
    report: Option<&'a T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    diagnosis: Option<&'a Diagnosis>,
}

impl Ending {
    /// Examines now, so call it before a failed change is undone. Only a problem that would send the user to
    /// the doctor is examined: a failed download is no fault of the machine's.
    pub fn new(
        mut problem: Option<Problem>,
        env: Option<&Env>,
        project: &Path,
        devices: &[String],
        storage: &Storage,
    ) -> Self {
        let is_referral =
            |hint: &torchup_core::message::Message| ["hint-doctor", "visible-hint"].contains(&&*hint.id);
        let referred = problem
            .as_mut()
            .filter(|problem| problem.exit == Exit::Failed && problem.hints.iter().any(is_referral));
        let diagnosis = referred.and_then(|problem| {
            let mut snapshot = snapshot(Examination::start(storage.clone()), env, project, devices).ok()?;
            // The change that is pending is this run's own.
            snapshot.subject.iter_mut().for_each(|subject| subject.change_pending = false);
            problem.hints.retain(|hint| !is_referral(hint));
            Some(check::diagnose(&snapshot))
        });
        Self { problem, diagnosis }
    }

    pub fn hint(self, hint: Option<torchup_core::message::Message>) -> Self {
        Self { problem: self.problem.map(|problem| hint.into_iter().fold(problem, Problem::hint)), ..self }
    }

    fn conclude<T: serde::Serialize>(&self, report: Option<&T>) -> Exit {
        let exit =
            ui::finish(&Diagnosed { report, diagnosis: self.diagnosis.as_ref() }, self.problem.as_ref());
        self.diagnosis.iter().for_each(ui::diagnosis::show_after_failure);
        exit
    }

    pub fn finish(&self, report: &impl serde::Serialize) -> Exit {
        self.conclude(Some(report))
    }

    /// For a command that stopped before it had an env or a report.
    pub fn early(problem: Problem, project: Option<&Path>, storage: &Storage) -> Exit {
        Self::new(Some(problem), None, project.unwrap_or(Path::new(".")), &[], storage).conclude::<()>(None)
    }
}
