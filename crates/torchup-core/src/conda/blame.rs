//! Reading a failed solve, in the words of libmamba or of conda's classic solver.

use std::collections::BTreeSet;

/// Whether conda failed for want of a solution, and not for the network or the disk.
pub fn is_unsolved(complaint: &str) -> bool {
    ["Could not solve", "PackagesNotFound", "ResolvePackageNotFound", "Unsatisfiable", "nothing provides"]
        .iter()
        .any(|sign| complaint.contains(sign))
}

/// The packages that were asked for and that a failed solve names. None if it failed for another reason.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Blame {
    /// These cannot be installed.
    pub faulty: BTreeSet<String>,
    /// These could be, but for the faulty ones.
    pub in_conflict: BTreeSet<String>,
}

fn name(spec: &str) -> Option<String> {
    let first = spec.split([' ', '=', '<', '>', '!', '~', '[']).next()?;
    first.rsplit("::").next().map(str::to_owned)
}

impl Blame {
    pub fn read(complaint: &str) -> Self {
        let branches: Vec<(usize, &str)> = complaint
            .lines()
            .filter_map(|line| {
                let (indent, rest) = line.split_once("├─ ").or_else(|| line.split_once("└─ "))?;
                Some((indent.chars().count(), rest))
            })
            .collect();
        if let Some(top) = branches.iter().map(|(depth, _)| *depth).min() {
            let roots = branches.iter().filter(|(depth, _)| *depth == top).map(|(_, rest)| *rest);
            let (fine, faulty): (Vec<&str>, Vec<&str>) =
                roots.partition(|root| root.contains("is installable") || root.contains("can be installed"));
            let names = |roots: Vec<&str>| roots.into_iter().filter_map(name).collect();
            return Self { faulty: names(faulty), in_conflict: names(fine) };
        }
        if !is_unsolved(complaint) {
            return Self::default();
        }
        let listed = complaint.lines().filter_map(|line| {
            let item = line.trim_start().strip_prefix("- ")?;
            name(item.trim_start_matches("nothing provides requested "))
        });
        Self { faulty: listed.collect(), ..Self::default() }
    }

    pub fn names(&self, name: &str) -> bool {
        self.faulty.contains(name) || self.in_conflict.contains(name)
    }
}
