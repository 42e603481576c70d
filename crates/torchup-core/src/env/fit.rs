//! Whether an env's torch can run on this machine's cards, as far as the catalog and a proof can tell.

use schemars::JsonSchema;
use serde::Serialize;

use super::InstalledBuild;
use crate::catalog::{Catalog, Confidence, DriverSupport};
use crate::message::Message;
use crate::msg;
use crate::target::Target;
use crate::version::{Variant, without_label};

/// How an env's torch stands to this machine's cards.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Fit {
    /// As it is now, it has computed correctly here with this driver.
    Proven,
    /// The catalog says that it has kernels for every card, and that the driver runs it.
    Fits,
    NoKernels,
    DriverTooOld,
    CpuBuild,
    /// The catalog does not know this build, or the driver does not answer.
    Unknown,
    NoTorch,
    NoGpu,
}

impl Fit {
    pub fn message(self) -> Message {
        match self {
            Self::Proven => msg!("env-fit-proven"),
            Self::Fits => msg!("env-fit-fits"),
            Self::NoKernels => msg!("env-fit-no-kernels"),
            Self::DriverTooOld => msg!("env-fit-driver"),
            Self::CpuBuild => msg!("env-fit-cpu"),
            Self::Unknown => msg!("env-fit-unknown"),
            Self::NoTorch => msg!("env-fit-no-torch"),
            Self::NoGpu => msg!("not-run-no-gpu"),
        }
    }
}

/// An env's torch, and what is known of it.
#[derive(Debug, Clone, Copy)]
pub struct Torch<'a> {
    pub build: &'a InstalledBuild,
    pub is_from_conda: bool,
    pub is_proven: bool,
}

impl Torch<'_> {
    pub fn fit(self, target: &Target, catalog: &Catalog) -> Fit {
        let Some(variant) = &self.build.variant else { return Fit::Unknown };
        let build = catalog.build(&without_label(&self.build.version), variant, target.platform);
        // The catalog lists the kernels of wheels, and conda's builds have others.
        let is_known = build.confidence != Confidence::Assumed
            && !self.is_from_conda
            && target.cards.iter().all(|card| !catalog.card_is_newer(card.capability));
        match variant {
            _ if target.cards.is_empty() => Fit::NoGpu,
            Variant::Cpu => Fit::CpuBuild,
            _ if is_known && target.cards.iter().any(|card| !build.has_kernels(card.capability)) => {
                Fit::NoKernels
            }
            _ if self.is_proven => Fit::Proven,
            Variant::Cuda(cuda) if target.driver_support(*cuda, catalog) == DriverSupport::None => {
                Fit::DriverTooOld
            }
            _ if is_known => Fit::Fits,
            _ => Fit::Unknown,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::Platform;
    use crate::target::Card;

    #[test]
    fn the_catalog_judges_wheels_and_a_proof_does_not_outrank_missing_kernels() {
        let catalog = Catalog::embedded();
        for (version, card, driver, is_from_conda, is_proven, fit) in [
            ("2.5.1+cu124", "8.6", "550.54", false, false, Fit::Fits),
            ("2.5.1+cu124", "8.6", "550.54", false, true, Fit::Proven),
            ("2.5.1+cu124", "8.6", "470.82", false, false, Fit::DriverTooOld),
            ("2.5.1+cu124", "12.0", "580.65", false, true, Fit::NoKernels),
            ("2.5.1+cu124", "12.0", "580.65", true, false, Fit::Unknown),
            ("2.5.1+cpu", "8.6", "550.54", false, false, Fit::CpuBuild),
        ] {
            let target = Target {
                macos: None,
                cards: vec![Card::parse(card, catalog).unwrap()],
                driver: Some(driver.parse().unwrap()),
                platform: Platform::LinuxX86_64,
                glibc: None,
                cuda: None,
                described: true,
            };
            let version = version.parse().unwrap();
            let build = &InstalledBuild { variant: Variant::of(&version), version };
            assert_eq!(
                Torch { build, is_from_conda, is_proven }.fit(&target, catalog),
                fit,
                "{build} on {card}"
            );
        }
    }
}
