//! The catalog's drivers and cards.

use serde::Deserialize;

use super::Catalog;
use crate::machine::{Capability, Os};
use crate::version::{DriverVersion, MajorMinor};

#[derive(Debug, Clone, Deserialize)]
pub struct DriverRow {
    pub cuda: MajorMinor,
    /// The driver that this CUDA version shipped with.
    pub full: PerOs,
    /// The oldest driver that runs its precompiled kernels.
    pub least: PerOs,
    pub max_gcc: u32,
}

#[derive(Debug, Clone, Deserialize)]
pub struct PerOs {
    linux: DriverVersion,
    windows: DriverVersion,
}

impl PerOs {
    pub fn on(&self, os: Os) -> &DriverVersion {
        if os == Os::Windows { &self.windows } else { &self.linux }
    }
}

#[derive(Debug, Clone, Deserialize)]
pub struct Architecture {
    pub name: String,
    pub capabilities: Vec<u32>,
    pub first_cuda: MajorMinor,
    pub first_driver: Option<u32>,
    pub last_driver: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum DriverSupport {
    Full,
    /// Precompiled kernels run; PTX from this CUDA version does not.
    SameMajor,
    None,
}

/// Upper-case words, split between letters and digits, so that `rtx3090ti` reads as `RTX 3090 TI`.
pub(super) fn words(name: &str) -> Vec<String> {
    let upper = name.to_ascii_uppercase();
    let runs = upper.as_bytes().chunk_by(|a, b| {
        a.is_ascii_digit() && b.is_ascii_digit() || a.is_ascii_alphabetic() && b.is_ascii_alphabetic()
    });
    runs.filter(|run| run[0].is_ascii_alphanumeric())
        .map(|run| String::from_utf8_lossy(run).into_owned())
        .collect()
}

impl Catalog {
    /// For a CUDA version that the catalog lacks, the row before it in the same major.
    pub fn driver_row(&self, cuda: MajorMinor) -> Option<&DriverRow> {
        self.drivers.iter().rfind(|row| row.cuda.major == cuda.major && row.cuda <= cuda)
    }

    /// The driver's own word on its ceiling counts too: a forward-compatibility libcuda raises it.
    pub fn driver_support(
        &self,
        cuda: MajorMinor,
        driver: Option<&DriverVersion>,
        ceiling: Option<MajorMinor>,
        os: Os,
    ) -> DriverSupport {
        if ceiling.is_some_and(|ceiling| ceiling >= cuda) {
            return DriverSupport::Full;
        }
        match (driver, self.driver_row(cuda)) {
            (Some(driver), Some(row)) if row.cuda == cuda && driver.reaches(row.full.on(os)) => {
                DriverSupport::Full
            }
            (Some(driver), Some(row)) if driver.reaches(row.least.on(os)) => DriverSupport::SameMajor,
            _ if cuda.major >= 12 && ceiling.is_some_and(|ceiling| ceiling.major == cuda.major) => {
                DriverSupport::SameMajor
            }
            // Older than every row: any driver that we know runs it.
            (Some(_), None) if self.drivers.iter().all(|row| cuda < row.cuda) => DriverSupport::Full,
            _ => DriverSupport::None,
        }
    }

    /// The CUDA version that nvidia-smi would show for this driver.
    pub fn cuda_ceiling(&self, driver: &DriverVersion, os: Os) -> Option<MajorMinor> {
        self.drivers.iter().rfind(|row| driver.reaches(row.full.on(os))).map(|row| row.cuda)
    }

    pub fn driver_is_newer(&self, driver: &DriverVersion) -> bool {
        self.drivers.iter().all(|row| driver.branch() > row.full.linux.branch())
    }

    pub fn architecture(&self, card: Capability) -> Option<&Architecture> {
        self.architectures.iter().find(|architecture| architecture.capabilities.contains(&card.0))
    }

    /// A generation that no known build can have kernels for.
    pub fn card_is_newer(&self, card: Capability) -> bool {
        self.architectures.iter().flat_map(|known| &known.capabilities).all(|known| card.major() > known / 10)
    }

    /// The longest known name within `name` wins: "Quadro RTX 5000" is not "RTX 5000 Ada".
    pub fn capability_of(&self, name: &str) -> Option<Capability> {
        let given = words(name);
        // A bare "4090" or "1080 Ti" is a GeForce.
        let spellings = ["", "RTX ", "GTX "].map(|brand| [words(brand), given.clone()].concat());
        let known =
            self.cards.iter().flat_map(|(&card, names)| names.iter().map(move |name| (words(name), card)));
        let within = |name: &[String]| {
            spellings.iter().any(|given| given.windows(name.len()).any(|part| part == name))
        };
        known
            .filter(|(name, _)| within(name))
            .max_by_key(|(name, _)| name.concat().len())
            .map(|(_, card)| card)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn card_names_as_people_write_them() {
        let cases = [
            ("RTX 3090", Some(86)),
            ("NVIDIA GeForce GTX 1080 Ti", Some(61)),
            ("rtx4090", Some(89)),
            ("5090", Some(120)),
            ("NVIDIA A100-SXM4-80GB", Some(80)),
            ("A10", Some(86)),
            ("RTX A6000", Some(86)),
            ("RTX 6000 Ada Generation", Some(89)),
            ("Quadro RTX 6000", Some(75)),
            ("RTX 6000", None),
            ("Radeon 7900", None),
        ];
        for (name, expected) in cases {
            assert_eq!(Catalog::embedded().capability_of(name), expected.map(Capability), "{name}");
        }
    }

    #[test]
    fn a_driver_runs_its_own_cuda_major() {
        let support = |cuda: &str, driver: &str, ceiling: Option<&str>| {
            let ceiling = ceiling.map(|ceiling| ceiling.parse().unwrap());
            Catalog::embedded().driver_support(
                cuda.parse().unwrap(),
                Some(&driver.parse().unwrap()),
                ceiling,
                Os::Linux,
            )
        };
        assert_eq!(support("12.1", "535.104.05", None), DriverSupport::Full);
        assert_eq!(support("12.6", "535.104.05", Some("12.2")), DriverSupport::SameMajor);
        assert_eq!(support("13.0", "575.57.08", Some("12.9")), DriverSupport::None);
        assert_eq!(support("13.0", "535.104.05", Some("13.0")), DriverSupport::Full);
    }
}
