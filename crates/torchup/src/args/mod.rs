//! The command line. Help texts are in the message catalog: see `help.rs`.

pub mod help;
pub mod options;
mod usage;

use std::ffi::OsString;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};
use torchup_core::problem::{Exit, Result};

use self::options::Global;
use crate::{commands, messages, render};

#[derive(Debug, Parser)]
#[command(name = "torchup", version, max_term_width = 110)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

#[derive(Debug, Subcommand)]
#[allow(clippy::large_enum_variant)]
enum Command {
    Setup(commands::setup::Args),
    Plan(commands::plan::Args),
    Verify(commands::verify::Args),
    Doctor(commands::doctor::Args),
    Explain(commands::explain::Args),
    Report(commands::report::Args),
    Export(commands::export::Args),
    Gpus(commands::gpus::Args),
    Pick(commands::pick::Args),
    Bench(commands::bench::Args),
    Tune(commands::tune::Args),
    Run(commands::run::Args),
    Toolkit(commands::toolkit::Args),
    Env(commands::env::Args),
    Cache(commands::cache::Args),
    Config(commands::config::Args),
    Skill(commands::skill::Args),
    Completions(commands::completions::Args),
}

impl Cli {
    pub fn run(&self) -> Result<Exit> {
        let global = &self.global;
        match &self.command {
            Command::Cache(args) => commands::cache::run(args, global),
            Command::Config(args) => commands::config::run(args),
            Command::Skill(args) => commands::skill::run(args),
            Command::Completions(args) => Ok(commands::completions::run(args)),
            Command::Setup(args) => commands::setup::run(args, global),
            Command::Plan(args) => commands::plan::run(args, global),
            Command::Bench(args) => commands::bench::run(args, global),
            Command::Tune(args) => commands::tune::run(args, global),
            Command::Verify(args) => Ok(commands::verify::run(args, global)),
            Command::Toolkit(args) => commands::toolkit::run(args, global),
            Command::Env(args) => commands::env::run(args, global),
            Command::Pick(args) => commands::pick::run(args, global),
            Command::Explain(args) => commands::explain::run(args, global),
            Command::Run(args) => commands::run::run(args, global),
            Command::Doctor(args) => commands::doctor::run(args, global),
            Command::Report(args) => commands::report::run(args, global),
            Command::Export(args) => commands::export::run(args, global),
            Command::Gpus(args) => commands::gpus::run(args, global),
        }
    }
}

/// Sets up the language and the output too. `Err` is the exit after help or a usage error.
pub fn parse(arguments: &[OsString]) -> Result<Cli, Exit> {
    // A usage error must honour these two, so they are read before the parser can fail.
    let own: Vec<&str> =
        arguments.iter().filter_map(|word| word.to_str()).take_while(|word| *word != "--").collect();
    let after_option = own.windows(2).find(|pair| pair[0] == "--lang").map(|pair| pair[1]);
    messages::init(after_option.or_else(|| own.iter().find_map(|word| word.strip_prefix("--lang="))));

    if let Ok(cli) = Cli::try_parse_from(arguments) {
        render::init(&cli.global);
        if cli.global.verbose > 1 {
            crate::command_log::start();
        }
        return Ok(cli);
    }
    // The help texts are attached only now, since a run that needs none should not pay for them.
    let Err(error) = help::describe(Cli::command()).try_get_matches_from(arguments) else {
        return Err(Exit::BadInput);
    };
    let json = own.contains(&"--json");
    if error.use_stderr() && (json || error.kind() != ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand) {
        render::init(&Global { json, ..Global::default() });
        return Err(render::fail(&usage::problem(&error)));
    }
    render::note_written(error.print());
    Err(if error.use_stderr() { Exit::BadInput } else { Exit::Done })
}
