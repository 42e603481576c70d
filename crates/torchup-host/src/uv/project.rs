//! What whole projects need of uv: overrides, a date, builds against torch, and resolves that build nothing.

use std::process::Command;

use torchup_core::msg;
use torchup_core::plan::AsOf;
use torchup_core::problem::Result;
use torchup_core::python::PythonVersion;

use super::{Install, Uv};

/// uv before 0.10 has no word for "no limit".
const FAR_FUTURE: &str = "2999-01-01";

#[derive(Debug, Clone, Default)]
pub struct Terms {
    pub overrides: Vec<String>,
    pub as_of: Option<AsOf>,
    /// For isolated builds, so that one that asks for torch gets the env's.
    pub build_constraints: Vec<String>,
    /// Build in the env itself, with these variables.
    pub against_env: Option<Vec<(String, Option<std::ffi::OsString>)>>,
    pub wheels_only: bool,
    pub reinstall_all: bool,
}

impl Uv {
    pub(super) fn add_terms(&self, command: &mut Command, terms: &Terms) -> Result<()> {
        for (option, lines) in
            [("overrides", &terms.overrides), ("build-constraints", &terms.build_constraints)]
        {
            if !lines.is_empty() {
                command
                    .arg(format!("--{option}"))
                    .arg(self.scratch_file(&format!("{option}.txt"), &lines.join("\n"))?);
            }
        }
        if let Some(AsOf { date, exempt }) = &terms.as_of {
            command.arg(format!("--exclude-newer={date}T23:59:59Z"));
            command.args(exempt.iter().map(|name| format!("--exclude-newer-package={name}={FAR_FUTURE}")));
        }
        if let Some(variables) = &terms.against_env {
            command.arg("--no-build-isolation");
            // uv would keep the wheel, and hand it to the next env whatever its torch and its cards.
            command.args((self.settings.no_index || !self.settings.offline).then_some("--no-cache"));
            for (name, value) in variables {
                command.envs(value.iter().map(|value| (name, value)));
            }
        }
        command
            .args(terms.wheels_only.then_some("--no-build"))
            .args(terms.reinstall_all.then_some("--reinstall"));
        Ok(())
    }

    /// `pip compile` with these options of our own. Nothing is built, so no `setup.py` runs.
    pub fn compile(&self, options: &[&str], install: &Install, python: PythonVersion) -> Result<String> {
        let build = || {
            let mut command = self.command(&["pip", "compile", "--no-header", "--no-build"]);
            self.add_inputs(command.args(options), install)?;
            command.args(["--python-version", &format!("3.{}", python.minor)]);
            Ok(command)
        };
        self.run_on_mirrors(install, build, &msg!("uv-resolve-failed"), &mut |_| ())
    }
}
