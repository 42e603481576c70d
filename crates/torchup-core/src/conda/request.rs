//! What conda is asked to install, and what gives way when it cannot be had.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Package, TORCH_PACKAGES};
use crate::catalog::FAMILY;
use crate::env::{CondaState, InstalledFamily};
use crate::message::Message;
use crate::plan::{Plan, holding};
use crate::project::conda::{CondaFile, CondaSpec};
use crate::project::{Located, Origin, Project};
use crate::python::PythonVersion;
use crate::requirement::Requirement;
use crate::resolve::RequirementLine;
use crate::select::{Choice, Source};
use crate::version::{MajorMinor, Version};
use crate::{msg, text};

#[derive(Debug, Clone)]
pub struct CondaRequest {
    pub python: PythonVersion,
    /// A patch release that the project pins.
    pub exact_python: Option<Version>,
    /// These never give way.
    pub fixed: Vec<String>,
    pub wanted: Vec<CondaSpec>,
    /// What conda could not supply, and a wheel stands for.
    pub wheels: Vec<Requirement>,
    /// Those of the torch family that come as wheels, in place of any that conda has installed.
    pub replaced_by_wheels: BTreeSet<String>,
    /// torch is among `fixed`.
    pub has_torch: bool,
    pub upgrade: bool,
    /// The cards were judged already, and conda cannot see those of a described machine.
    pub cuda: Option<MajorMinor>,
    pub glibc: Option<MajorMinor>,
    /// Beside conda-forge.
    pub channels: Vec<String>,
}

/// What an env remembers of the last request, so that the same request costs no second solve.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Filled {
    /// The specs as they were first asked for.
    pub asked: Vec<String>,
    /// The names that conda then installed.
    pub installed: Vec<String>,
    pub wheels: Vec<Requirement>,
}

/// The requirement that a wheel would have to meet; `None` for what only conda can install.
pub fn as_wheel(spec: &CondaSpec) -> Option<Requirement> {
    let specs = vec![Located { value: spec.clone(), origin: Origin::Default }];
    let mut project =
        Project { conda: Some(CondaFile { specs, ..CondaFile::default() }), ..Project::default() };
    project.translate_conda();
    project.requirements.pop().map(|need| need.value)
}

/// Whether conda failed for want of a solution, and not for the network or the disk.
pub fn is_unsolved(complaint: &str) -> bool {
    ["Could not solve", "PackagesNotFound", "ResolvePackageNotFound", "Unsatisfiable", "nothing provides"]
        .iter()
        .any(|sign| complaint.contains(sign))
}

/// The names that a failed solve blames, in the words of libmamba or of conda's classic solver.
/// None if it failed for another reason, such as the network.
fn blamed(complaint: &str) -> BTreeSet<String> {
    let name = |spec: &str| spec.split([' ', '=', '<', '>', '!', '~', '[']).next().map(str::to_owned);
    let branches: Vec<(usize, &str)> = complaint
        .lines()
        .filter_map(|line| {
            let (indent, rest) = line.split_once("├─ ").or_else(|| line.split_once("└─ "))?;
            Some((indent.chars().count(), rest))
        })
        .collect();
    let top = branches.iter().map(|(depth, _)| *depth).min();
    let roots = branches.iter().filter(|(depth, _)| Some(*depth) == top).map(|(_, rest)| *rest);
    let (fine, faulty): (Vec<&str>, Vec<&str>) =
        roots.partition(|root| root.contains("is installable") || root.contains("can be installed"));
    if top.is_some() {
        // When the faulty one is ours to keep, whatever it conflicts with must give way.
        let is_ours =
            |root: &&str| name(root).is_some_and(|name| ["python", "pin", "pytorch"].contains(&&*name));
        return if faulty.iter().all(is_ours) { [fine, faulty].concat() } else { faulty }
            .into_iter()
            .filter_map(name)
            .collect();
    }
    let listed = complaint.lines().filter(|_| is_unsolved(complaint)).filter_map(|line| {
        let item = line.trim_start().strip_prefix("- ")?;
        name(item.trim_start_matches("nothing provides requested "))
    });
    listed.collect()
}

impl CondaRequest {
    pub fn python_alone(python: PythonVersion, exact_python: Option<Version>) -> Self {
        let (fixed, wanted, wheels, replaced_by_wheels, has_torch, upgrade, cuda, glibc, channels) =
            Default::default();
        Self {
            python,
            exact_python,
            fixed,
            wanted,
            wheels,
            replaced_by_wheels,
            has_torch,
            upgrade,
            cuda,
            glibc,
            channels,
        }
    }

    /// conda's share of a plan.
    pub fn new(project: &Project, choice: &Choice, plan: &Plan) -> Self {
        let mut request = Self::python_alone(choice.python, plan.interpreter.pinned_patch(choice.python));
        let specs = project.conda.iter().flat_map(|file| &file.specs);
        request.wanted.extend(specs.map(|spec| spec.value.clone()));
        (request.has_torch, request.cuda) = (choice.source == Source::Conda, choice.variant.cuda());
        request.upgrade = plan.upgrade;
        if request.has_torch {
            let wanted = choice.family.iter().filter(|pin| pin.wanted);
            request.fixed.extend(wanted.map(|pin| pin.location.clone().unwrap_or_else(|| pin.name.clone())));
            // Left alone, conda takes the newest libraries of the major, whose PTX the driver may not read.
            let cuda = request.cuda.filter(|cuda| cuda.major >= 12);
            request.wanted.extend(cuda.and_then(|cuda| format!("cuda-version={cuda}").parse().ok()));
        } else {
            request.replaced_by_wheels.clone_from(&plan.reinstall);
        }
        request
    }

    /// conda's torch packages that wheels are about to replace.
    pub fn displaced(&self, installed: &[Package]) -> Vec<String> {
        let goes = |name: &&String| {
            TORCH_PACKAGES.contains(&name.as_str())
                && (self.replaced_by_wheels.contains("torch") || self.replaced_by_wheels.contains(*name))
        };
        installed.iter().map(|package| &package.name).filter(goes).cloned().collect()
    }

    /// Whether the env has all of it, as far as can be told without a solve. Another's env keeps its patch
    /// release of Python.
    pub fn is_met(&self, env: &CondaState, made_by_torchup: bool) -> bool {
        let has = |name: &String| env.packages.iter().any(|package| package.name == *name);
        let has_builds =
            self.fixed.iter().all(|spec| env.packages.iter().any(|package| package.exact_spec() == *spec));
        let is_filled = env.filled.asked == self.specs() && env.filled.installed.iter().all(has);
        let asks_for_more = !self.wanted.is_empty() || made_by_torchup && self.exact_python.is_some();
        has_builds && (!asks_for_more || is_filled && !self.upgrade)
    }

    /// What is left of a plan for uv, which must not undo what conda has done.
    pub fn rest_of(
        &self,
        mut plan: Plan,
        is_named: impl Fn(&str) -> bool,
        filled: &Filled,
        family: &InstalledFamily,
    ) -> Plan {
        if filled.asked == self.specs() {
            let moved = filled.wheels.iter().filter(|wheel| !is_named(wheel.name()));
            plan.requirements.extend(moved.cloned().map(RequirementLine::from));
        }
        let held = self.wanted.iter().filter_map(as_wheel);
        plan.constraints
            .extend(held.filter(|wheel| !is_named(wheel.name()) && !wheel.specifiers().is_empty()));
        if self.has_torch {
            plan.requirements.retain(|line| line.name().is_none_or(|name| !FAMILY.contains(&name)));
            plan.reinstall.clear();
            // conda's builds call themselves 2.5.1.post303 and the like.
            plan.persistent_constraints.retain(|pin| !family.contains_key(pin.name()));
            plan.persistent_constraints.extend(holding(family));
        }
        plan
    }

    pub fn specs(&self) -> Vec<String> {
        let python = match &self.exact_python {
            Some(exact) => format!("python=={exact}"),
            None => format!("python=3.{}.*", self.python.minor),
        };
        let threading = self.python.free_threaded.then(|| "python-freethreading".to_owned());
        let wanted = self.wanted.iter().map(ToString::to_string);
        [python].into_iter().chain(threading).chain(self.fixed.iter().cloned()).chain(wanted).collect()
    }

    /// Lets go of what the solver blames, and says what changed. Nothing, if nothing can give way.
    pub fn give_way(&mut self, complaint: &str) -> Vec<Message> {
        let (blamed, mut notes) = (blamed(complaint), Vec::new());
        if let Some(exact) = self.exact_python.take_if(|_| blamed.contains("python")) {
            return vec![msg!("conda-python-relaxed", exact = exact, python = self.python)];
        }
        // An export pins every library of another channel's day. They fail together, so they go together.
        let is_exported = |spec: &CondaSpec| spec.build.is_some() && as_wheel(spec).is_none();
        let export_fails = self.wanted.iter().any(|spec| blamed.contains(&spec.name) && is_exported(spec));
        let (mut moved, mut loosened, mut left_out) = (Vec::new(), Vec::new(), Vec::new());
        for spec in std::mem::take(&mut self.wanted) {
            let is_plumbing =
                is_exported(&spec) && ["_", "lib"].iter().any(|start| spec.name.starts_with(start));
            if !(blamed.contains(&spec.name) || export_fails && is_exported(&spec)) {
                self.wanted.push(spec);
            } else if let Some(wheel) = as_wheel(&spec) {
                self.wheels.push(wheel);
                moved.push(spec);
            } else if spec.version.is_empty() || is_plumbing {
                left_out.push(spec);
            } else {
                self.wanted.push(CondaSpec { version: String::new(), build: None, ..spec.clone() });
                loosened.push(spec);
            }
        }
        let listed = |specs: Vec<CondaSpec>| (!specs.is_empty()).then(|| text::list(specs));
        notes.extend(listed(moved).map(|specs| msg!("conda-specs-from-wheels", specs = specs)));
        notes.extend(listed(loosened).map(|specs| msg!("conda-specs-loosened", specs = specs)));
        notes.extend(listed(left_out).map(|specs| msg!("conda-specs-left-out", specs = specs)));
        notes
    }
}

/// Lines of `conda-meta/pinned`, which keep a later `conda install` from replacing torch or its Python.
/// `torch` is what stays of conda's own torch; with none, conda may not install one over the wheels.
pub fn pins(python: PythonVersion, torch: Option<&[&Package]>, constraints: &[Requirement]) -> Vec<String> {
    let mut pins = vec![format!("python=3.{}.*", python.minor)];
    match torch {
        Some(packages) => pins.extend(packages.iter().map(|package| package.exact_spec())),
        None => pins.extend(["pytorch<0a0", "libtorch<0a0"].map(String::from)),
    }
    let is_cap = |limit: &&Requirement| ["numpy", "setuptools"].contains(&limit.name());
    pins.extend(constraints.iter().filter(is_cap).map(ToString::to_string));
    pins
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn request(specs: &str) -> CondaRequest {
        CondaRequest {
            wanted: specs.split_whitespace().map(|spec| spec.parse().unwrap()).collect(),
            ..CondaRequest::python_alone(PythonVersion::new(9), "3.9.1".parse().ok())
        }
    }

    #[test]
    fn only_what_the_solver_blames_gives_way() {
        let mut request = request("scipy=1.7.1 ffmpeg=4.3 tqdm=4.62 numpy");
        let complaint = "    The following packages are incompatible
    ├─ tqdm =4.62 * is requested and can be installed;
    ├─ ffmpeg =4.3 * does not exist (perhaps a typo or a missing channel);
    └─ scipy =1.7.1 * is not installable because it requires
       └─ numpy <1 *, which does not exist";
        assert_eq!(request.give_way(complaint).len(), 2);
        assert_eq!(request.specs(), ["python==3.9.1", "ffmpeg", "tqdm=4.62.*", "numpy"]);
        assert_eq!(text::list(&request.wheels), "scipy==1.7.1.*");

        request
            .give_way("PackagesNotFoundError: not available from current channels:\n\n  - python==3.9.1\n");
        assert_eq!(request.specs()[0], "python=3.9.*");
        assert!(request.give_way("CondaHTTPError: HTTP 000 CONNECTION FAILED\n - numpy").is_empty());
    }

    #[test]
    fn an_export_loses_its_library_pins_at_once() {
        let mut request =
            request("libffi=3.2.1=hd88cf55_4 openssl=1.1.1g=h516909a_0 six=1.15.0=py_0 git=2.40");
        request.give_way("└─ libffi ==3.2.1 * does not exist");
        assert_eq!(request.specs()[1..], ["openssl", "six==1.15.0", "git=2.40.*"]);
    }

    proptest! {
        #![proptest_config(crate::seeded(128))]

        #[test]
        fn giving_way_comes_to_an_end(complaint in "(( {0,4}[├└]─ |  - )(python|zlib|six|é)( =1| is installable)?\n){0,6}") {
            let mut request = request("zlib=1.2 six=1.15");
            prop_assert!((0..5).any(|_| request.give_way(&complaint).is_empty()));
        }
    }
}
