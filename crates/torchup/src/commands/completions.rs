//! `torchup completions`: a script that completes commands and options in one shell.

use clap::CommandFactory;
use clap_complete::Shell;
use schemars::JsonSchema;
use serde::Serialize;
use torchup_core::problem::Exit;
use torchup_core::shell::powershell_in_ascii;

use crate::args::{self, help};
use crate::render::Console;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[arg(value_name = "SHELL", ignore_case = true)]
    shell: Shell,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Report {
    script: String,
}

pub fn run(args: &Args, console: &Console) -> Exit {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut help::describe(args::Cli::command()), "torchup", &mut script);
    let script = String::from_utf8_lossy(&script).into_owned();
    let report = Report {
        script: if args.shell == Shell::PowerShell { powershell_in_ascii(&script) } else { script },
    };
    console.document(&format!("{}\n", report.script.trim_end()));
    console.finish(&report, None)
}
