//! `torchup toolkit check`: prove that the toolkit which a build would take compiles and runs things.

use std::time::Instant;

use schemars::JsonSchema;
use serde::Serialize;
use torchup_core::env::Env;
use torchup_core::machine::{Capability, Machine, Nvidia};
use torchup_core::message::Message;
use torchup_core::msg;
use torchup_core::problem::{Exit, Problem, Result};
use torchup_core::proof::{Check, Status, choose_cards};
use torchup_core::toolkit::Toolkit;
use torchup_host::driver::{self, Detail, Observation};
use torchup_host::lease;
use torchup_host::toolkit::{self, check::Trial};

use crate::args::options::Global;
use crate::render::{self, Progress};

/// Every CUDA from 10 to 13 compiles for it.
const WITHOUT_A_CARD: Capability = Capability(75);

#[derive(Debug, clap::Args)]
pub struct Args {
    #[arg(long, value_name = "INDEX|UUID")]
    device: Option<String>,
    #[arg(long)]
    require_gpu: bool,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Report {
    toolkit: Toolkit,
    /// True only if every step ran and passed.
    proven: bool,
    /// `compile`, `disassemble`, `run`, `sanitize`, `build-extension` and `call-extension`.
    checks: Vec<Check>,
}

struct Card {
    index: u32,
    uuid: Option<String>,
}

/// The card to run on, or why there is none; and the capability to compile for.
fn choose_card(machine: &Machine, device: Option<&String>) -> Result<(Result<Card, Message>, Capability)> {
    let gpus = &machine.gpus;
    let first = gpus.iter().find_map(|gpu| gpu.capability.get()).unwrap_or(WITHOUT_A_CARD);
    let cards = match machine.nvidia() {
        Nvidia::NoHardware => return Ok((Err(msg!("not-run-no-gpu")), first)),
        Nvidia::DriverFailed => return Err(machine.driver_problem()),
        Nvidia::Working => {
            choose_cards(gpus, &driver::visibility(gpus), device.map_or(&[], std::slice::from_ref))?
        }
    };
    let claims = lease::board().claims;
    let is_claimed = |uuid: &str| claims.iter().flat_map(|claim| &claim.devices).any(|held| held == uuid);
    let Some(chosen) = cards.usable.iter().min_by_key(|device| device.uuid(gpus).is_some_and(is_claimed))
    else {
        return Ok((Err(msg!("not-run-cards-busy")), first));
    };
    let gpu = &gpus[chosen.gpu];
    Ok((
        Ok(Card { index: gpu.index, uuid: chosen.uuid(gpus).map(str::to_owned) }),
        gpu.capability.get().unwrap_or(first),
    ))
}

#[derive(Default)]
struct Steps {
    checks: Vec<Check>,
    first_failure: Option<Problem>,
}

impl Steps {
    /// Takes a step, unless there is a reason not to. Returns the reason not to take those that build on it.
    fn take(
        &mut self,
        (name, gpu): (&str, Option<u32>),
        obstacle: Option<Message>,
        work: impl FnOnce() -> Result<Option<String>>,
    ) -> Result<Option<Message>> {
        let (title, since) = (Message::keyed(format!("toolkit-step-{name}")), Instant::now());
        let outcome = obstacle.clone().map_or_else(|| Ok((Progress::start(&title), work()).1), Err);
        let milliseconds = u64::try_from(since.elapsed().as_millis()).ok().filter(|_| obstacle.is_none());
        let (status, colour, verdict, detail) = match outcome {
            Err(why) => (Status::NotRun, render::CAUTION, msg!("toolkit-not-run"), Some(why.to_string())),
            Ok(Ok(evidence)) => (Status::Passed, render::GOOD, msg!("toolkit-passed"), evidence),
            Ok(Err(problem)) if problem.exit != Exit::Failed => return Err(problem),
            Ok(Err(problem)) => {
                let failure =
                    Problem::failed(msg!("toolkit-step-failed", step = title)).detail(&problem.message);
                self.first_failure.get_or_insert(failure.detail(problem.details.join("\n")));
                (Status::Failed, render::BAD, msg!("toolkit-failed"), Some(problem.message.to_string()))
            }
        };
        let more = detail
            .as_ref()
            .map(|detail| render::styled(render::DIM, format_args!(" ({detail})")))
            .unwrap_or_default();
        render::row(render::styled(colour, verdict), format_args!("{title}{more}"));
        self.checks.push(Check { name: name.to_owned(), gpu, status, milliseconds, detail });
        Ok(obstacle.or((status == Status::Failed).then(|| msg!("toolkit-earlier-step-failed"))))
    }
}

pub fn run(args: &Args, env: Option<&Env>, global: &Global) -> Result<Exit> {
    let observation = Observation::start(Detail::Usage);
    let home = toolkit::picked(env);
    let missing = || {
        let message = home.as_ref().map_or_else(
            || msg!("toolkit-none"),
            |home| msg!("toolkit-home-has-no-nvcc", path = home.display()),
        );
        Problem::failed(message).hint(msg!("toolkit-install-hint")).hint(msg!("toolkit-not-needed"))
    };
    let home = home.as_ref().filter(|home| toolkit::program(home, "nvcc").exists()).ok_or_else(missing)?;
    let (found, torch) = (toolkit::describe(home, env), env.and_then(toolkit::torch));
    render::row("nvcc", super::list::summary(&found));
    let faults = found.faults(torch.as_ref());
    faults.iter().cloned().for_each(render::warn);

    let (card, capability) = choose_card(&observation.finish(), args.device.as_ref())?;
    let (gpu, no_card) = (card.as_ref().ok().map(|card| card.index), card.as_ref().err().cloned());
    // With no card to use, none is visible either.
    let trial = Trial::new(
        env,
        home,
        capability,
        card.map_or(Some(String::new()), |card| card.uuid),
        &global.storage()?,
    )?;
    let lacks = |tools: &[&str]| {
        tools.iter().find(|tool: &&&str| !trial.has(tool)).map(|tool| msg!("toolkit-lacks", tool = tool))
    };
    let done = |()| None::<String>;

    let mut steps = Steps::default();
    let unbuilt = steps.take(("compile", None), None, || trial.compile().map(done))?;
    let obstacle = unbuilt.clone().or_else(|| lacks(&["cuobjdump", "nvdisasm"]));
    steps.take(("disassemble", None), obstacle, || trial.disassemble().map(done))?;
    let unrun = steps.take(("run", gpu), unbuilt.clone().or(no_card.clone()), || trial.run().map(done))?;
    let caught = |report: String| Some(msg!("toolkit-sanitizer-caught", report = report).to_string());
    steps.take(("sanitize", gpu), unrun.or_else(|| lacks(&["compute-sanitizer"])), || {
        trial.sanitize().map(caught)
    })?;
    let env = env.filter(|_| torch.is_some());
    let obstacle = unbuilt.or(env.is_none().then(|| msg!("toolkit-no-torch-row")));
    let unloaded = steps.take(("build-extension", None), obstacle, || {
        env.map(|env| trial.build_extension(env)).transpose().map(|_| None)
    })?;
    steps.take(("call-extension", gpu), unloaded.or(no_card.clone()), || {
        env.map(|env| trial.call_extension(env)).transpose().map(|_| None)
    })?;

    let hint = if faults.is_empty() || cfg!(windows) && found.compiler.is_none() {
        torchup_ops::toolkit::compiler_hint()
    } else {
        msg!("toolkit-install-hint")
    };
    let required = no_card
        .filter(|_| args.require_gpu)
        .map(|why| Problem::failed(msg!("verify-unproven-required", why = why)));
    let problem = steps.first_failure.map(|problem| problem.hint(hint)).or(required);
    let proven = steps.checks.iter().all(|check| check.status == Status::Passed);
    if !proven && problem.is_none() {
        render::out(render::styled(render::CAUTION, msg!("toolkit-not-all-ran")));
    }
    Ok(render::finish(&Report { toolkit: found, proven, checks: steps.checks }, problem.as_ref()))
}
