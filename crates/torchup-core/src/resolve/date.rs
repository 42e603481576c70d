//! A project's own dates: the days on which its unpinned packages most likely suited its pins.

use super::{Builds, Failure, Query, Resolver, Terms};
use crate::catalog::FAMILY;
use crate::message::Message;
use crate::msg;
use crate::project::phases::unlabelled;
use crate::project::{Project, exact_version};
use crate::python::PythonVersion;
use crate::requirement::{Markers, Requirement};
use crate::target::Target;
use crate::version::VersionSpecifier;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OwnDate {
    pub day: String,
    /// What happened on that day.
    pub source: Message,
}

/// The index gives no upload times, so no date can be applied.
#[derive(Debug, PartialEq, Eq)]
pub struct NoUploadTimes;

/// The day of the newest release that the files name as a floor or a pin.
pub fn newest_pin(
    project: &Project,
    target: &Target,
    python: PythonVersion,
    resolver: &dyn Resolver,
) -> Result<Option<OwnDate>, NoUploadTimes> {
    let (mut project, markers) = (project.clone(), Markers::new(target.platform, python));
    project.translate_conda();
    let is_dated = |need: &Requirement| {
        need.applies(&markers) && need.specifiers().iter().any(VersionSpecifier::has_lower_bound)
    };
    let mut pins: Vec<Requirement> =
        project.requirements.iter().map(|need| unlabelled(&need.value)).filter(is_dated).collect();
    // torch is exempt from the date, and its floor would only tell when this Python came out.
    pins.retain(|pin| !FAMILY.contains(&pin.name()) || exact_version(pin).is_some());
    let has_pins = !pins.is_empty();
    if !has_pins {
        // Any package tells whether the index gives times.
        pins.push(Requirement::own(FAMILY[0]));
    }
    let platform = Some((target.platform, target.glibc));
    let terms = Terms { platform, builds: Builds::Refused, ..Terms::default() };
    while !pins.is_empty() {
        let query = Query { lowest: true, ..Query::new(pins.clone(), terms.clone()).alone() };
        match resolver.resolve(&query, python).map_err(|error| error.failure) {
            Ok(packages) => {
                let dated = packages
                    .iter()
                    .filter_map(|package| Some((package.released.clone()?, package.to_string())));
                let (day, package) = dated.max().ok_or(NoUploadTimes)?;
                return Ok(
                    has_pins.then(|| OwnDate { day, source: msg!("retry-date-of-pin", package = package) })
                );
            }
            Err(Failure::NoWheel { name, .. } | Failure::Absent(name))
                if pins.iter().any(|pin| pin.name() == name) =>
            {
                pins.retain(|pin| pin.name() != name);
            }
            Err(_) => break,
        }
    }
    Ok(None)
}

/// The dates worth a try, the most promising first. `today` is as `2023-07-18`.
pub fn worth_trying(of_pin: Option<OwnDate>, of_commit: Option<OwnDate>, today: &str) -> Vec<OwnDate> {
    let this_month = today.get(.."2023-07".len()).unwrap_or(today);
    // A fresh commit, as in a shallow clone or a copy, says nothing of when the pins were chosen.
    let is_telling = |commit: &OwnDate| {
        commit.day.as_str() < this_month && of_pin.as_ref().is_none_or(|pin| pin.day < commit.day)
    };
    of_commit.filter(is_telling).into_iter().chain(of_pin).collect()
}
