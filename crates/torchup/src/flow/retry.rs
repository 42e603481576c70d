//! When floating packages have outrun a project's pins: try again as of the project's own date.

use torchup_core::catalog::FAMILY;
use torchup_core::message::Message;
use torchup_core::problem::Problem;
use torchup_core::project::phases::unlabelled;
use torchup_core::project::resolver::{Failure, newest_release};
use torchup_core::requirement::{Markers, Requirement};
use torchup_core::select::Choice;
use torchup_core::version::VersionSpecifier;
use torchup_core::{msg, text};
use torchup_host::process::interrupt;
use torchup_host::uv::Install;
use torchup_host::{clock, project};

use super::imports::Imports;
use super::resolve::failure;
use super::situation::Situation;
use crate::ui;

/// What differs between one try at a set-up and the next.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Attempt {
    /// Packages from after this day are left out.
    pub as_of: Option<String>,
    /// Ask the index first even for torch alone.
    pub is_thorough: bool,
}

#[derive(Default)]
pub struct Retries {
    /// Those not tried yet, last first, each with where it comes from. Looked up when first needed.
    dates: Option<Vec<(String, Message)>>,
    /// The try that installed and had the fewest imports fail.
    best: Option<(usize, Attempt)>,
    first_problem: Option<Problem>,
    is_last: bool,
}

/// The day and name of the newest release that the files name as a floor or a pin. `Err` if the index gives no times.
fn newest_pin(situation: &Situation, choice: &Choice) -> Result<Option<(String, String)>, ()> {
    let (mut project, target) = (situation.project.clone(), &situation.target);
    project.translate_conda();
    let markers = Markers::new(target.platform, choice.python);
    let is_dated = |need: &Requirement| {
        need.applies(&markers) && need.specifiers().iter().any(VersionSpecifier::has_lower_bound)
    };
    let mut pins: Vec<Requirement> =
        project.requirements.iter().map(|need| unlabelled(&need.value)).filter(is_dated).collect();
    // torch is exempt from the date, and its floor would only tell when this Python came out.
    pins.retain(|pin| !FAMILY.contains(&pin.name()) || torchup_core::project::exact_version(pin).is_some());
    let has_pins = !pins.is_empty();
    pins.extend(FAMILY[0].parse().ok().filter(|_| !has_pins));
    let Ok(uv) = situation.uv() else { return Ok(None) };
    while !pins.is_empty() {
        let install = Install {
            requirements: pins.iter().map(ToString::to_string).collect(),
            no_dependencies: true,
            platform: Some((target.platform, target.glibc)),
            ..Install::default()
        };
        let before = pins.len();
        match uv.compile(&["--format=pylock.toml", "--resolution=lowest"], &install, choice.python) {
            Ok(lock) => return newest_release(&lock).map(|newest| has_pins.then_some(newest)).ok_or(()),
            Err(problem) => {
                if let Failure::NoWheel { name, .. } | Failure::Absent(name) = failure(&problem) {
                    pins.retain(|pin| pin.name() != name);
                }
            }
        }
        if pins.len() == before {
            break;
        }
    }
    Ok(None)
}

fn own_dates(situation: &Situation, choice: &Choice) -> Vec<(String, Message)> {
    let (settings, files) = (&situation.settings, &situation.project.files);
    if situation.wishes.project.as_of.is_some() || settings.no_index || settings.offline || files.is_empty() {
        return Vec::new();
    }
    let Ok(pin) = newest_pin(situation, choice) else {
        ui::warn(msg!("retry-no-upload-times"));
        return Vec::new();
    };
    let of_pin = pin.map(|(day, package)| (day, msg!("retry-date-of-pin", package = package)));
    // A fresh commit, as in a shallow clone or a copy, says nothing of when the pins were chosen.
    let this_month = clock::now()[..7].to_owned();
    let commit = project::last_commit(&situation.folder, files).filter(|day| *day < this_month);
    let commit = commit.filter(|day| of_pin.as_ref().is_none_or(|(pinned, _)| pinned < day));
    of_pin
        .into_iter()
        .chain(commit.map(|day| (day, msg!("retry-date-of-commit", file = files[0].display()))))
        .collect()
}

impl Retries {
    fn next_date(&mut self, situation: &Situation, choice: &Choice, why: &Message) -> Option<Attempt> {
        let (date, source) = self.dates.get_or_insert_with(|| own_dates(situation, choice)).pop()?;
        ui::warn(msg!("retry-as-of", why = why, date = date, source = source));
        Some(Attempt { as_of: Some(date), ..situation.attempt.clone() })
    }

    fn back_to_best(&mut self) -> Option<Attempt> {
        let (_, attempt) = self.best.take()?;
        self.is_last = true;
        ui::warn(msg!("retry-no-better"));
        Some(attempt)
    }

    /// Readies the situation for another try, or gives the problem to report. `choice` is `None` if it came to none.
    pub fn after_failure(
        &mut self,
        situation: &mut Situation,
        choice: Option<&Choice>,
        problem: Problem,
    ) -> Result<(), Problem> {
        let (failure, settings) = (failure(&problem), &situation.settings);
        if self.is_last || interrupt::was_requested() {
            return Err(problem);
        }
        if let Failure::BuildNeedsTorch(name) = &failure
            && situation.project.found_to_need_torch.insert(name.clone())
        {
            ui::note(msg!("retry-build-later", package = name));
            return Ok(());
        }
        let was_unasked = situation.project.is_torch_alone() && !situation.attempt.is_thorough;
        if was_unasked
            && !settings.offline
            && !settings.no_index
            && matches!(failure, Failure::Conflict | Failure::NoWheel { .. })
        {
            situation.attempt.is_thorough = true;
            ui::note(msg!("retry-ask-index"));
            return Ok(());
        }
        let is_outrun =
            matches!(failure, Failure::Build | Failure::Conflict | Failure::NoWheel { .. } | Failure::Python);
        let first = self.first_problem.get_or_insert(problem.clone()).clone();
        let choice = choice.filter(|_| is_outrun && !situation.project.is_torch_alone());
        let next = choice.and_then(|choice| self.next_date(situation, choice, &problem.message));
        situation.attempt = next.or_else(|| self.back_to_best()).ok_or(first)?;
        Ok(())
    }

    /// Another try, if one may do better than the env that gave these imports.
    pub fn after_imports(
        &mut self,
        situation: &Situation,
        choice: &Choice,
        imports: &Imports,
    ) -> Option<Attempt> {
        let failed = imports.mendable();
        if failed.is_empty() || self.is_last {
            return None;
        }
        if self.best.as_ref().is_none_or(|(fewest, _)| failed.len() < *fewest) {
            self.best = Some((failed.len(), situation.attempt.clone()));
        }
        let packages = text::list(failed.iter().map(|failed| &failed.package));
        let why = msg!("retry-import-failed", packages = packages, error = failed[0].error);
        let is_best = self.best.as_ref().is_some_and(|(_, attempt)| *attempt == situation.attempt);
        self.next_date(situation, choice, &why).or_else(|| if is_best { None } else { self.back_to_best() })
    }
}
