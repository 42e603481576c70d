//! Help texts, from the message catalog.
//!
//! `torchup env list` is described by `help-env-list`. Its `--all` is described by
//! `help-env-list--all`, or else by `help--all`, which every command shares.

use clap::{Arg, Command};
use torchup_core::{msg, text};

use crate::render;

fn words(id: &str) -> String {
    torchup_core::message::lookup(id).unwrap_or_default()
}

pub fn describe(mut command: Command) -> Command {
    // This adds clap's own `--help` and `help`, so that they are described like the rest.
    command.build();
    describe_as(command, "help")
}

fn name_of(argument: &Arg) -> String {
    argument.get_long().map_or_else(|| argument.get_id().as_str().replace('_', "-"), str::to_owned)
}

/// clap would add the default and the choices itself, but only in English.
fn describe_argument(argument: Arg, command: &str) -> Arg {
    let name = name_of(&argument);
    let own = torchup_core::message::lookup(&format!("{command}--{name}"))
        .or_else(|| torchup_core::message::lookup(&format!("help--{name}")));
    let mut notes = Vec::new();
    if own.is_some() && argument.get_action().takes_values() {
        let choices =
            text::list(argument.get_possible_values().iter().map(clap::builder::PossibleValue::get_name));
        notes.extend((!choices.is_empty()).then(|| msg!("help-choices", choices = choices)));
        notes.extend(
            argument.get_default_values().first().map(|value| msg!("help-default", value = value.display())),
        );
        notes.extend(argument.get_env().map(|name| msg!("help-variable", name = name.display())));
    }
    let heading =
        match (argument.is_positional(), argument.is_global_set() || name == "help" || name == "version") {
            (true, _) => "help-heading-arguments",
            (false, true) => "help-heading-global",
            (false, false) => "help-heading-options",
        };
    let takes_values = argument.get_action().takes_values();
    let help = text::join(own.into_iter().chain(notes.iter().map(ToString::to_string)), " ");
    let argument = argument.help(help).long_help(None).help_heading(words(heading)).hide_env(true);
    if takes_values { argument.hide_possible_values(true).hide_default_value(true) } else { argument }
}

fn describe_as(command: Command, id: &str) -> Command {
    let heading = render::BOLD.underline();
    let usage = format!("{heading}{}{heading:#}", words("help-heading-usage"));
    command
        .about(words(id))
        .long_about(None)
        .help_template(format!("{{about}}\n\n{usage} {{usage}}\n\n{{all-args}}"))
        .subcommand_help_heading(words("help-heading-commands"))
        .mut_args(|argument| describe_argument(argument, id))
        .mut_subcommands(|subcommand| match subcommand.get_name() {
            "help" => subcommand.about(words("help-help")),
            name => {
                let id = format!("{id}-{name}");
                describe_as(subcommand, &id)
            }
        })
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    fn undescribed(command: &Command) -> Vec<String> {
        let is_blank =
            |text: Option<&clap::builder::StyledStr>| text.is_none_or(|text| text.to_string().is_empty());
        let arguments = command.get_arguments().filter(|argument| is_blank(argument.get_help()));
        let mut missing: Vec<String> =
            arguments.map(|argument| format!("{command} {}", argument.get_id())).collect();
        missing.extend(is_blank(command.get_about()).then(|| command.to_string()));
        missing
            .extend(command.get_subcommands().filter(|sub| sub.get_name() != "help").flat_map(undescribed));
        missing
    }

    /// Every id under which this command or one of its arguments is looked for.
    fn ids(command: &Command, id: &str) -> Vec<String> {
        let names = command.get_arguments().map(name_of);
        let own = names.flat_map(|name| [format!("{id}--{name}"), format!("help--{name}")]);
        let below = command.get_subcommands().flat_map(|sub| ids(sub, &format!("{id}-{}", sub.get_name())));
        own.chain(below).chain([id.to_owned()]).collect()
    }

    #[test]
    fn every_help_text_has_its_command_or_option() {
        let mut command = crate::args::Cli::command();
        command.build();
        let (ids, source) = (ids(&command, "help"), include_str!("help.rs"));
        let catalog = include_str!(concat!(env!("OUT_DIR"), "/en.ftl"));
        let defined =
            catalog.lines().filter(|line| line.starts_with("help")).filter_map(|line| line.split(' ').next());
        let is_used = |id: &&str| ids.iter().any(|own| own == id) || source.contains(&format!("\"{id}\""));
        assert_eq!(defined.filter(|id| !is_used(id)).collect::<Vec<_>>(), [""; 0]);
    }

    #[test]
    fn every_command_and_option_has_help() {
        crate::messages::init(Some("en"));
        let command = describe(crate::args::Cli::command());
        assert_eq!(undescribed(&command), Vec::<String>::new());
    }
}
