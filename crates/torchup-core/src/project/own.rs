//! A project's own builds of the torch family: wheels and forks that a line names by their place.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use super::reader::Reader;
use super::{Origin, Project};
use crate::catalog::FAMILY;
use crate::export::lock::File;
use crate::requirement::{Markers, Requirement};
use crate::wheel::Wheel;

#[derive(Debug, Clone)]
pub struct OwnBuild {
    pub name: String,
    /// `None` for source code.
    pub wheel: Option<Wheel>,
    pub origin: Origin,
}

/// Whether this URL is of a wheel that PyTorch published: on its index, on a mirror of that, or on PyPI.
pub fn is_stock_wheel(url: &str) -> bool {
    let host = url.split('/').nth(2).unwrap_or_default();
    let is_on_index = host == "pytorch.org"
        || host.ends_with(".pytorch.org")
        || ["/pytorch-wheels/", "/pytorch/whl/"].iter().any(|folder| url.contains(folder));
    url.starts_with("http")
        && (is_on_index || File { url: Some(url.to_owned()), ..File::default() }.is_on_pypi())
}

fn is_own(need: &Requirement) -> bool {
    FAMILY.contains(&need.name()) && need.url().is_some()
}

impl Project {
    pub fn may_have_own_build(&self) -> bool {
        let mut needs = self.overrides.iter().chain(&self.requirements).chain(&self.constraints);
        needs.any(|need| is_own(&need.value)) || self.trees.iter().any(|tree| tree.value.name.is_some())
    }

    /// The line that names the project's own build of a member of the family.
    pub fn own_line(&self, name: &str, markers: &Markers) -> Option<&super::Located<Requirement>> {
        let mut needs = self.overrides.iter().chain(&self.requirements).chain(&self.constraints);
        needs.find(|need| need.value.name() == name && is_own(&need.value) && need.value.applies(markers))
    }

    pub fn own_builds(&self, markers: &Markers) -> Vec<OwnBuild> {
        let build = |name: &str| {
            let of_line = self
                .own_line(name, markers)
                .map(|need| (need.value.url().and_then(|url| Wheel::at_url(url.expose())), &need.origin));
            let mut trees = self.trees.iter().filter(|tree| tree.value.condition.applies(markers));
            let of_tree =
                || Some((None, &trees.find(|tree| tree.value.name.as_deref() == Some(name))?.origin));
            let (wheel, origin) = of_line.or_else(of_tree)?;
            Some(OwnBuild { name: name.to_owned(), wheel, origin: origin.clone() })
        };
        FAMILY.into_iter().filter_map(build).collect()
    }

    /// The URLs of its own wheels of torch, for any Python.
    pub fn own_torch_urls(&self) -> impl Iterator<Item = &str> {
        let needs = self.overrides.iter().chain(&self.requirements).chain(&self.constraints);
        needs
            .filter(|need| need.value.name() == FAMILY[0])
            .filter_map(|need| Some(need.value.url()?.expose()))
    }
}

impl Reader<'_> {
    /// The member of the family that this folder is a fork of, by the name in its build files.
    pub(super) fn family_name_in(&self, folder: &Path) -> Option<String> {
        // Their own setup.py reads the name from a variable, with this as the default.
        static NAME: LazyLock<Regex> = LazyLock::new(|| {
            let before = r#"(?:(?:^|setup\(|,)\s*name\s*=|PACKAGE_NAME["'],)"#;
            Regex::new(&format!(r#"(?m-u){before}\s*["'](torch|torchvision|torchaudio)["']"#))
                .expect("a fixed pattern")
        });
        let read = |name: &str| self.files.read(&folder.join(name)).unwrap_or_default();
        let manifest: toml::Table = read("pyproject.toml").parse().unwrap_or_default();
        match manifest.get("project").and_then(|project| project.get("name")?.as_str()) {
            Some(name) => FAMILY.contains(&name).then(|| name.to_owned()),
            None => Some(NAME.captures(&read("setup.py"))?[1].to_owned()),
        }
    }
}
