//! `torchup export`: an env as a file for another tool, or as a bundle for a machine with no network.

use std::path::PathBuf;

use clap::Subcommand;
use torchup_core::problem::{Exit, Result};
use torchup_core::{msg, text};
use torchup_host::places;
use torchup_ops::Context;
use torchup_ops::export::write::Report;
use torchup_ops::export::write::{self, export};

use crate::args::options::SetupArgs;
use crate::render::Console;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    format: Format,
}

#[derive(Debug, clap::Args)]
struct Common {
    #[command(flatten)]
    setup: SetupArgs,
    #[arg(long, short, value_name = "PATH")]
    output: Option<PathBuf>,
}

#[derive(Debug, Subcommand)]
enum Format {
    Lock(Common),
    Requirements(Common),
    Conda(Common),
    Pyproject(Common),
    Dockerfile {
        #[command(flatten)]
        common: Common,
        #[arg(long)]
        devel: bool,
    },
    Bundle {
        #[command(flatten)]
        common: Common,
        #[arg(long)]
        with_python: bool,
        #[arg(long, value_name = "DIR")]
        python_from: Option<PathBuf>,
    },
}

impl Format {
    fn parts(&self) -> (write::Format, &Common) {
        match self {
            Self::Lock(common) => (write::Format::Lock, common),
            Self::Requirements(common) => (write::Format::Requirements, common),
            Self::Conda(common) => (write::Format::Conda, common),
            Self::Pyproject(common) => (write::Format::Pyproject, common),
            Self::Dockerfile { common, devel } => (write::Format::Dockerfile { devel: *devel }, common),
            Self::Bundle { common, with_python, python_from } => (
                write::Format::Bundle { with_python: *with_python, python_from: python_from.clone() },
                common,
            ),
        }
    }
}

fn show(console: &Console, report: &Report) {
    let Some(path) = &report.path else {
        return console.document(report.content.as_deref().unwrap_or_default());
    };
    if let Some(bytes) = report.bundle_bytes {
        console.row(msg!("label-size"), text::size(bytes));
    }
    console.out(msg!(
        "export-written",
        path = places::for_display(path).display(),
        build = report.torch,
        python = report.python,
        platform = report.platform
    ));
    for line in &report.next {
        console.out(format_args!("  {line}"));
    }
}

pub fn run(args: &Args, context: &Context, console: &Console) -> Result<Exit> {
    let (format, Common { output, setup }) = args.format.parts();
    let report = export(context, &setup.options()?, &format, output.as_deref())?;
    show(console, &report);
    Ok(console.finish(&report, None))
}
