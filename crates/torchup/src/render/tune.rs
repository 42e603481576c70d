//! `tune`'s report as text.

use torchup_core::message::title;
use torchup_core::tune::{Outcome, Tuned, Verdict, setting_title};
use torchup_core::{msg, text};
use torchup_host::places;
use torchup_ops::tune::Report;

use super::{CAUTION, Console, DIM, GOOD, chart, styled};

fn show_workload(console: &Console, tuned: &Tuned) {
    let mut lines = vec![(setting_title(None), &tuned.defaults)];
    for tried in &tuned.settings {
        let plus = if tried.on_top_of.is_some() { "+ " } else { "" };
        lines.push((format!("{plus}{}", setting_title(Some(tried.setting))), &tried.outcome));
    }
    lines.extend(tuned.together.iter().map(|outcome| (msg!("tune-together").to_string(), outcome)));
    let fastest =
        lines.iter().filter_map(|(_, outcome)| Some(outcome.gain()?.step_seconds)).fold(f64::MAX, f64::min);
    let row = |(at, (name, outcome)): (usize, &(String, &Outcome))| {
        let gain = outcome.gain()?;
        let style = match gain.verdict {
            Verdict::Faster | Verdict::SavesMemory => GOOD,
            Verdict::NoGain => anstyle::Style::new(),
            Verdict::Slower | Verdict::Inaccurate => CAUTION,
        };
        let verdict =
            if at == 0 { String::new() } else { styled(style, title("tune-verdict", gain.verdict)) };
        Some(vec![
            name.clone(),
            format!("{} ms", text::number(gain.step_seconds * 1e3)),
            format!("{:.2}x", gain.speedup),
            chart::noise(gain.noise),
            text::size(gain.memory_bytes),
            format!("{:.0e}", gain.error),
            format!("{} {verdict}", chart::bar(fastest / gain.step_seconds, style)),
        ])
    };
    let batch = tuned.batch.map(|batch| msg!("bench-batch", batch = batch).to_string());
    let name = text::list([title("tune-workload", tuned.workload)].into_iter().chain(batch));
    let titles = [
        msg!("column-step"),
        msg!("column-gain"),
        msg!("column-noise"),
        msg!("column-memory"),
        msg!("column-error"),
    ];
    let header: Vec<String> =
        [name].into_iter().chain(titles.map(|title| title.to_string())).chain([String::new()]).collect();
    console.out("");
    console.table(&header, &lines.iter().enumerate().filter_map(row).collect::<Vec<_>>());
    for (name, outcome) in &lines {
        let name = name.trim_start_matches("+ ");
        match outcome {
            Outcome::Measured(gain) if gain.first_step_seconds > 5.0 => {
                console.out(msg!(
                    "tune-first-step",
                    setting = name,
                    seconds = format!("{:.0}", gain.first_step_seconds)
                ));
            }
            Outcome::Measured(_) => {}
            Outcome::NotRun { reason } => {
                console.out(styled(DIM, msg!("tune-not-run", setting = name, reason = reason)));
            }
            Outcome::Failed { reason } => {
                let lines = reason.lines().filter(|line| !line.trim().is_empty());
                let reason = text::join(
                    lines.take(if console.is_verbose() { usize::MAX } else { 2 }).map(text::printable),
                    "\n  ",
                );
                console.out(styled(CAUTION, msg!("tune-failed", setting = name, reason = reason)));
            }
        }
    }
}

pub fn show(console: &Console, report: &Report) {
    let name = text::printable(report.name.as_deref().unwrap_or("?").trim_start_matches("NVIDIA "));
    console.row(format_args!("GPU {}", report.gpu), name);
    console.row(
        "torch",
        format_args!("{}, {}", text::printable(&report.torch), places::for_display(&report.env).display()),
    );
    report.workloads.iter().for_each(|one| show_workload(console, one));
    console.out(format_args!("\n{}", msg!("tune-caveat")));
    match &report.snippet {
        Some(snippet) => {
            console.out(format_args!("\n# {}\n{}", msg!("tune-snippet-title"), snippet.trim_end()));
        }
        None if report.paid.is_empty() => console.out(msg!("tune-nothing-paid")),
        None => {}
    }
}
