//! `torchup report`: a redacted record of machine and env, for a bug report or a hand-over.

use std::path::PathBuf;

use torchup_core::msg;
use torchup_core::problem::{Exit, Result};
use torchup_ops::Context;
use torchup_ops::report::{ReportOptions, report, write_hand_over};

use crate::render::Console;
use crate::render::report::{markdown, text};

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

pub fn run(args: &Args, context: &Context, console: &Console) -> Result<Exit> {
    let options = ReportOptions {
        project: args.dir.clone().unwrap_or_else(|| ".".into()),
        env: args.env.clone(),
        out: args.out.clone(),
        deep: args.deep,
        redact: !args.no_redact,
    };
    let report = report(context, &options)?;
    if report.redacted {
        console.forget_warnings();
    }
    let is_verbose = console.is_verbose();
    match &args.out {
        Some(folder) => {
            let renderings = [
                ("report.txt", text(&report, is_verbose)),
                ("report.md", markdown(&report, is_verbose)),
                ("report.json", console.to_json(Some(&report), None)),
            ];
            write_hand_over(&report, &renderings, folder)?;
            console.out(msg!("report-written", path = folder.display()));
        }
        None if args.markdown || args.format == Format::Markdown => {
            console.out(markdown(&report, is_verbose));
        }
        None => console.out(text(&report, is_verbose)),
    }
    Ok(console.finish(&report, None))
}
