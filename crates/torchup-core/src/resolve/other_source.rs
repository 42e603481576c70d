//! Installed packages that the sources would now supply from another file. A resolver keeps whatever is
//! installed and fits, even a namesake from before the project named its index.

use std::collections::BTreeSet;

use super::{Failure, Query, RequirementLine, ResolveError, Resolver, Terms};
use crate::catalog::FAMILY;
use crate::credentials::bare;
use crate::env::EnvState;
use crate::export::lock::File;
use crate::lock::{Locked, Source};
use crate::plan::Plan;
use crate::python::PythonVersion;
use crate::requirement::Requirement;
use crate::source_url::SourceUrl;
use crate::sources::{NamedBy, SourceSet, is_same_index};

struct Offers<'a> {
    terms: Terms,
    python: PythonVersion,
    resolver: &'a dyn Resolver,
}

impl Offers<'_> {
    /// What the sources offer for each of these that they can meet, whatever is installed.
    fn of(&self, needs: &[Requirement]) -> Result<Vec<Locked>, ResolveError> {
        if needs.is_empty() {
            return Ok(Vec::new());
        }
        let reinstall = needs.iter().map(|need| need.name().to_owned()).collect();
        let query = Query { reinstall, ..Query::new(needs.to_vec(), self.terms.clone()).alone() };
        let error = match self.resolver.resolve(&query, self.python) {
            Ok(offered) => return Ok(offered),
            Err(error) => error,
        };
        match &error.failure {
            Failure::Interrupted | Failure::Other => Err(error),
            _ if needs.len() == 1 => Ok(Vec::new()),
            _ => {
                let (some, others) = needs.split_at(needs.len() / 2);
                Ok([self.of(some)?, self.of(others)?].concat())
            }
        }
    }
}

fn is_same_file(one: &File, other: &File) -> bool {
    let place = |file: &File| url::Url::parse(file.location()).map(|url| bare(url.as_str()));
    match one.hashes.sha256.as_ref().zip(other.hashes.sha256.as_ref()) {
        Some((one, other)) => one == other,
        None => place(one) == place(other),
    }
}

/// A receipt holds `${VARIABLE}` where the resolver tells its value.
fn is_at(recorded: &str, index: &SourceUrl) -> bool {
    is_same_index(recorded, index.expose()) || is_same_index(recorded, &index.to_string())
}

/// Its place in the search, if it is one of the named indexes. Links come before them all.
fn rank(source: &Source, sources: &SourceSet) -> Option<usize> {
    let Source::Index(url) = source else { return None };
    sources.find_links.iter().chain(sources.indexes()).position(|location| is_at(url, &location.url))
}

fn must_give_way(installed: &Locked, offered: &Locked, sources: &SourceSet) -> bool {
    if installed.files().any(|own| offered.files().any(|file| is_same_file(own, file))) {
        return false;
    }
    if installed.source == Source::Unknown {
        return sources.is_pinned(&installed.name) || installed.version != offered.version;
    }
    if sources.is_pinned(&installed.name) {
        return true;
    }
    // Its index may only be missing from this shell's variables, or be down.
    let is_on_pypi = |package: &Locked| package.files().any(File::is_on_pypi);
    if is_on_pypi(offered) && !is_on_pypi(installed) {
        return false;
    }
    match (rank(&installed.source, sources), rank(&offered.source, sources)) {
        (None, _) => true,
        (Some(old), Some(new)) => new < old,
        (Some(_), None) => offered.source == Source::Link,
    }
}

/// Its receipt shows that it is not from the index that it is pinned to, so no server needs to be asked.
fn breaks_its_pin(package: &Locked, sources: &SourceSet) -> bool {
    let Source::Index(url) = &package.source else { return false };
    let pins: Vec<_> = sources.pins_of(&package.name).collect();
    pins.iter().any(|pin| pin.marker.is_none()) && !pins.iter().any(|pin| is_at(url, &pin.url))
}

/// For an env that was set up from other sources. A package that these sources lack stays, as with pip.
pub(super) fn with_other_source(
    plan: &Plan,
    terms: Terms,
    sources: &SourceSet,
    env: &EnvState,
    resolver: &dyn Resolver,
) -> Result<BTreeSet<String>, ResolveError> {
    let first_phase = plan.query(terms);
    let names_own_index = sources.no_index == Some(NamedBy::Project)
        || sources.indexes().any(|index| index.named_by == NamedBy::Project && !index.is_public);
    let is_in_question = |package: &&Locked| {
        let name = package.name.as_str();
        let is_ours_to_replace = match package.source {
            Source::Index(_) => true,
            // With no index, pip comes from the Python itself.
            Source::Link if plan.additions.contains(&name) => false,
            // Any other link is to the PyTorch index, and goes with the build of torch.
            Source::Link => package.files().all(|file| file.location().starts_with("file:")),
            Source::Unknown => env.conda.is_none() && (names_own_index || sources.is_pinned(name)),
            Source::Url(_) => false,
        };
        let is_settled = FAMILY.contains(&name)
            || first_phase.excluded.contains(name)
            || first_phase.line_of(name).and_then(RequirementLine::url).is_some();
        is_ours_to_replace && !is_settled
    };
    let (moved, installed): (Vec<&Locked>, Vec<&Locked>) =
        env.installed.iter().filter(is_in_question).partition(|package| breaks_its_pin(package, sources));

    let offers = Offers { terms: first_phase.terms.clone(), python: plan.python, resolver };
    let mut offered = offers.of(&installed.iter().filter_map(|package| package.pin()).collect::<Vec<_>>())?;
    let lacking = installed.iter().filter(|package| offered.iter().all(|other| other.name != package.name));
    let any_version: Vec<Requirement> = lacking.filter_map(|package| package.name.parse().ok()).collect();
    offered.extend(offers.of(&any_version)?);
    let gives_way = |package: &&Locked| {
        offered.iter().any(|other| other.name == package.name && must_give_way(package, other, sources))
    };
    Ok(installed.into_iter().filter(gives_way).chain(moved).map(|package| package.name.clone()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lock::Artifact;
    use crate::sources::Location;

    /// `from` is an index's name, and then the hash if the index gives one.
    fn package(from: &str) -> Locked {
        let (index, hash) = from.split_once(' ').map_or((from, None), |(index, hash)| (index, Some(hash)));
        let folder = if index == "pypi" { format!("ab/cd/{}", "e".repeat(60)) } else { "files".to_owned() };
        let mut file = File { url: Some(format!("https://{index}.test/{folder}/a.whl")), ..File::default() };
        file.hashes.sha256 = hash.map(str::to_owned);
        Locked {
            source: Source::Index(format!("https://{index}.test/simple/")),
            artifact: Artifact::Files { wheels: vec![file], sdist: None },
            ..Locked::new("a", "1".parse().ok())
        }
    }

    #[test]
    fn a_package_gives_way_only_to_another_file_from_a_source_that_outranks_its_own() {
        let index = |name: &str| Location::new(&*format!("https://{name}.test/simple"), NamedBy::Project);
        let sources = SourceSet {
            first_indexes: vec![index("lab")],
            default_index: Some(index("main")),
            ..SourceSet::default()
        };
        for (installed, offered, expected) in [
            ("main", "lab", true),
            ("pypi 1", "lab 2", true),
            ("gone", "main", true),
            ("pypi 1", "lab 1", false),
            ("lab", "lab", false),
            ("lab", "main", false),
            ("gone", "pypi", false),
        ] {
            let found = must_give_way(&package(installed), &package(offered), &sources);
            assert_eq!(found, expected, "{installed} to {offered}");
        }
    }
}
