//! Fitting the project's conda file to the options, the user's channels and the kind of env.

use torchup_core::problem::{Problem, Result};
use torchup_core::project::Project;
use torchup_host::conda::condarc;

use super::Purpose;
use crate::Context;
use crate::options::CondaOptions;
use crate::placement::Placement;

pub(super) fn adjust(context: &Context, options: &CondaOptions, project: &mut Project) -> Result<()> {
    if let Some(file) = &mut project.conda {
        context.notifier.conceal(&condarc::variables());
        file.add_users_channels(&condarc::channels());
    }
    project.depart_from_conda_file(&options.departures)
}

/// A file that this kind of env cannot obey stops a set-up. A command that only reads gets the reason.
pub(super) fn settle(
    placement: &Placement,
    project: &mut Project,
    purpose: Purpose,
) -> Result<Option<Problem>> {
    let settled = match (&placement.conda, &mut project.conda) {
        (_, None) => Ok(()),
        (Some(env), Some(file)) => file.settle_channels(&env.unused_channels),
        (None, Some(_)) => project.translate_for_venv(),
    };
    match settled {
        Err(problem) if purpose == Purpose::Changing => Err(problem),
        settled => Ok(settled.err()),
    }
}
