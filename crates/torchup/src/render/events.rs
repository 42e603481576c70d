//! What the operations report, as lines on a terminal.

use std::sync::{Mutex, PoisonError};

use torchup_core::cluster::Node;
use torchup_core::message::Message;
use torchup_core::source_url::UrlVariables;
use torchup_core::{msg, text};
use torchup_host::clock;
use torchup_ops::imports::Imports;
use torchup_ops::{Event, Notifier, Refusal};

use super::{DIM, GOOD, Progress, choice, diagnosis, out, row, styled, subrow, verification};

pub struct Terminal;

struct SharedProgress(Mutex<Progress>);

impl torchup_ops::Progress for SharedProgress {
    fn update(&self, news: &str) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).update(news);
    }
}

pub fn show_node(node: &Node) {
    let [(_, gpus), (_, driver), ..] = node.facts();
    row(msg!("label-node"), msg!("slurm-node", node = node.name, gpus = gpus, driver = driver));
}

fn show_imports(imports: &Imports) {
    let count = imports.passed.len() + imports.failed.len() + imports.not_run.len();
    if count > 0 {
        row(msg!("label-import"), msg!("import-row", passed = imports.passed.len(), count = count));
    }
    if !imports.not_run.is_empty() {
        subrow(styled(DIM, msg!("import-not-run", packages = text::list(&imports.not_run))));
    }
}

impl Notifier for Terminal {
    fn tell(&self, event: Event) {
        match event {
            Event::Inputs(request) => choice::show_inputs(request),
            Event::Chosen { request, choice, rejected, notes } => {
                choice::show(request, choice, rejected, notes);
            }
            Event::NothingToDo { env, torch, proof: Some(proof) } => {
                out(msg!(
                    "setup-unchanged",
                    path = env.display(),
                    torch = torch,
                    time = clock::local(&proof.at)
                ));
            }
            Event::NothingToDo { env, torch, proof: None } => {
                out(msg!("setup-unchanged-unproven", path = env.display(), torch = torch));
            }
            Event::NothingToInstall { env } => {
                row(msg!("label-install"), msg!("install-row-nothing", path = env.display()));
            }
            Event::Installed { env, count } => {
                row(msg!("label-install"), msg!("install-row", count = count, path = env.display()));
            }
            Event::Built(package) => subrow(msg!("later-row", package = package)),
            Event::Imported(imports) => show_imports(imports),
            Event::Verified(verification) => verification::show(verification),
            Event::OtherGpus(machine) => machine.system.describe_other_gpus().iter().for_each(subrow),
            Event::Node(node) => show_node(node),
            Event::NodeProven(node) => {
                let (word, gpus) = (styled(GOOD, msg!("verify-passed-word")), &node.facts["gpus"]);
                row(
                    msg!("label-verify"),
                    msg!("slurm-node-proven", word = word, node = node.name, gpus = gpus),
                );
            }
            Event::SrunSaid(line) => {
                if super::is_verbose() || line.starts_with("srun: ") && !line.starts_with("srun: error") {
                    super::note(format_args!("  {line}"));
                }
            }
            Event::Findings(found) => {
                out("");
                diagnosis::findings(found).into_iter().for_each(out);
            }
            Event::RepairPlan(changes) => {
                changes.iter().take(1).for_each(|first| row(msg!("fix-label-plan"), first));
                changes.iter().skip(1).for_each(subrow);
            }
            Event::Mended(codes) => row(msg!("fix-label-mended"), styled(GOOD, text::list(codes))),
            Event::Diagnosis(found) => diagnosis::show(found),
        }
    }

    fn warn(&self, message: Message) {
        super::warn(message);
    }

    fn note(&self, message: Message) {
        super::note(message);
    }

    fn confirm(&self, question: Message) -> Result<(), Refusal> {
        super::confirm(question)
    }

    fn progress(&self, title: Message) -> Box<dyn torchup_ops::Progress> {
        Box::new(SharedProgress(Mutex::new(Progress::start(title))))
    }

    fn conceal(&self, variables: &UrlVariables) {
        super::safe::conceal(variables);
    }
}
