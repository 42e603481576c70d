//! Which file an installed package came from, and whether its name and version lead an installer back there.

use super::Sources;
use super::lock::File;
use crate::credentials::{bare, is_same_origin};
use crate::lock::{Locked, Source};
use crate::message::Message;
use crate::problem::Problem;
use crate::wheel::Wheel;
use crate::{msg, text};

/// Why no file is known to hold what the env has of a package.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Doubt {
    /// These files differ from the package's RECORD.
    Edited(Vec<String>),
    /// The file at this location differs from the env in these files.
    Differs {
        location: String,
        files: Vec<String>,
    },
    Unreadable {
        location: String,
    },
    /// The folder that it was built from has changed, or is gone.
    TreeChanged {
        path: String,
    },
    NotFound,
}

impl Doubt {
    fn message(&self, package: &str) -> Message {
        match self {
            Self::Edited(files) => {
                msg!("export-doubt-edited", package = package, files = text::some_of(files))
            }
            Self::Differs { location, files } => {
                msg!(
                    "export-doubt-differs",
                    package = package,
                    url = bare(location),
                    files = text::some_of(files)
                )
            }
            Self::Unreadable { location } => {
                msg!("export-doubt-unreadable", package = package, url = bare(location))
            }
            Self::TreeChanged { path } => msg!("export-doubt-tree", package = package, path = path),
            Self::NotFound => msg!("export-doubt-not-found", package = package),
        }
    }
}

/// The refusal to export these packages. `is_condas` says which of them conda installed.
pub fn problem_of_doubts(doubts: &[(String, Doubt)], is_condas: impl Fn(&str) -> bool) -> Option<Problem> {
    let names = text::some_of(doubts.iter().map(|(name, _)| name));
    let mut problem = Problem::failed(msg!("export-unconfirmed", packages = names));
    for (name, doubt) in doubts {
        problem = problem.detail(doubt.message(name));
        let hints = match doubt {
            _ if is_condas(name) => vec![msg!("export-unconfirmed-conda-hint")],
            Doubt::Edited(_) => vec![msg!("export-unconfirmed-bundle-hint")],
            Doubt::TreeChanged { .. } => {
                vec![msg!("export-unconfirmed-tree-hint"), msg!("export-unconfirmed-bundle-hint")]
            }
            _ => vec![msg!("export-sources-hint"), msg!("export-unconfirmed-bundle-hint")],
        };
        for hint in hints {
            if !problem.hints.contains(&hint) {
                problem.hints.push(hint);
            }
        }
    }
    (!doubts.is_empty()).then_some(problem)
}

/// Of a release's files, those that an installed package with these tags may have come from. A wheel's own
/// tags are not always those of its name: torch's say `linux_x86_64`.
pub fn likely_files<'a>(files: impl IntoIterator<Item = &'a File>, tags: &[String]) -> Vec<&'a File> {
    // A build on this machine gives no manylinux wheel.
    let is_published = tags.iter().any(|tag| tag.contains("manylinux"));
    let all: Vec<&File> = files.into_iter().filter(|file| file.wheel().is_some() || !is_published).collect();
    let is_tagged =
        |file: &&File| file.wheel().is_some_and(|wheel| tags.iter().any(|tag| wheel.has_tag(tag)));
    let tagged: Vec<&File> = all.iter().copied().filter(is_tagged).collect();
    if tagged.is_empty() { all } else { tagged }
}

/// How surely a pin, with the sources that an export names, leads to a package's own file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum PinReach {
    /// It leads to a namesake, or nowhere.
    Elsewhere,
    /// uv takes the file. pip knows no order among sources, and may take a namesake.
    WithUv,
    Always,
}

/// What the sources hold, and the user's own indexes, which an export does not name.
#[derive(Debug, Clone, Default)]
pub struct Offers {
    /// The wheels that fit, on the export's pages of links and in its folders.
    pub linked: Vec<Wheel>,
    pub main_index: Option<String>,
    pub other_indexes: Vec<String>,
}

fn is_under(location: &str, url: &str) -> bool {
    bare(location).strip_prefix(bare(url).trim_end_matches('/')).is_some_and(|rest| rest.starts_with('/'))
}

fn is_same_url(one: &str, other: &str) -> bool {
    let plain = |url: &str| {
        percent_encoding::percent_decode_str(bare(url).trim_end_matches('/')).decode_utf8_lossy().into_owned()
    };
    plain(one) == plain(other)
}

fn is_file(wheel: &Wheel, file: &File) -> bool {
    let hash = wheel.location.split_once("#sha256=").map(|(_, hash)| hash);
    match hash.zip(file.hashes.sha256.as_deref()) {
        Some((listed, own)) => listed.eq_ignore_ascii_case(own),
        None => is_same_url(&wheel.location, file.location()),
    }
}

impl Sources {
    /// Whether the package's files lie on the PyTorch index that the export names.
    pub fn has_on_torch_index(&self, package: &Locked) -> bool {
        let is_there = |index: &String| package.files().any(|file| is_under(file.location(), index));
        self.torch_index.as_ref().is_some_and(is_there)
    }

    pub fn reach_of_pin(&self, package: &Locked, offers: &Offers) -> PinReach {
        let is_namesake =
            |wheel: &&Wheel| wheel.name == package.name && Some(&wheel.version) == package.version.as_ref();
        let namesakes: Vec<&Wheel> = offers.linked.iter().filter(is_namesake).collect();
        if !namesakes.iter().all(|wheel| package.files().any(|file| is_file(wheel, file))) {
            return PinReach::Elsewhere;
        }
        // No public index serves a labelled version.
        let is_labelled = package.version.as_ref().is_some_and(crate::version::Version::is_local);
        if !namesakes.is_empty() {
            return if self.no_index || is_labelled { PinReach::Always } else { PinReach::WithUv };
        }
        if is_labelled
            && crate::catalog::FAMILY.contains(&package.name.as_str())
            && self.has_on_torch_index(package)
        {
            return PinReach::Always;
        }
        let Some(file) = package.files().next().filter(|_| !self.no_index) else {
            return PinReach::Elsewhere;
        };
        let main = offers.main_index.as_deref();
        let is_from = |url: &str| match &package.source {
            Source::Index(index) => is_same_url(index, url),
            _ => {
                is_same_origin(file.location(), url)
                    && !main.is_some_and(|main| is_under(file.location(), main))
            }
        };
        match &package.source {
            Source::Link | Source::Url(_) => PinReach::Elsewhere,
            _ if self.index_pins.iter().any(|pin| pin.package == package.name) => PinReach::WithUv,
            _ if file.is_on_pypi() => PinReach::Always,
            _ if self.extra_indexes.iter().any(|url| is_from(url)) => PinReach::WithUv,
            Source::Index(_) if main.is_some_and(is_from) => PinReach::Always,
            Source::Unknown if !offers.other_indexes.iter().any(|url| is_from(url)) => PinReach::Always,
            _ => PinReach::Elsewhere,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::lock::Artifact;

    const MAIN: &str = "http://main.test/simple";
    const LAB: &str = "http://lab.test/simple";
    const NAME: &str = "ours-1.0-py3-none-any.whl";

    fn file(url: &str) -> File {
        File { url: Some(url.to_owned()), ..File::default() }
    }

    fn from(source: Source, folder: &str) -> Locked {
        let artifact = Artifact::Files { wheels: vec![file(&format!("{folder}/{NAME}"))], sdist: None };
        Locked { source, artifact, ..Locked::new("ours", "1.0".parse().ok()) }
    }

    fn offers(folders: &[&str]) -> Offers {
        let linked = folders.iter().filter_map(|folder| Wheel::at_url(&format!("{folder}/{NAME}"))).collect();
        Offers { linked, main_index: Some(MAIN.into()), other_indexes: vec![LAB.into()] }
    }

    #[test]
    fn a_pin_stands_only_where_it_leads_to_the_same_file() {
        use PinReach::{Always, Elsewhere, WithUv};
        let (index, plain) = (|url: &str| Source::Index(url.into()), Sources::default());
        let folders_only = Sources { no_index: true, ..Sources::default() };
        let with_lab = Sources { extra_indexes: vec![format!("{LAB}/")], ..Sources::default() };
        let of_pypi = format!("http://mirror.test/packages/01/ab/{}", "c".repeat(60));
        for (package, sources, folders, expected) in [
            (from(index(MAIN), MAIN), &plain, &[][..], Always),
            (from(index("http://mirror.test/simple"), &of_pypi), &plain, &[], Always),
            (from(index(MAIN), MAIN), &plain, &["file:///other"], Elsewhere),
            (from(index(MAIN), MAIN), &folders_only, &[], Elsewhere),
            (from(index(LAB), LAB), &plain, &[], Elsewhere),
            (from(index(LAB), LAB), &with_lab, &[], WithUv),
            (from(Source::Unknown, MAIN), &with_lab, &[], Always),
            (from(Source::Unknown, LAB), &with_lab, &[], WithUv),
            (from(Source::Unknown, LAB), &plain, &[], Elsewhere),
            (from(Source::Link, "file:///mine"), &plain, &[], Elsewhere),
            (from(Source::Link, "file:///mine"), &plain, &["file:///mine"], WithUv),
            (from(Source::Link, "file:///mine"), &folders_only, &["file:///mine"], Always),
            (
                from(Source::Link, "file:///mine"),
                &folders_only,
                &["file:///mine", "file:///other"],
                Elsewhere,
            ),
        ] {
            assert_eq!(sources.reach_of_pin(&package, &offers(folders)), expected, "{package:?} {folders:?}");
        }
    }

    #[test]
    fn the_tags_narrow_the_files_unless_none_has_them() {
        let files =
            ["a-1-cp311-cp311-manylinux_2_17_x86_64.manylinux2014_x86_64.whl", "a-1-py2.py3-none-any.whl"]
                .into_iter()
                .chain(["a-1.tar.gz"])
                .map(file)
                .collect::<Vec<_>>();
        let likely = |tag: &str| likely_files(&files, &[tag.to_owned()]);
        assert_eq!(likely("cp311-cp311-manylinux2014_x86_64"), [&files[0]]);
        assert_eq!(likely("py3-none-any"), [&files[1]]);
        assert_eq!(likely("cp311-cp311-linux_x86_64").len(), 3);
        assert_eq!(likely("cp311-cp311-manylinux_2_28_x86_64").len(), 2);
    }

    proptest! {
        #![proptest_config(crate::seeded(128))]

        #[test]
        fn a_linked_namesake_always_rules_the_pin_out(kind in 0..3usize, no_index: bool, is_linked: bool) {
            let source = [Source::Link, Source::Unknown, Source::Index(MAIN.into())][kind].clone();
            let folders = if is_linked { &[MAIN, "file:///other"][..] } else { &["file:///other"] };
            let sources = Sources { no_index, ..Sources::default() };
            prop_assert_eq!(sources.reach_of_pin(&from(source, MAIN), &offers(folders)), PinReach::Elsewhere);
        }
    }
}
