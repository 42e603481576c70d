//! What `run` says before and after the job, and its exit code. All of it goes to stderr.

use std::fmt::Display;

use torchup_core::env::Env;
use torchup_core::explain;
use torchup_core::job::{CardReport, Evidence, Use};
use torchup_core::lease::amounts::show_duration;
use torchup_core::msg;
use torchup_core::problem::{Exit, Problem, Result};
use torchup_core::text::{self, MIB, printable};
use torchup_host::lease::Grant;
use torchup_host::places;
use torchup_host::process::End;
use torchup_host::slurm::step;

use super::supervise::{self, Card, Course};
use super::{Args, Ending, Report};
use crate::render;

const SIGINT: i32 = 2;
const SIGKILL: i32 = 9;

/// Marked, since it stands among the job's own lines, and under Slurm among other nodes' too.
fn say(args: &Args, line: impl Display) {
    let speaker =
        if args.slurm_task { format!("torchup {}:", step::node_name()) } else { "torchup:".to_owned() };
    render::note(format_args!("{} {line}", render::styled(render::BOLD, speaker)));
}

pub fn announce(args: &Args, grant: &Grant, env: Option<&Env>) {
    let gpus = &grant.machine.gpus;
    let mut names: Vec<&str> = grant.devices.iter().map(|device| gpus[device.gpu].display_name()).collect();
    names.dedup();
    let labels = text::list(grant.devices.iter().map(|device| device.label(gpus)));
    let devices = format!("{labels} ({})", printable(&text::list(names)));
    say(
        args,
        match env {
            Some(env) => {
                msg!("run-on-cards-in-env", devices = devices, env = places::for_display(&env.root).display())
            }
            None => msg!("run-on-cards", devices = devices),
        },
    );
    let granted = grant.visibility.devices(gpus).len();
    if places::variable("SLURM_JOB_ID").is_some()
        && args.cards.gpus.is_none()
        && grant.devices.len() < granted
    {
        say(args, msg!("run-more-granted", count = granted));
    }
}

pub fn exit_of(end: End) -> Exit {
    let code = match end {
        End::Exited(code) => code,
        End::Signalled(signal) => 128 + signal,
        End::TimedOut | End::Interrupted | End::Unreadable => 1,
    };
    Exit::Code(code.try_into().unwrap_or(1))
}

fn figures(card: &CardReport) -> String {
    let memory = card.peak_memory_mib.map(|mib| msg!("run-peak-memory", memory = text::size(mib * MIB)));
    let load =
        card.peak_load.zip(card.mean_load).map(|(peak, mean)| msg!("run-load", peak = peak, mean = mean));
    text::join(memory.into_iter().chain(load).map(|figure| format!("; {figure}")), "")
}

fn show_card(args: &Args, card: &Card, report: &CardReport) {
    let (device, figures) = (&card.label, figures(report));
    let verdict = match (report.verdict, report.evidence) {
        (Use::NotUsed, _) => return render::warn(msg!("run-never-used", device = device)),
        (Use::CannotTell, _) if report.samples == 0 => msg!("run-unsampled", device = device),
        (Use::CannotTell, _) => msg!("run-cannot-tell", device = device),
        (Use::Used, Some(Evidence::Context)) => msg!("run-used-by-context", device = device),
        (Use::Used, _) => msg!("run-used", device = device),
    };
    say(args, format_args!("{verdict}{figures}"));
    match card.memory_returned {
        Some(true) => say(args, msg!("run-memory-back", device = device)),
        Some(false) => {
            let memory = text::size(card.tracker.lingering().unwrap_or(0));
            render::warn(msg!("run-memory-lingers", device = device, memory = memory));
        }
        None => {}
    }
}

fn show_failure(args: &Args, course: &Course, end: End, report: &mut Report) {
    say(args, msg!("run-failed", how = end.describe(), time = show_duration(course.elapsed)));
    if !course.last_words.is_empty() {
        report.causes = explain::explain(course.last_words.as_bytes(), None).causes;
    }
    if let Some(cause) = report.causes.first() {
        say(args, msg!("run-likely-cause", code = cause.code, title = cause.title));
        cause.evidence.iter().chain([&cause.fix]).for_each(|line| render::note(format_args!("  {line}")));
    } else if [End::Signalled(SIGKILL), End::Exited(128 + SIGKILL)].contains(&end) {
        say(args, msg!("run-killed"));
    }
}

fn verdict(args: &Args, course: &Course, gpu_use: Option<Use>) -> Result<Exit> {
    let (own, time) = (course.end.map_or(Exit::Failed, exit_of), show_duration(course.elapsed));
    if !course.survivors.is_empty() {
        let exit =
            if course.ending == Ending::TimedOut { Exit::Code(124) } else { Exit::Code(own.code().max(1)) };
        return Err(Problem::new(
            exit,
            msg!("run-survivors", processes = supervise::describe(&course.survivors)),
        ));
    }
    // A container's doubt must not fail a job that filled its card, but a silent driver shows nothing at all.
    let was_sampled = course.cards.iter().any(|card| card.tracker.samples() > 0);
    match (course.ending, gpu_use) {
        (Ending::Lost, _) => Err(Problem::failed(msg!("run-lost"))),
        (Ending::TimedOut, _) => Err(Problem::new(
            Exit::Code(124),
            msg!("run-timed-out", time = show_duration(args.timeout.unwrap_or_default())),
        )),
        (Ending::Interrupted, _) if course.was_outlived => Ok(Exit::Code(130)),
        (Ending::Interrupted | Ending::Exited, _) if own.code() != 0 => Ok(own),
        (Ending::Interrupted, _) if args.smoke.is_some() => Ok(Exit::Code(130)),
        // The exit code was its launcher's, and says nothing of the server.
        (Ending::Exited, _) if args.smoke.is_some() && course.was_outlived => {
            Err(Problem::failed(msg!("run-smoke-ended-early", time = time)))
        }
        (Ending::Stopped, Some(Use::Used)) if !course.was_still_on_card => {
            Err(Problem::failed(msg!("run-smoke-left-card")))
        }
        (Ending::Stopped, Some(Use::Used)) => {
            say(args, render::styled(render::GOOD, msg!("run-smoke-passed", time = time)));
            Ok(Exit::Done)
        }
        (_, Some(Use::NotUsed)) if args.needs_gpu() => {
            Err(Problem::failed(msg!("run-gpu-unused")).hint(msg!("run-gpu-unused-hint")))
        }
        (_, Some(Use::CannotTell)) if args.smoke.is_some() || args.require_gpu && !was_sampled => {
            Err(Problem::failed(msg!("run-gpu-unconfirmed")))
        }
        _ => Ok(own),
    }
}

pub fn conclude(args: &Args, course: &Course, report: &mut Report) -> Result<Exit> {
    (report.ending, report.ended_processes) = (course.ending, course.ended_processes);
    report.seconds = (course.elapsed.as_secs_f64() * 1000.0).round() / 1000.0;
    report.survivors = course.survivors.iter().map(|member| member.pid).collect();
    report.ended_by_ctrl_c = course.saw_ctrl_c && course.end == Some(End::Signalled(SIGINT));
    match course.end {
        Some(End::Exited(code)) => report.job_exit_code = Some(code),
        Some(End::Signalled(signal)) => report.job_signal = Some(signal),
        _ => {}
    }
    if let Some(end) = course.end.filter(|end| course.ending == Ending::Exited && !end.is_success()) {
        show_failure(args, course, end, report);
    }
    if course.ended_processes > 0 && course.survivors.is_empty() {
        let count = course.ended_processes;
        say(
            args,
            if course.needed_force {
                msg!("run-forced", count = count)
            } else {
                msg!("run-ended", count = count)
            },
        );
    }
    for card in &course.cards {
        let figures = CardReport { memory_returned: card.memory_returned, ..card.tracker.report() };
        show_card(args, card, &figures);
        report.gpus.push(figures);
    }
    let starved =
        text::list(course.cards.iter().filter(|card| card.tracker.is_starved()).map(|card| &card.label));
    if !starved.is_empty() && args.smoke.is_none() {
        render::warn(msg!("run-starved", devices = starved));
    }
    report.gpu_use = report.gpus.iter().map(|card| card.verdict).max();
    verdict(args, course, report.gpu_use)
}
