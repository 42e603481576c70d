//! `torchup explain`: name the cause of a pasted error or a log.

use std::io::{ErrorKind, IsTerminal, Read};
use std::path::{Path, PathBuf};

use torchup_core::explain::{Cause, Explanation, Here, Likelihood, Scanner, Sightings, explain};
use torchup_core::fault::Code;
use torchup_core::msg;
use torchup_core::problem::{Exit, Problem, Result};
use torchup_host::driver::{self, Detail};
use torchup_host::env::{self, packages};

use crate::args::options::Global;
use crate::render;

const SHOWN_CAUSES: usize = 3;
const SHOWN_QUOTES: usize = 3;
/// gzip, zstd, xz and zip.
const COMPRESSED: [&[u8]; 4] = [b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"PK\x03\x04"];

#[derive(Debug, clap::Args)]
pub struct Args {
    #[arg(value_name = "FILE")]
    file: Option<PathBuf>,
    #[arg(long)]
    text_only: bool,
    #[arg(long, value_name = "PATH|NAME", conflicts_with = "text_only")]
    env: Option<PathBuf>,
}

pub type Report = Explanation;

fn scan(mut input: impl Read, name: &Path) -> Result<Sightings> {
    let (mut scanner, mut buffer, mut is_first) = (Scanner::default(), vec![0; 1 << 16], true);
    loop {
        let piece = match input.read(&mut buffer) {
            Ok(0) => break,
            Ok(count) => &buffer[..count],
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            Err(error) => return Err(unreadable(name, &error)),
        };
        if std::mem::take(&mut is_first) && COMPRESSED.iter().any(|mark| piece.starts_with(mark)) {
            return Err(Problem::bad_input(msg!("explain-compressed")).hint(msg!("explain-compressed-hint")));
        }
        scanner.feed(piece);
    }
    let sightings = scanner.finish();
    if sightings.has_text {
        Ok(sightings)
    } else {
        Err(Problem::bad_input(msg!("explain-empty")).hint(msg!("explain-input-hint")))
    }
}

fn unreadable(name: &Path, error: &std::io::Error) -> Problem {
    Problem::bad_input(msg!("explain-unreadable", path = name.display(), reason = error))
        .hint(msg!("explain-input-hint"))
}

fn read(file: Option<&Path>) -> Result<Sightings> {
    let Some(file) = file.filter(|file| *file != Path::new("-")) else {
        if std::io::stdin().is_terminal() {
            render::note(msg!(
                "explain-paste",
                keys = if cfg!(windows) { "Ctrl-Z, Enter" } else { "Ctrl-D" }
            ));
        }
        return scan(std::io::stdin().lock(), Path::new("-"));
    };
    let word = file.as_os_str().as_encoded_bytes();
    match std::fs::File::open(file) {
        Ok(opened) => scan(opened, file),
        // The error itself, given in place of a file's name.
        Err(_) if !explain(word, None).causes.is_empty() => scan(word, file),
        Err(error) => Err(unreadable(file, &error)),
    }
}

fn with_this_machine(sightings: &Sightings, name: Option<&Path>) -> Result<Explanation> {
    let project = Path::new(".");
    let env = match name {
        Some(_) => Some(env::for_reading(name, project)?),
        None => env::of_project(project)?.or_else(env::active),
    };
    let family = env.as_ref().map(packages::family).unwrap_or_default();
    let machine = driver::observe(Detail::Usage);
    let visibility = driver::visibility(&machine.gpus);
    Ok(sightings.explain(Some(Here { machine: &machine, visibility: &visibility, family: &family })))
}

fn show(cause: &Cause, quoted: &mut Vec<u64>) {
    let (style, label) = match cause.likelihood {
        Likelihood::Likely => (render::BAD, msg!("explain-likely")),
        Likelihood::Possible => (render::CAUTION, msg!("explain-possible")),
    };
    render::out(format_args!(
        "{} {}",
        render::styled(style, format_args!("{label}[{}]:", cause.code)),
        cause.title
    ));
    for quote in cause.quotes.iter().take(SHOWN_QUOTES) {
        if !quoted.contains(&quote.line) {
            quoted.push(quote.line);
            let line = render::styled(render::DIM, msg!("explain-line", number = quote.line));
            render::out(format_args!("  {line} {}", quote.text));
        }
    }
    cause.evidence.iter().for_each(|fact| render::out(format_args!("  {fact}")));
    render::out(format_args!("  {} {}\n", render::styled(render::GOOD, msg!("explain-fix")), cause.fix));
}

pub fn run(args: &Args, _: &Global) -> Result<Exit> {
    let named_code = args.file.as_deref().filter(|file| !file.exists()).and_then(Path::to_str);
    if let Some(code) = named_code.and_then(|id| id.parse::<Code>().ok()) {
        render::out(format_args!(
            "{}: {}\n  {}",
            render::styled(render::BOLD, code),
            code.title(),
            code.fix()
        ));
        return Ok(render::finish(&Report { causes: vec![Cause::general(code)], ..Report::default() }, None));
    }
    let sightings = read(args.file.as_deref())?;
    let mut report: Report = sightings.explain(None);
    // The driver is asked only when there is a choice to make.
    if !args.text_only && report.causes.len() > 1 && !report.facts.describes_machine() {
        report = with_this_machine(&sightings, args.env.as_deref())?;
    }

    let shown = if render::is_verbose() { report.causes.len() } else { SHOWN_CAUSES };
    let mut quoted = Vec::new();
    report.causes.iter().take(shown).for_each(|cause| show(cause, &mut quoted));
    if report.causes.len() > shown {
        let rest = torchup_core::text::list(report.causes[shown..].iter().map(|cause| cause.code));
        render::out(msg!("explain-others", codes = rest));
    }
    render::out(if report.causes.is_empty() { msg!("explain-none") } else { msg!("explain-next") });
    Ok(render::finish(&report, None))
}
