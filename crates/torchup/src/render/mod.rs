//! Everything that is shown. Data goes to stdout; progress, warnings and errors go to stderr.
//! A closed stream is no error: the work goes on.

pub mod chart;
mod choice;
pub mod diagnosis;
mod events;
mod progress;
pub mod safe;
pub mod table;
mod verification;

use std::fmt::Display;
use std::io::{ErrorKind, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};

use anstyle::{AnsiColor, Style};
use schemars::JsonSchema;
use serde::Serialize;
use torchup_core::check::Diagnosis;
use torchup_core::message::Message;
use torchup_core::msg;
use torchup_core::problem::{Exit, Problem, Result};
use torchup_core::text::with_invisibles_shown;
use torchup_ops::{Outcome, Refusal};

use crate::args::options::Global;
pub use events::{Terminal, show_node};
pub use progress::Progress;
pub use safe::styled;

pub const SCHEMA_VERSION: u32 = 1;
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const CAUTION: Style = AnsiColor::Yellow.on_default().bold();
const HINT: Style = AnsiColor::Cyan.on_default().bold();
const LABEL_WIDTH: usize = 9;

static OPTIONS: OnceLock<Global> = OnceLock::new();
static SILENT: AtomicBool = AtomicBool::new(false);
static STDOUT_FAILURE: OnceLock<String> = OnceLock::new();
static WARNINGS: Mutex<Vec<Message>> = Mutex::new(Vec::new());

pub fn init(global: &Global) {
    match global.color {
        clap::ColorChoice::Auto => {}
        clap::ColorChoice::Always => anstream::ColorChoice::Always.write_global(),
        clap::ColorChoice::Never => anstream::ColorChoice::Never.write_global(),
    }
    OPTIONS.get_or_init(|| global.clone());
}

fn options() -> &'static Global {
    OPTIONS.get_or_init(Global::default)
}

pub fn is_verbose() -> bool {
    options().verbose > 0
}

/// Takes the outcome of a write to stdout. A reader that has gone is no error, and a full disk is.
pub fn note_written(outcome: std::io::Result<()>) {
    if let Some(error) = outcome.err().filter(|error| error.kind() != ErrorKind::BrokenPipe) {
        STDOUT_FAILURE.get_or_init(|| error.to_string());
    }
}

/// A result that was lost on the way is no success.
pub fn last_word(exit: Exit) -> Exit {
    let Some(reason) = STDOUT_FAILURE.get() else { return exit };
    show_problem(&Problem::failed(msg!("stdout-failed", reason = reason)).hint(msg!("stdout-failed-hint")));
    if exit == Exit::Done { Exit::Failed } else { exit }
}

/// A line of the result. With `--json`, stdout is kept for the one object.
pub fn out(line: impl Display) {
    if !options().json && !SILENT.load(Ordering::Relaxed) {
        progress::pause(|| note_written(writeln!(anstream::stdout(), "{}", safe::for_terminal(line))));
    }
}

/// A whole file that we made, such as an export, byte for byte. Whoever made it has left out the secrets.
pub fn document(text: &str) {
    if !options().json {
        note_written(std::io::stdout().write_all(text.as_bytes()));
    }
}

/// Keeps the lines of another command's result out of this one's.
pub fn silently<T>(work: impl FnOnce() -> T) -> T {
    SILENT.store(true, Ordering::Relaxed);
    let result = work();
    SILENT.store(false, Ordering::Relaxed);
    result
}

/// Keeps the warnings so far, which may name the user's folders, out of the JSON.
pub fn forget_warnings() {
    WARNINGS.lock().unwrap_or_else(PoisonError::into_inner).clear();
}

fn err(line: impl Display) {
    progress::pause(|| drop(writeln!(anstream::stderr(), "{}", safe::for_terminal(line))));
}

/// A line on stderr that `-q` hides.
pub fn note(line: impl Display) {
    if !options().quiet {
        err(line);
    }
}

/// A labelled line of the result: `Build    torch 2.14.1+cu126`.
pub fn row(label: impl Display, text: impl Display) {
    let text = safe::inline(&text.to_string());
    out(format_args!("{}{text}", styled(BOLD, table::pad(&format!("{label} "), LABEL_WIDTH))));
}

/// A line under a [`row`].
pub fn subrow(text: impl Display) {
    row("", text);
}

/// Shown once, and listed in the JSON.
pub fn warn(message: Message) {
    let mut warnings = WARNINGS.lock().unwrap_or_else(PoisonError::into_inner);
    if !warnings.contains(&message) {
        note(format_args!("{} {message}", styled(CAUTION, msg!("label-warning"))));
        warnings.push(message);
    }
}

pub fn show_problem(problem: &Problem) {
    let message = with_invisibles_shown(&problem.message.to_string());
    err(format_args!("{} {message}", styled(BAD, msg!("label-error"))));
    for detail in &problem.details {
        err(format_args!("  {}", with_invisibles_shown(&safe::inline(&safe::quoted(detail)))));
    }
    problem.hints.iter().for_each(|hint| err(format_args!("  {} {hint}", styled(HINT, msg!("label-hint")))));
}

/// Fails with `question` unless the user agrees. With no terminal, only `--yes` agrees.
pub fn confirm(question: Message) -> Result<(), Refusal> {
    if options().yes {
        return Ok(());
    }
    if !(std::io::stdin().is_terminal() && std::io::stderr().is_terminal()) {
        return Err(Refusal::Unanswered(question));
    }
    let mut answer = String::new();
    progress::pause(|| {
        let prompt = format!("{question}\n{} ", styled(BOLD, msg!("confirm-prompt")));
        let _ = write!(anstream::stderr(), "{}", safe::for_terminal(prompt));
        let _ = std::io::stdin().read_line(&mut answer);
    });
    let agreed = matches!(answer.trim().to_lowercase().as_str(), "y" | "yes" | "是");
    if agreed { Ok(()) } else { Err(Refusal::Declined) }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct ErrorJson<'a> {
    /// Stable, and never translated.
    code: &'a str,
    #[serde(flatten)]
    problem: &'a Problem,
}

/// What `--json` prints around every command's own keys.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Envelope<'a, T> {
    schema_version: u32,
    #[serde(flatten)]
    report: Option<&'a T>,
    warnings: Vec<Message>,
    error: Option<ErrorJson<'a>>,
}

pub fn to_json<T: Serialize>(report: Option<&T>, problem: Option<&Problem>) -> String {
    let warnings = WARNINGS.lock().unwrap_or_else(PoisonError::into_inner).clone();
    let problem = problem.map(|problem| {
        let details = problem.details.iter().map(|detail| safe::quoted(detail)).collect();
        Problem { details, ..problem.clone() }
    });
    let error = problem.as_ref().map(|problem| ErrorJson { code: &problem.message.id, problem });
    let envelope = Envelope { schema_version: SCHEMA_VERSION, report, warnings, error };
    // Through text, since a direct conversion would add digits to an `f32`. Only a path that is not Unicode can fail.
    match serde_json::to_string(&envelope).and_then(|json| serde_json::from_str(&json)) {
        Ok(value) => safe::json_text(&format!("{:#}", safe::json(value))),
        Err(error) => to_json::<()>(None, Some(&Problem::failed(msg!("io-failed", reason = error)))),
    }
}

fn conclude<T: Serialize>(report: Option<&T>, problem: Option<&Problem>) -> Exit {
    problem.into_iter().for_each(show_problem);
    if options().json {
        note_written(writeln!(std::io::stdout(), "{}", to_json(report, problem)));
    }
    problem.map_or(Exit::Done, |problem| problem.exit)
}

/// Ends a command: shows the problem if there is one, and prints the report under `--json`.
pub fn finish(report: &impl Serialize, problem: Option<&Problem>) -> Exit {
    conclude(Some(report), problem)
}

/// Ends a command whose problem the doctor may have looked into.
pub fn finish_with<T: Serialize>(outcome: &Outcome<T>) -> Exit {
    #[derive(Serialize)]
    struct Diagnosed<'a, T> {
        #[serde(flatten)]
        report: Option<&'a T>,
        #[serde(skip_serializing_if = "Option::is_none")]
        diagnosis: Option<&'a Diagnosis>,
    }
    let diagnosed = Diagnosed { report: outcome.report.as_ref(), diagnosis: outcome.diagnosis.as_ref() };
    let exit = finish(&diagnosed, outcome.problem.as_ref());
    outcome.diagnosis.iter().for_each(diagnosis::show_after_failure);
    exit
}

/// Ends a command that has nothing to report but its problem.
pub fn fail(problem: &Problem) -> Exit {
    conclude::<()>(None, Some(problem))
}
