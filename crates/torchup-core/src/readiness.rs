//! The one meaning of "Ready".

use std::path::PathBuf;

use crate::env::EnvState;
use crate::message::Message;
use crate::proof::Proof;
use crate::{msg, text};

/// Digests of all that decides what an env should hold.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Inputs {
    /// The requirements, the options, the target, and the sources that files and settings name.
    pub digest: String,
    /// The sources on the command line. Empty where it names none, which asks for no change.
    pub source_options: String,
}

/// The cards, as this process finds them now.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Cards {
    /// There is no card here on which a proof could be recalled.
    None,
    CudaFails,
    Working {
        driver: Option<String>,
        /// A proof must name one UUID of each of these groups: of the visible cards, or of each that was named.
        uuids: Vec<Vec<String>>,
    },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Readiness {
    Ready(Proof),
    /// It holds what it should, and nothing shows that it works here.
    Unproven(Unproven),
    /// It may not hold what it should.
    Stale(Stale),
    Broken(Broken),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unproven {
    NoCard,
    CudaFails,
    NoProof,
    OtherPackages,
    OtherDriver,
    OtherCards,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Stale {
    /// No set-up has been completed since it was last changed, or since a check failed.
    Incomplete,
    Inputs,
    /// The wheels or the source code on this machine that these packages came from have changed.
    LocalSources(Vec<String>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Broken {
    ChangePending,
    PythonGone,
    /// It was made for this path.
    Moved(PathBuf),
    /// Of these packages.
    FilesMissing(Vec<String>),
}

fn broken(env: &EnvState) -> Option<Broken> {
    if env.change_pending {
        Some(Broken::ChangePending)
    } else if env.env.python.is_none() {
        Some(Broken::PythonGone)
    } else if let Some(path) = &env.made_for {
        Some(Broken::Moved(path.clone()))
    } else if env.missing_files.is_empty() {
        None
    } else {
        Some(Broken::FilesMissing(env.missing_files.keys().map(ToString::to_string).collect()))
    }
}

fn stale(env: &EnvState, inputs: &Inputs) -> Option<Stale> {
    let Some(last) = &env.set_up_from else { return Some(Stale::Incomplete) };
    let has_other_sources = !inputs.source_options.is_empty() && inputs.source_options != last.source_options;
    if !env.changed_sources.is_empty() {
        Some(Stale::LocalSources(env.changed_sources.iter().cloned().collect()))
    } else if inputs.digest != last.digest || has_other_sources {
        Some(Stale::Inputs)
    } else if env.persistent_constraints.is_none() {
        Some(Stale::Incomplete)
    } else {
        None
    }
}

fn proof_here(env: &EnvState, cards: &Cards) -> Result<Proof, Unproven> {
    let (driver, uuids) = match cards {
        Cards::None => return Err(Unproven::NoCard),
        Cards::CudaFails => return Err(Unproven::CudaFails),
        Cards::Working { driver, uuids } => (driver, uuids),
    };
    let proof = env.proof.as_ref().ok_or(Unproven::NoProof)?;
    let is_covered = |group: &Vec<String>| group.iter().any(|uuid| proof.gpus.contains(uuid));
    if proof.packages != env.stamp {
        Err(Unproven::OtherPackages)
    } else if proof.driver != *driver {
        Err(Unproven::OtherDriver)
    } else if uuids.is_empty() || !uuids.iter().all(is_covered) {
        Err(Unproven::OtherCards)
    } else {
        Ok(proof.clone())
    }
}

/// `inputs` is `None` for a command that asks about the env as it is, whatever a project wants of it.
pub fn readiness(env: &EnvState, inputs: Option<&Inputs>, cards: &Cards) -> Readiness {
    if let Some(why) = broken(env) {
        return Readiness::Broken(why);
    }
    if let Some(why) = inputs.and_then(|inputs| stale(env, inputs)) {
        return Readiness::Stale(why);
    }
    proof_here(env, cards).map_or_else(Readiness::Unproven, Readiness::Ready)
}

impl Readiness {
    pub fn is_ready(&self) -> bool {
        matches!(self, Self::Ready(_))
    }

    /// Why `setup` has work to do, where the user would not guess it.
    pub fn news(&self) -> Option<Message> {
        match self {
            Self::Broken(Broken::Moved(path)) => Some(msg!("ready-moved", path = path.display())),
            Self::Broken(Broken::FilesMissing(packages)) => {
                Some(msg!("ready-files-missing", packages = text::some_of(packages)))
            }
            Self::Stale(Stale::LocalSources(packages)) => {
                Some(msg!("ready-sources-changed", packages = text::some_of(packages)))
            }
            Self::Unproven(Unproven::OtherDriver | Unproven::OtherCards) => {
                Some(msg!("ready-proven-elsewhere"))
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::env::Owner;

    struct Case {
        env: EnvState,
        inputs: Inputs,
        cards: Cards,
    }

    fn cards(driver: &str, groups: &[&[&str]]) -> Cards {
        let uuids = groups.iter().map(|group| group.iter().map(ToString::to_string).collect()).collect();
        Cards::Working { driver: Some(driver.into()), uuids }
    }

    impl Case {
        fn ready() -> Self {
            let inputs = Inputs { digest: "inputs".into(), source_options: "-f wheels".into() };
            let (driver, gpus) = (Some("580".into()), vec!["GPU-a".into()]);
            let env = EnvState {
                stamp: "stamp".into(),
                set_up_from: Some(inputs.clone()),
                proof: Some(Proof {
                    at: "2026-01-01T00:00:00Z".into(),
                    driver,
                    gpus,
                    packages: "stamp".into(),
                }),
                persistent_constraints: Some(Vec::new()),
                ..EnvState::for_tests(&[])
            };
            Self { env, inputs, cards: cards("580", &[&["GPU-a", "GPU-b"]]) }
        }

        fn readiness(&self) -> Readiness {
            readiness(&self.env, Some(&self.inputs), &self.cards)
        }
    }

    type Fault = (fn(&mut Case), Readiness);

    fn faults() -> Vec<Fault> {
        use Readiness as Is;
        vec![
            (|case| case.env.change_pending = true, Is::Broken(Broken::ChangePending)),
            (|case| case.env.env.python = None, Is::Broken(Broken::PythonGone)),
            (|case| case.env.made_for = Some("/old".into()), Is::Broken(Broken::Moved("/old".into()))),
            (
                |case| drop(case.env.missing_files.insert(Owner::Wheel("alpha".into()), Vec::new())),
                Is::Broken(Broken::FilesMissing(vec!["alpha".into()])),
            ),
            (|case| case.env.set_up_from = None, Is::Stale(Stale::Incomplete)),
            (|case| case.env.persistent_constraints = None, Is::Stale(Stale::Incomplete)),
            (|case| case.inputs.digest.push('x'), Is::Stale(Stale::Inputs)),
            (|case| case.inputs.source_options.push('x'), Is::Stale(Stale::Inputs)),
            (
                |case| _ = case.env.changed_sources.insert("ops".into()),
                Is::Stale(Stale::LocalSources(vec!["ops".into()])),
            ),
            (|case| case.cards = Cards::None, Is::Unproven(Unproven::NoCard)),
            (|case| case.cards = Cards::CudaFails, Is::Unproven(Unproven::CudaFails)),
            (|case| case.env.proof = None, Is::Unproven(Unproven::NoProof)),
            (|case| case.env.stamp.push('x'), Is::Unproven(Unproven::OtherPackages)),
            (|case| case.cards = cards("590", &[&["GPU-a"]]), Is::Unproven(Unproven::OtherDriver)),
            (|case| case.cards = cards("580", &[&["GPU-b"]]), Is::Unproven(Unproven::OtherCards)),
            (|case| case.cards = cards("580", &[&["GPU-a"], &["GPU-b"]]), Is::Unproven(Unproven::OtherCards)),
            (|case| case.cards = cards("580", &[]), Is::Unproven(Unproven::OtherCards)),
        ]
    }

    #[test]
    fn each_fault_has_its_reason() {
        assert!(Case::ready().readiness().is_ready());
        for (spoil, expected) in faults() {
            let mut case = Case::ready();
            spoil(&mut case);
            assert_eq!(case.readiness(), expected);
        }
    }

    #[test]
    fn sources_that_are_not_repeated_ask_for_no_change() {
        let mut case = Case::ready();
        case.inputs.source_options.clear();
        assert!(case.readiness().is_ready());
    }

    proptest! {
        #![proptest_config(crate::seeded(128))]

        #[test]
        fn no_fault_hides_another(chosen in prop::collection::vec(any::<prop::sample::Index>(), 1..6)) {
            let (mut case, faults) = (Case::ready(), faults());
            for index in chosen {
                index.get(&faults).0(&mut case);
            }
            prop_assert!(!case.readiness().is_ready());
        }
    }
}
