//! Importing an env's packages in a child.

use std::process::Command;
use std::time::Duration;

use torchup_core::env::{Distribution, Env};
use torchup_core::problem::Result;
use torchup_core::project::modules::main_module;
use torchup_core::text;

use super::probe::Probe;
use crate::env::activation;
use crate::process::{End, interrupt};
use crate::storage::Storage;

/// A first import from a network disk compiles thousands of files.
const LIMIT: Duration = Duration::from_mins(10);

/// `None` for a package with no code.
pub fn module_of(package: &Distribution) -> Option<String> {
    let read = |name: &str| text::decode(&std::fs::read(package.dist_info.join(name)).unwrap_or_default());
    let record = read("RECORD").replace('\\', "/");
    let files: Vec<&str> = record.lines().filter_map(|line| line.split(',').next()).collect();
    // An editable install and conda's eggs list no files.
    main_module(&package.name, &files).or_else(|| {
        let listed: Vec<String> =
            read("top_level.txt").lines().map(|name| format!("{name}/__init__.py")).collect();
        main_module(&package.name, &listed.iter().map(String::as_str).collect::<Vec<_>>())
    })
}

/// For each module, the error that importing it gave, if any.
pub fn try_each(
    env: &Env,
    modules: &[String],
    storage: &Storage,
    on_next: &mut dyn FnMut(&str),
) -> Result<Vec<Option<String>>> {
    // Some packages write files into the working folder as they are imported.
    let folder = storage.scratch()?;
    let mut outcomes = Vec::new();
    while outcomes.len() < modules.len() {
        let (mut python, rest) = (Command::new(&env.interpreter), &modules[outcomes.len()..]);
        activation::apply(env, python.current_dir(folder.path()))?;
        let mut probe =
            Probe::start(&mut python, &[("imports", include_str!("../../probes/imports.py"))], &rest)?;
        for module in rest {
            on_next(module);
            outcomes.push(match probe.next_event::<Option<String>>(LIMIT) {
                Ok(error) => error,
                Err(End::Interrupted) => return Err(interrupt::problem()),
                Err(end) => {
                    Some(format!("{} {}", end.describe(), probe.errors().lines().last().unwrap_or_default()))
                }
            });
            if outcomes.last().is_some_and(Option::is_some) {
                break;
            }
        }
    }
    Ok(outcomes)
}
