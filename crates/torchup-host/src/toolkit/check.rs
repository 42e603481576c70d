//! Trying a toolkit out: each step compiles or runs something small in a scratch folder.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use torchup_core::env::Env;
use torchup_core::machine::Capability;
use torchup_core::msg;
use torchup_core::problem::{Problem, Result};
use torchup_core::text;

use super::{command_in, program};
use crate::owned::Scratch;
use crate::places;
use crate::process::{self, End, Output, interrupt};
use crate::python::probe::Probe;
use crate::storage::Storage;

const BUILD_LIMIT: Duration = Duration::from_mins(20);
const RUN_LIMIT: Duration = Duration::from_mins(3);
const SHOWN_LINES: usize = 20;
const SOURCES: [(&str, &str); 2] = [
    ("add.cu", include_str!("../../probes/add.cu")),
    ("extension.cu", include_str!("../../probes/extension.cu")),
];

pub struct Trial<'a> {
    env: Option<&'a Env>,
    home: PathBuf,
    capability: Capability,
    /// For `CUDA_VISIBLE_DEVICES`; `None` leaves it as it is.
    visible: Option<String>,
    scratch: Scratch,
}

/// A compiler's errors if it names any, and otherwise the last lines.
fn failure(end: End, said: &str) -> Problem {
    if end == End::Interrupted {
        return interrupt::problem();
    }
    let lines: Vec<&str> = said.lines().filter(|line| !line.trim().is_empty()).collect();
    let errors: Vec<&str> =
        lines.iter().copied().filter(|line| line.contains("error")).take(SHOWN_LINES).collect();
    let shown = if errors.is_empty() { &lines[lines.len().saturating_sub(SHOWN_LINES)..] } else { &errors };
    Problem::failed(end.describe()).detail(text::join(shown, "\n"))
}

/// Passes only on a clean exit with the words that prove the work was done.
fn expect(output: &Output, proof: &[&str]) -> Result<()> {
    let said = format!("{}{}", output.stdout, output.stderr);
    let missing = proof.iter().find(|words| !said.contains(**words));
    match missing {
        _ if !output.end.is_success() => Err(failure(output.end, &said)),
        Some(words) => Err(Problem {
            message: msg!("toolkit-output-lacks", words = words),
            ..failure(output.end, &said)
        }),
        None => Ok(()),
    }
}

impl<'a> Trial<'a> {
    pub fn new(
        env: Option<&'a Env>,
        home: &Path,
        capability: Capability,
        visible: Option<String>,
        storage: &Storage,
    ) -> Result<Self> {
        let scratch = storage.scratch()?;
        SOURCES.iter().try_for_each(|(name, source)| fs_err::write(scratch.path().join(name), source))?;
        Ok(Self { env, home: home.to_owned(), capability, visible, scratch })
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = command_in(self.env, program);
        super::msvc::prepare(self.env, &mut command);
        command.current_dir(self.scratch.path()).env("CUDA_HOME", &self.home);
        command.envs(self.visible.iter().map(|devices| ("CUDA_VISIBLE_DEVICES", devices)));
        command
    }

    /// On Windows, the sanitizer lies in a folder of its own.
    fn path_of(&self, tool: &str) -> PathBuf {
        let apart = self.home.join(tool).join(places::executable_name(tool));
        if cfg!(windows) && apart.exists() { apart } else { program(&self.home, tool) }
    }

    fn tool(&self, name: &str) -> Command {
        self.command(&self.path_of(name))
    }

    pub fn has(&self, tool: &str) -> bool {
        places::is_executable(&self.path_of(tool))
    }

    fn sample(&self) -> PathBuf {
        self.scratch.path().join(places::executable_name("add"))
    }

    fn nvcc(&self, arguments: &[&str]) -> Result<()> {
        let mut nvcc = self.tool("nvcc");
        nvcc.arg(format!("-arch=sm_{}", self.capability.0)).arg("add.cu").args(arguments);
        expect(&process::run(&mut nvcc, BUILD_LIMIT)?, &[])
    }

    pub fn compile(&self) -> Result<()> {
        self.nvcc(&["-lcudart", "-o", places::file_name(&self.sample())])
    }

    pub fn disassemble(&self) -> Result<()> {
        self.nvcc(&["-cubin", "-o", "add.cubin"])?;
        expect(
            &process::run(self.tool("cuobjdump").arg("--list-elf").arg(self.sample()), RUN_LIMIT)?,
            &[".cubin"],
        )?;
        expect(&process::run(self.tool("nvdisasm").arg("add.cubin"), RUN_LIMIT)?, &["FADD"])
    }

    pub fn run(&self) -> Result<()> {
        expect(&process::run(&mut self.command(&self.sample()), RUN_LIMIT)?, &["sums are right"])
    }

    /// A sanitizer that finds nothing proves nothing, until it has caught a write that is planted.
    /// Returns its report of that write.
    pub fn sanitize(&self) -> Result<String> {
        let watch = |arguments: &[&str]| {
            process::run(self.tool("compute-sanitizer").arg(self.sample()).args(arguments), RUN_LIMIT)
        };
        expect(&watch(&[])?, &["sums are right", "ERROR SUMMARY: 0 errors"])?;
        let planted = watch(&["overrun"])?;
        let caught = planted.stdout.lines().find(|line| line.contains("Invalid __global__ write"));
        let missed =
            || Problem { message: msg!("toolkit-sanitizer-blind"), ..failure(planted.end, &planted.stdout) };
        Ok(caught.ok_or_else(missed)?.trim_start_matches(['=', ' ']).to_owned())
    }

    fn probe(&self, env: &Env, action: &str, limit: Duration) -> Result<()> {
        let mut python = self.command(&env.interpreter);
        python.env("TORCH_CUDA_ARCH_LIST", self.capability.to_string());
        let mut probe =
            Probe::start(&mut python, &[("extension", include_str!("../../probes/extension.py"))], &action)?;
        probe.next_event::<bool>(limit).map_err(|end| failure(end, &probe.errors()))?;
        // Until it has gone, the next command would take it for someone else on the card.
        probe.stop();
        Ok(())
    }

    /// Builds it as `pip install` would, and loads it, which needs no GPU.
    pub fn build_extension(&self, env: &Env) -> Result<()> {
        self.probe(env, "build", BUILD_LIMIT)
    }

    pub fn call_extension(&self, env: &Env) -> Result<()> {
        self.probe(env, "call", RUN_LIMIT)
    }
}
