//! Following torch's metadata to the packages that must come from the PyTorch index with it.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::catalog::FAMILY;
use crate::export::lock::File;
use crate::listing::NoAnswer;
use crate::machine::Platform;
use crate::project::neighbours::is_cuda_library;
use crate::python::PythonVersion;
use crate::requirement::{Markers, Requirement};
use crate::select::admits;
use crate::version::{MajorMinor, Operator, Variant, show_specifiers};
use crate::wheel::{Wheel, release_at};

/// One variant's part of the index. Each question is about many things, so that they are asked at once.
pub trait Index {
    /// The URLs of these packages' files.
    fn files(&self, names: &[&str]) -> Result<Vec<String>, NoAnswer>;
    /// Of all its packages.
    fn names(&self) -> Result<Vec<String>, NoAnswer>;
    /// What each file requires. `None` where that cannot be read without the whole of a wheel.
    fn requirements(&self, urls: &[&str]) -> Vec<Option<Vec<Requirement>>>;
}

pub struct Follower<'a> {
    pub index: &'a dyn Index,
    pub variant: &'a Variant,
    pub platform: Platform,
    pub glibc: Option<MajorMinor>,
    pub python: PythonVersion,
    /// Whether the user's other sources have a wheel for each of these requirements.
    pub are_met_elsewhere: &'a dyn Fn(&[Requirement]) -> bool,
    /// Whether the project itself says where this package comes from.
    pub is_settled: &'a dyn Fn(&str) -> bool,
}

#[derive(Default)]
struct Walk {
    links: Vec<String>,
    /// Files whose requirements are yet to be read, each with the extras that are asked of it.
    unread: Vec<(String, Vec<String>)>,
    seen: BTreeSet<(String, Vec<String>)>,
    /// Requirements that the other sources are to meet, if they can.
    open: Vec<Requirement>,
}

impl Walk {
    /// `files` has the newest first. The resolver chooses among them, since the project may have a say.
    fn take(&mut self, need: &Requirement, files: Vec<String>) {
        self.unread.extend(files.first().map(|newest| (newest.clone(), need.extras())));
        for file in files {
            if !self.links.contains(&file) {
                self.links.push(file);
            }
        }
    }
}

/// torch pins what it was built with. NVIDIA's libraries are the same files on every index.
fn is_built_with_torch(need: &Requirement) -> bool {
    let pins = [Operator::Equal, Operator::EqualStar, Operator::ExactEqual, Operator::TildeEqual];
    need.specifiers().iter().any(|specifier| pins.contains(specifier.operator()))
        && !is_cuda_library(need.name())
}

/// Whether a file of the same version on PyPI may be another build. Pure Python has only one.
fn is_own_build(url: &str) -> bool {
    let is_copy = File { url: Some(url.to_owned()), ..File::default() }.is_on_pypi();
    !is_copy && Wheel::at_url(url).is_none_or(|wheel| wheel.version.is_local() || !wheel.is_pure())
}

/// Without its marker, which has been weighed, and may name an extra that only its owner has.
fn unconditional(need: &Requirement) -> Option<Requirement> {
    let extras = need.extras().join(",");
    format!("{}[{extras}]{}", need.name(), show_specifiers(need.specifiers())).parse().ok()
}

impl Follower<'_> {
    /// The best file of each release that meets the requirement, the newest release first.
    fn fitting(&self, need: &Requirement, files: &[String]) -> Vec<String> {
        let rank = |url: &String| {
            let (name, version) = release_at(url)?;
            let wheel = Wheel::at_url(url);
            let fits = wheel.as_ref().is_none_or(|wheel| {
                wheel.fits_python(self.python)
                    && wheel.fits_platform(self.platform)
                    && wheel.glibc() <= self.glibc
            });
            let is_wanted = fits && name == need.name() && admits(need.specifiers(), &version);
            let is_in_folder = super::folder_of(url).is_some();
            is_wanted.then(|| (version, is_in_folder, wheel.map(|wheel| wheel.glibc()), url.clone()))
        };
        let mut ranked: Vec<_> = files.iter().filter_map(rank).map(Reverse).collect();
        ranked.sort();
        ranked.dedup_by(|one, other| one.0.0 == other.0.0);
        ranked.into_iter().map(|Reverse((.., url))| url).collect()
    }

    fn files_of(&self, needs: &[Requirement]) -> Result<Vec<String>, NoAnswer> {
        let names: BTreeSet<&str> = needs.iter().map(Requirement::name).collect();
        self.index.files(&Vec::from_iter(names))
    }

    /// A source archive may choose its requirements as it is built, as `rocm` does among the `rocm-sdk-*`
    /// wheels of its own version.
    fn parts_of(&self, source_archive: &str) -> Result<Vec<Requirement>, NoAnswer> {
        let Some((name, version)) = release_at(source_archive) else { return Ok(Vec::new()) };
        let (names, prefix) = (self.index.names()?, format!("{name}-"));
        let parts = names.iter().filter(|other| other.starts_with(&prefix));
        Ok(parts.filter_map(|part| format!("{part}=={version}").parse().ok()).collect())
    }

    /// For a torch whose metadata cannot be read: every triton that it might need.
    fn take_tritons(&self, walk: &mut Walk) -> Result<(), NoAnswer> {
        let names = if self.variant.cuda().is_some() { &["triton"] } else { self.variant.own_tritons() };
        let unsettled = names.iter().filter(|name| !(self.is_settled)(name));
        let needs: Vec<Requirement> = unsettled.map(|name| Requirement::own(name)).collect();
        let files = self.files_of(&needs)?;
        walk.links.extend(needs.iter().flat_map(|need| self.fitting(need, &files)));
        Ok(())
    }

    /// The requirements of the unread files that apply here, and have not come up before.
    fn read(&self, walk: &mut Walk) -> Result<Vec<Requirement>, NoAnswer> {
        let (unread, markers) = (std::mem::take(&mut walk.unread), Markers::new(self.platform, self.python));
        let urls: Vec<&str> = unread.iter().map(|(url, _)| url.as_str()).collect();
        let mut needs = Vec::new();
        for ((url, extras), declared) in unread.iter().zip(self.index.requirements(&urls)) {
            match Wheel::at_url(url) {
                None => needs.extend(self.parts_of(url)?),
                Some(wheel) if wheel.name == FAMILY[0] && declared.is_none() => self.take_tritons(walk)?,
                Some(_) => {}
            }
            let applies =
                |need: &&Requirement| need.url().is_none() && need.applies_with_extras(&markers, extras);
            needs.extend(declared.iter().flatten().filter(applies).filter_map(unconditional));
        }
        needs.retain(|need| !FAMILY.contains(&need.name()) && !(self.is_settled)(need.name()));
        needs.retain(|need| {
            walk.seen.insert((need.name().to_owned() + &show_specifiers(need.specifiers()), need.extras()))
        });
        Ok(needs)
    }

    fn take_own_builds(&self, walk: &mut Walk) -> Result<(), NoAnswer> {
        let (pinned, others): (Vec<_>, Vec<_>) = self.read(walk)?.into_iter().partition(is_built_with_torch);
        walk.open.extend(others);
        let mut files = self.files_of(&pinned)?;
        files.retain(|url| is_own_build(url));
        for need in pinned {
            match self.fitting(&need, &files) {
                none if none.is_empty() => walk.open.push(need),
                fitting => walk.take(&need, fitting),
            }
        }
        Ok(())
    }

    fn take_what_others_lack(&self, walk: &mut Walk) -> Result<(), NoAnswer> {
        let open = std::mem::take(&mut walk.open);
        if open.is_empty() || (self.are_met_elsewhere)(&open) {
            return Ok(());
        }
        let files = self.files_of(&open)?;
        for need in open {
            let fitting = self.fitting(&need, &files);
            if !fitting.is_empty() && !(self.are_met_elsewhere)(std::slice::from_ref(&need)) {
                walk.take(&need, fitting);
            }
        }
        Ok(())
    }

    /// The further files that these wheels need from the index: the builds that they pin, and whatever no other
    /// source has.
    pub fn follow(&self, wheels: &[String]) -> Result<Vec<String>, NoAnswer> {
        let unread = wheels.iter().map(|url| (url.clone(), Vec::new())).collect();
        let mut walk = Walk { unread, ..Walk::default() };
        while !walk.unread.is_empty() {
            self.take_own_builds(&mut walk)?;
            if walk.unread.is_empty() {
                self.take_what_others_lack(&mut walk)?;
            }
        }
        Ok(walk.links)
    }
}
