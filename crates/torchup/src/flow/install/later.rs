//! The second phase: packages that are built against the torch that has just been installed.

use std::collections::BTreeSet;
use std::process::Command;

use schemars::JsonSchema;
use serde::Serialize;
use torchup_core::catalog::{Catalog, FAMILY};
use torchup_core::env::Env;
use torchup_core::machine::Os;
use torchup_core::message::Message;
use torchup_core::problem::{Problem, Result};
use torchup_core::project::phases::{Later, exclusion};
use torchup_core::text::GIB;
use torchup_core::{msg, text};
use torchup_host::env::record::{ANY_PACKAGE, Record};
use torchup_host::env::transaction::Transaction;
use torchup_host::env::{activation, packages};
use torchup_host::inspect::compilers;
use torchup_host::process::interrupt;
use torchup_host::toolkit::{home, msvc};
use torchup_host::uv::{Changes, Install, Terms};
use torchup_host::{places, project, system};

use super::{Change, Installer};
use crate::flow::toolkit;
use crate::ui::{self, Progress};

/// What a `setup.py` that compiles kernels takes for granted.
const BUILD_TOOLS: [&str; 5] = ["setuptools", "wheel", "ninja", "packaging", "psutil"];
/// One nvcc on one of flash-attn's files can take about this much.
const MEMORY_PER_JOB: u64 = 8 * GIB;
const JOBS_IF_MEMORY_UNKNOWN: usize = 2;
const SHOWN_LINES: usize = 25;

/// A package that the env still lacks.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Missing {
    pub package: String,
    pub reason: Problem,
}

/// The error of a set-up whose env is good, and lacks these.
pub fn problem(missing: &[Missing]) -> Option<Problem> {
    let packages = text::list(missing.iter().map(|missing| &missing.package));
    let mut problem = Problem::failed(msg!("later-missing", packages = packages));
    for Missing { package, reason } in missing {
        problem.details.push(format!("{package}: {reason}"));
        let last_lines = &reason.details[reason.details.len().saturating_sub(SHOWN_LINES)..];
        problem.details.extend(last_lines.iter().map(|line| format!("  {line}")));
        let new: Vec<Message> =
            reason.hints.iter().filter(|hint| !problem.hints.contains(hint)).cloned().collect();
        problem.hints.extend(new);
    }
    (!missing.is_empty()).then(|| problem.hint(msg!("later-again-hint")))
}

impl<'a> Installer<'a> {
    /// Whatever would make the compile fail an hour in.
    fn check_compilers(&self, env: &Env) -> Result<()> {
        let Some(cuda) = self.choice.variant.cuda() else { return Ok(()) };
        if cfg!(windows) && msvc::find(Some(env)).is_none() {
            return Err(Problem::failed(msg!("toolkit-no-msvc")).hint(toolkit::compiler_hint()));
        }
        let in_env = |name: &str| env.root.join("bin").join(places::executable_name(name)).exists();
        // The env's own toolkit was checked when it was put there, but torch may have moved since.
        if home::installed(env)?.is_some_and(|own| own.for_cuda.major == cuda.major) || in_env("nvcc") {
            return Ok(());
        }
        let (found, toolkit) = (compilers::observe(env), msg!("later-toolkit-hint"));
        let nvcc = found.nvcc.ok_or_else(|| Problem::failed(msg!("later-no-nvcc")).hint(toolkit.clone()))?;
        if let Some(version) = nvcc.version.filter(|version| version.major != cuda.major) {
            let message = msg!(
                "later-other-nvcc",
                path = nvcc.path.display(),
                version = version,
                build = self.choice.name()
            );
            return Err(Problem::failed(message).hint(toolkit));
        }
        let has_compiler =
            places::variable("CXX").is_some() || places::on_path("c++").is_some() || in_env("c++");
        if self.situation.target.platform.os() == Os::Linux && !has_compiler {
            return Err(Problem::failed(msg!("later-no-compiler")).hint(msg!("later-compiler-hint")));
        }
        let limit = nvcc.newest_gcc.or_else(|| Some(Catalog::embedded().driver_row(nvcc.version?)?.max_gcc));
        match found.gcc.zip(limit) {
            Some(((_, major), limit)) if major > limit => {
                Err(Problem::failed(msg!("later-gcc-too-new", major = major, limit = limit))
                    .hint(msg!("later-compiler-hint")))
            }
            _ => Ok(()),
        }
    }

    /// `lack` stands if the env cannot have a toolkit of its own, or the user wants none.
    fn offer_toolkit(&self, env: &Env, later: &Later, lack: Problem) -> Result<()> {
        let (situation, settings) = (self.situation, &self.situation.settings);
        let order = toolkit::Order::new(env, situation.target.platform, None, false).ok();
        let question = msg!("confirm-toolkit", package = later.shown, lack = lack);
        let order =
            order.filter(|_| !settings.offline && !settings.no_index && ui::confirm(question).is_ok());
        order
            .ok_or(lack)?
            .install(&situation.storage, &situation.network, || situation.uv())
            .map(drop)
            .or_else(|problem| home::clear(env).and(Err(problem)))
    }

    /// For each card, the newest architecture of this torch that it runs: torch's builder knows no newer one.
    fn architectures(&self) -> String {
        let (build, cards) = (&self.choice.build, &self.situation.target.cards);
        let codes = cards.iter().filter_map(|card| {
            let cuda = build.variant.cuda()?;
            build
                .sass
                .iter()
                .copied()
                .filter(|&code| card.capability.runs(code, cuda))
                .max()
                .or(Some(card.capability.0))
        });
        text::join(
            codes.collect::<BTreeSet<u32>>().iter().map(|code| format!("{}.{}", code / 10, code % 10)),
            ";",
        )
    }

    fn build_variables(&self, env: &Env) -> Result<Vec<(String, Option<std::ffi::OsString>)>> {
        let mut activated = Command::new(&env.interpreter);
        activation::apply(env, &mut activated)?;
        msvc::prepare(Some(env), &mut activated);
        let by_memory = project::free_memory().and_then(|free| usize::try_from(free / MEMORY_PER_JOB).ok());
        let jobs = by_memory.unwrap_or(JOBS_IF_MEMORY_UNKNOWN).clamp(1, system::cores());
        let (mut ours, architectures) = (vec![("MAX_JOBS", jobs.to_string())], self.architectures());
        if !architectures.is_empty() {
            // With no card in sight, as on a login node, many packages would quietly leave their kernels out.
            ours.extend([("TORCH_CUDA_ARCH_LIST", architectures), ("FORCE_CUDA", "1".to_owned())]);
        }
        activated.envs(ours.into_iter().filter(|(name, _)| places::variable(name).is_none()));
        let variables = activated
            .get_envs()
            .map(|(name, value)| (name.to_string_lossy().into_owned(), value.map(ToOwned::to_owned)));
        Ok(variables.filter(|(name, _)| !name.starts_with("UV_")).collect())
    }

    /// The first phase again, which now changes nothing, with one more line.
    fn install_for(&self, env: &Env, later: &Later) -> Install {
        let is_family = |line: &String| {
            FAMILY.iter().any(|name| {
                line.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with("=="))
            })
        };
        let others =
            |lines: &[String]| lines.iter().filter(|line| !is_family(line)).cloned().collect::<Vec<_>>();
        let held =
            packages::family(env).into_iter().map(|(name, build)| format!("{name}==={}", build.version));
        let mut terms = self.terms();
        terms.overrides.retain(|line| later.name.as_deref().map(exclusion).as_ref() != Some(line));
        let first_phase = if later.dependencies_known { Vec::new() } else { others(&self.plan.requirements) };
        Install {
            requirements: [first_phase, vec![later.line.clone()]].concat(),
            constraints: [held.collect(), others(&self.plan.lasting), self.plan.constraints.clone()].concat(),
            links: self.plan.links.clone(),
            no_dependencies: later.dependencies_known,
            terms,
            ..Install::default()
        }
    }

    pub(super) fn terms(&self) -> Terms {
        let torch = self
            .choice
            .family
            .iter()
            .filter(|pin| pin.version.is_some())
            .map(torchup_core::select::Pin::requirement);
        Terms {
            overrides: self.plan.overrides.clone(),
            as_of: self.plan.as_of.clone(),
            build_constraints: torch.collect(),
            ..Terms::default()
        }
    }

    /// What was built against another torch no longer loads, or computes wrongly.
    pub fn is_stale(&self, package: &str) -> bool {
        let last = Record::read(self.lock.root()).ok().flatten().unwrap_or_default();
        self.existing.is_some() && self.plan.reinstall.iter().any(|name| name == FAMILY[0])
            || last.to_rebuild.iter().any(|name| name == package || name == ANY_PACKAGE)
    }

    fn build(&self, env: &Env, later: &Later) -> Result<Changes> {
        if later.is_absent {
            return Err(Problem::failed(msg!("later-absent")).hint(msg!("later-submodule-hint")));
        }
        let (uv, mut install) = (self.situation.uv()?, self.install_for(env, later));
        let mut progress = Progress::start(msg!("progress-build", package = later.shown));
        let mut run =
            |install: &Install| uv.install(&env.interpreter, install, &mut |line| progress.update(line));
        let is_stale = self.is_stale(&later.shown);
        if is_stale {
            install.reinstall.extend(later.name.clone());
            install.terms.reinstall_all = later.dependencies_known;
        }
        // It may be there already, or on a page of wheels that the project names.
        if later.name.is_some() || !later.needs_torch {
            let terms = Terms { wheels_only: later.needs_torch, ..install.terms.clone() };
            match run(&Install { terms, ..install.clone() }) {
                Err(problem)
                    if later.needs_torch
                        || problem.details.iter().any(|line| line.contains("No module named 'torch'")) => {}
                outcome => return outcome,
            }
        }
        if later.needs_nvcc {
            self.check_compilers(env).or_else(|lack| self.offer_toolkit(env, later, lack))?;
        }
        let present: BTreeSet<String> = packages::list(env).into_iter().map(|package| package.name).collect();
        for tool in BUILD_TOOLS.into_iter().filter(|tool| !present.contains(*tool)) {
            // A build that needs a tool which cannot be had says so itself.
            let _ = run(&Install {
                requirements: vec![tool.to_owned()],
                reinstall: Vec::new(),
                no_dependencies: false,
                terms: self.terms(),
                ..install.clone()
            });
        }
        install.terms.against_env = Some(self.build_variables(env)?);
        let failed = |problem| Problem { message: msg!("later-build-failed"), ..problem };
        let changes = run(&install).map_err(failed)?;
        let was_built =
            later.name.is_some() || changes.added.iter().any(|(_, version)| version.contains("://"));
        if was_built || !is_stale {
            return Ok(changes);
        }
        // A tree has no name to reinstall by, so it is installed once more, alone.
        (install.requirements, install.no_dependencies) = (vec![later.line.clone()], true);
        install.terms.reinstall_all = true;
        run(&install).map_err(failed)
    }

    /// Returns the names of what was installed, and what could not be. A failure leaves the rest as it is.
    pub fn install_later(&self, change: &mut Change<'a>) -> Result<(BTreeSet<String>, Vec<Missing>)> {
        let (mut names, mut missing, env) = (BTreeSet::new(), Vec::new(), change.env.clone());
        if self.plan.later.is_empty() {
            return Ok((names, missing));
        }
        if change.transaction.is_none() {
            self.ask(
                &env,
                &Changes {
                    added: self.plan.later.iter().map(|later| (later.shown.clone(), String::new())).collect(),
                    removed: Vec::new(),
                },
            )?;
            change.transaction = Some(Transaction::begin(self.lock)?);
        }
        let before = packages::stamp(&env);
        for later in &self.plan.later {
            let built = match &mut change.transaction {
                Some(transaction) => {
                    transaction
                        .install_wheels(self.situation.uv()?, later.name.clone(), || self.build(&env, later))
                }
                None => self.build(&env, later),
            };
            match built {
                Ok(changes) => {
                    let from_source =
                        changes.added.into_iter().filter(|(_, version)| version.contains("://"));
                    names.extend(from_source.map(|(name, _)| name).chain(later.name.clone()));
                    ui::subrow(msg!("later-row", package = later.shown));
                }
                Err(problem) if interrupt::was_requested() => return change.guard(|_| Err(problem)),
                Err(problem) if later.optional => {
                    let reason = problem
                        .details
                        .iter()
                        .rfind(|line| line.contains("Error"))
                        .or(problem.details.first());
                    ui::warn(msg!("later-own-code", reason = reason.map_or("", |line| line.trim())));
                }
                Err(reason) => missing.push(Missing { package: later.shown.clone(), reason }),
            }
        }
        change.packages_changed |= packages::stamp(&env) != before;
        Ok((names, missing))
    }
}
