//! The indexes that uv, poetry and pipenv list in TOML, and the packages that are tied to one.

use std::path::PathBuf;

use super::reader::{Reader, joined};
use super::toml_file::Node;
use super::{PackageSource, Route, is_torch_index};
use crate::catalog::FAMILY;
use crate::credentials::{has_unescaped_login, with_named_login};
use crate::msg;
use crate::problem::Result;
use crate::requirement::normalize;
use crate::source_url::SourceUrl;

const LOGIN_VARIABLES: [&str; 2] = ["UV_INDEX_", "POETRY_HTTP_BASIC_"];

/// The entry of this list that `name` names.
pub(super) fn named<'a>(indexes: Node<'a>, name: Node) -> Option<Node<'a>> {
    let name = name.as_str()?;
    let is_it = |index: &Node| index.get("name").as_str().is_some_and(|own| own.eq_ignore_ascii_case(name));
    indexes.items().into_iter().find(is_it)
}

/// `index` is a URL, or a table that holds one.
fn url_of(index: Node<'_>) -> Node<'_> {
    if index.get("url").exists() { index.get("url") } else { index }
}

fn local_path(index: Node) -> Result<PathBuf> {
    let written = url_of(index).string()?;
    let of_url = url::Url::parse(written).ok().and_then(|url| url.to_file_path().ok());
    Ok(of_url.unwrap_or_else(|| joined(index.text.folder(), written)))
}

impl Reader<'_> {
    /// With the login that variables give it.
    fn remote_url(&self, index: Node) -> Result<Option<String>> {
        let written = url_of(index).string()?;
        if has_unescaped_login(written) {
            return Err(url_of(index).malformed(msg!("url-login-unescaped")));
        }
        let url = url::Url::parse(written).ok().filter(|url| url.scheme().starts_with("http"));
        Ok(url.map(String::from).map(|url| {
            let with_login = |prefix: &&str| {
                with_named_login(&url, prefix, index.get("name").as_str()?, |name| self.files.variable(name))
            };
            LOGIN_VARIABLES.iter().find_map(with_login).unwrap_or(url.clone())
        }))
    }

    fn add_at(&mut self, source: PackageSource, index: Node) {
        let url = url_of(index);
        self.add_source(source, url.text.origin(url.line()));
    }

    pub(super) fn add_index(&mut self, index: Node, kind: fn(SourceUrl) -> PackageSource) -> Result<()> {
        if let Some(url) = self.remote_url(index)? {
            self.add_at(kind(self.source_url(url)), index);
            return Ok(());
        }
        let path = local_path(index)?;
        let source = kind(self.source_url(path.display().to_string()));
        if matches!(source, PackageSource::Links(_)) && self.files.kind(&path).is_some() {
            self.add_at(source, index);
        }
        Ok(())
    }

    pub(super) fn add_route(&mut self, package: &str, marker: Option<&str>, index: Node) -> Result<()> {
        let package = normalize(package);
        // Which build of torch is for us to choose.
        if FAMILY.contains(&package.as_str()) {
            return self.add_index(index, PackageSource::ExtraIndex);
        }
        let local = url::Url::from_file_path(local_path(index)?).ok().map(String::from);
        let url = self.remote_url(index)?.or(local);
        let url = self.source_url(url.ok_or_else(|| index.malformed(msg!("project-needs-string")))?);
        let is_flat = index.get("format").as_str() == Some("flat");
        let marker = marker.map(str::to_owned);
        self.add_at(PackageSource::Route(Route { package, marker, url, is_flat }), index);
        Ok(())
    }

    /// `uv` is the table `tool.uv`, and `of_torch` its sources for torch.
    pub(super) fn read_uv_indexes(&mut self, uv: Node, of_torch: &[Node]) -> Result<()> {
        // With no extra chosen, the one for a GPU still tells which build the author used.
        for index in of_torch.iter().filter_map(|source| named(uv.get("index"), source.get("index"))) {
            if index.get("url").as_str().is_some_and(is_torch_index) {
                self.add_index(index, PackageSource::ExtraIndex)?;
            }
        }
        let searches_all = uv.get("index-strategy").as_str().is_some_and(|how| how.starts_with("unsafe"));
        let extra = if searches_all { PackageSource::ExtraIndex } else { PackageSource::FirstIndex };
        for index in uv.get("index").items().into_iter().filter(|index| !index.get("explicit").is_true()) {
            let kind = match index.get("format").as_str() {
                Some("flat") => PackageSource::Links,
                _ if index.get("default").is_true() => PackageSource::Index,
                _ => extra,
            };
            self.add_index(index, kind)?;
        }
        let (main, links) = (PackageSource::Index as fn(_) -> _, PackageSource::Links as fn(_) -> _);
        for (key, kind) in [("index-url", main), ("extra-index-url", extra), ("find-links", links)] {
            uv.get(key).items().into_iter().try_for_each(|url| self.add_index(url, kind))?;
        }
        Ok(())
    }
}
