//! What a build of torch was chosen for, and the choice.

use torchup_core::catalog::FAMILY;
use torchup_core::conda::CONDA_FORGE;
use torchup_core::message::Message;
use torchup_core::project::Origin;
use torchup_core::select::{self, Choice, Reason, Rejection, Source};
use torchup_core::{msg, text};
use torchup_host::places;
use torchup_ops::request::SetupRequest;

use super::{BOLD, Console, DIM, styled};

const SHOWN_REASONS: usize = 4;

fn show_machine(console: &Console, request: &SetupRequest) {
    let target = &request.target;
    let mut machine = match &target.driver {
        _ if target.cards.is_empty() => msg!("no-nvidia-gpu").to_string(),
        Some(driver) => msg!("machine-row", cards = target.cards_summary(), driver = driver).to_string(),
        None => target.cards_summary(),
    };
    if target.described {
        machine = msg!("machine-row-described", machine = machine, platform = target.platform).to_string();
    }
    console.row("GPU", machine);
    if target.cards.is_empty() && !target.described {
        let (system, names) = (&request.machine.system, request.machine.system.other_gpu_names());
        match request.backend() {
            Some(_) if !names.is_empty() => console.subrow(names),
            _ => system.describe_other_gpus().iter().for_each(|line| console.subrow(line)),
        }
    }
}

fn show_project(console: &Console, request: &SetupRequest) {
    let project = &request.project;
    let written = project.requirements.iter().filter(|need| matches!(need.origin, Origin::Line { .. }));
    let family: Vec<_> =
        written.clone().map(|need| &need.value).filter(|need| FAMILY.contains(&need.name())).collect();
    let files = text::list(project.files.iter().map(|file| file.display()));
    let all = request.pylock.as_ref().map_or_else(|| written.count(), |lock| lock.packages.len());
    let (count, family) = (all.saturating_sub(family.len()), text::list(family));
    console.row(
        msg!("label-project"),
        match (project.files.is_empty(), family.is_empty()) {
            (true, _) => msg!("project-row-default"),
            (false, true) => msg!("project-row-no-torch", files = files, count = count),
            (false, false) => msg!("project-row", files = files, family = family, count = count),
        },
    );
    let Some((reason, file)) = project.chosen_because.as_ref().zip(project.files.first()) else { return };
    let (file, others) =
        (file.display(), text::some_of(project.passed_over.iter().map(|file| file.display())));
    if !others.is_empty() {
        console
            .subrow(styled(DIM, msg!("project-row-won-over", file = file, reason = reason, others = others)));
    } else if !project.is_usual_choice {
        console.subrow(styled(DIM, msg!("project-row-won", file = file, reason = reason)));
    }
}

fn show_conda(console: &Console, request: &SetupRequest) {
    let Some(conda) = &request.placement.conda else { return };
    let root = places::for_display(&request.placement.root);
    let env =
        if conda.name.is_some() { places::file_name(&root).to_owned() } else { root.display().to_string() };
    let count = request.project.conda.as_ref().map_or(0, |file| file.specs.len());
    let channels = text::list([CONDA_FORGE].into_iter().chain(conda.channels.iter().map(String::as_str)));
    console.row("conda", msg!("conda-row", env = env, count = count, channels = channels));
}

pub fn show_inputs(console: &Console, request: &SetupRequest) {
    show_machine(console, request);
    show_project(console, request);
    show_conda(console, request);
}

pub fn show(
    console: &Console,
    request: &SetupRequest,
    choice: &Choice,
    rejected: &[Rejection],
    notes: &[Message],
) {
    let (build, python) = (styled(BOLD, format!("torch {}", choice.name())), choice.python);
    let source = match choice.source {
        Source::Installed => msg!("source-installed"),
        _ if request.is_from_bundle() => msg!("source-bundle"),
        _ if request.pylock.is_some() => msg!("source-lock"),
        Source::FindLinks => msg!("source-find-links"),
        Source::Project => msg!("source-project"),
        Source::Conda => msg!("source-conda"),
        Source::Pypi => msg!("source-pypi"),
        Source::TorchIndex => msg!("source-torch-index"),
    };
    console.row(msg!("label-build"), msg!("build-row", build = build, python = python, source = source));
    let is_news = |lost: &&Rejection| {
        lost.source != Source::Installed && (console.is_verbose() || !matches!(lost.reason, Reason::Pin(_)))
    };
    let reasons = select::summarise(rejected.iter().filter(is_news), Some(choice));
    let shown = if console.is_verbose() { reasons.len() } else { SHOWN_REASONS };
    reasons.iter().take(shown).for_each(|line| console.subrow(styled(DIM, line)));
    if reasons.len() > shown {
        console.subrow(styled(DIM, msg!("rejected-more", count = reasons.len() - shown)));
    }
    for line in notes {
        console.subrow(styled(DIM, line));
    }
}
