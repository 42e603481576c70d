//! What the installer is told: the packages that go in with torch, and those that are built after it.

use super::neighbours::is_compiled_against_torch;
use super::{Located, Place, Project, exact_version};
use crate::catalog::FAMILY;
use crate::machine::{Os, Platform};
use crate::message::Message;
use crate::requirement::{Markers, Requirement};
use crate::version::without_label;
use crate::{msg, text};

/// What torch's wheels depend on. `pip freeze` lists them, and they hold for one build of torch only.
const RUNTIME: &str = "cublas cuda-cccl cuda-cupti cuda-nvrtc cuda-runtime cudnn cufft cufile curand cusolver \
    cusparse cusparselt nccl nvjitlink nvshmem nvtx";

/// A package that is installed once torch is there.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Later {
    /// A name, a path or a URL, for people.
    pub shown: String,
    /// Its line in a requirements file.
    pub line: String,
    /// Known unless it is a tree.
    pub name: Option<String>,
    pub dependencies_known: bool,
    pub needs_torch: bool,
    pub needs_nvcc: bool,
    pub is_absent: bool,
    pub optional: bool,
}

impl Later {
    fn named(name: &str, line: String, needs_nvcc: bool) -> Self {
        let (shown, name) = (name.to_owned(), Some(name.to_owned()));
        Self {
            shown,
            line,
            name,
            dependencies_known: false,
            needs_torch: true,
            needs_nvcc,
            is_absent: false,
            optional: false,
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Phases {
    /// The torch family is not among these.
    pub requirements: Vec<Requirement>,
    pub constraints: Vec<Requirement>,
    pub overrides: Vec<String>,
    pub later: Vec<Later>,
    pub notes: Vec<Message>,
}

/// An override that keeps a package out of a resolve, whoever asks for it.
pub fn exclusion(name: &str) -> String {
    format!("{name} ; python_version < '0'")
}

/// The same requirement, for any build of its version.
pub fn unlabelled(need: &Requirement) -> Requirement {
    let Some(version) = exact_version(need).filter(|version| version.is_local()) else { return need.clone() };
    let plain = format!("{}[{}]=={}", need.name(), need.extras().join(","), without_label(version));
    plain.parse().unwrap_or_else(|_| need.clone())
}

fn is_runtime(name: &str) -> bool {
    let library = name
        .strip_prefix("nvidia-")
        .map(|rest| rest.rsplit_once("-cu1").map_or(rest, |(library, _)| library));
    ["cuda-bindings", "cuda-toolkit"].contains(&name)
        || library.is_some_and(|library| RUNTIME.split_whitespace().any(|known| known == library))
}

impl Project {
    pub fn phases(&self, platform: Platform, markers: &Markers) -> Phases {
        let mut phases = Phases::default();
        let is_frozen =
            self.limits(FAMILY[0], markers).iter().any(|limit| exact_version(&limit.value).is_some());
        let mut passing = |needs: &[Located<Requirement>]| {
            let mut passed = Vec::new();
            for Located { value: need, origin } in needs.iter().filter(|need| need.value.applies(markers)) {
                if FAMILY.contains(&need.name()) || is_frozen && is_runtime(need.name()) {
                } else if need.name() == "triton" && platform.os() != Os::Linux {
                    phases.notes.push(msg!("project-triton-left-out", origin = origin, platform = platform));
                } else if self.sources.is_empty() {
                    // No index but its makers' own serves a labelled version.
                    passed.push(unlabelled(need));
                } else {
                    passed.push(need.clone());
                }
            }
            passed
        };
        let (requirements, constraints, overrides) =
            (passing(&self.requirements), passing(&self.constraints), passing(&self.overrides));
        phases.constraints = constraints;
        phases.overrides = overrides.iter().map(ToString::to_string).collect();

        for need in requirements {
            let is_compiled = is_compiled_against_torch(&need);
            if is_compiled
                || [&self.built_against_torch, &self.found_to_need_torch]
                    .iter()
                    .any(|names| names.contains(need.name()))
            {
                phases.later.push(Later::named(need.name(), self.line_for(&need), is_compiled));
            } else {
                phases.requirements.push(need);
            }
        }
        for name in &self.found_to_need_torch {
            if phases.later.iter().all(|later| later.name.as_ref() != Some(name)) {
                phases.later.push(Later::named(name, name.clone(), false));
            }
        }
        phases.overrides.extend(phases.later.iter().filter_map(|later| later.name.as_deref().map(exclusion)));
        phases.later.extend(self.trees.iter().filter(|tree| tree.value.condition.applies(markers)).map(
            |Located { value: tree, .. }| Later {
                shown: match &tree.place {
                    Place::Path(path) => {
                        text::printable(&path.file_name().unwrap_or_default().to_string_lossy())
                    }
                    Place::Url(url) => url.to_string(),
                },
                line: tree.line(!tree.dependencies_known),
                name: None,
                dependencies_known: tree.dependencies_known,
                needs_torch: tree.needs_torch,
                needs_nvcc: tree.needs_nvcc,
                is_absent: tree.is_absent,
                optional: tree.optional,
            },
        ));
        phases
    }

    /// With the hashes that the files give for it.
    pub fn line_for(&self, need: &Requirement) -> String {
        let line = need.to_string();
        let hashes = self.hashes.get(&line).into_iter().flatten().map(|hash| format!(" --hash={hash}"));
        let hashes: String = hashes.collect();
        line + &hashes
    }

    /// Whether it asks for nothing that could hold torch or Python back.
    pub fn is_torch_alone(&self) -> bool {
        let is_plain = |need: &Located<Requirement>| {
            FAMILY.contains(&need.value.name())
                || need.value.name() == "numpy" && !need.value.specifiers().iter().any(super::is_ceiling)
        };
        self.requirements.iter().all(is_plain) && self.conda.as_ref().is_none_or(|file| file.specs.is_empty())
    }

    /// All that decides the env, beyond requirements, constraints and Python. Empty for most projects.
    pub fn other_inputs(&self) -> String {
        let overrides = self.overrides.iter().map(|need| need.value.to_string());
        let trees =
            self.trees.iter().map(|tree| format!("{} {}", tree.value.line(true), tree.value.condition));
        text::join(overrides.chain(trees).chain(self.hashes.values().flatten().cloned()), "\n")
    }
}
