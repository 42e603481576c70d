//! The pages of the PyTorch index, or of a copy of it. A copy may have a page for each package, a flat page
//! for each variant, or one flat page for all.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use torchup_core::catalog::FAMILY;
use torchup_core::listing::{FORBIDDEN, Listing, NoAnswer};
use torchup_core::mirror::relocated;
use torchup_core::requirement::{Requirement, normalize};
use torchup_core::sources::SourceSet;
use torchup_core::torch_index::{Index, folder_of, of_variant};
use torchup_core::version::Variant;
use torchup_core::wheel::{Link, Wheel, links_on_page, release_at};

use super::http::Client;
use super::metadata;
use crate::{clock, download, parallel};

pub const DEFAULT: &str = "https://download.pytorch.org/whl";

/// One variant's part of an index.
pub struct Pages<'a> {
    client: &'a Client,
    index: &'a str,
    variant: &'a Variant,
    rules: Option<&'a SourceSet>,
    was_forbidden: AtomicBool,
    flat: OnceLock<Result<Vec<Link>, NoAnswer>>,
}

impl<'a> Pages<'a> {
    pub fn new(client: &'a Client, index: &'a str, variant: &'a Variant) -> Self {
        Self {
            client,
            index,
            variant,
            rules: None,
            was_forbidden: AtomicBool::new(false),
            flat: OnceLock::new(),
        }
    }

    /// Has [`Index::files`] leave out what these sources' `exclude-newer` excludes.
    #[must_use]
    pub fn held_to(self, rules: &'a SourceSet) -> Self {
        Self { rules: Some(rules), ..self }
    }

    /// The index may be named by its flat page.
    fn root(&self) -> &str {
        match self.index.rsplit_once('/') {
            Some((root, page)) if page.contains(".htm") && root.contains("://") => root,
            _ => self.index,
        }
    }

    fn links(&self, url: &str) -> Result<Vec<Link>, NoAnswer> {
        let page = self.client.page(url);
        self.was_forbidden.fetch_or(page == Listing::Denied(FORBIDDEN), Ordering::Relaxed);
        Ok(page.absent_if_forbidden().answer()?.map(|html| links_on_page(&html, url)).unwrap_or_default())
    }

    fn on_project_pages(&self, names: &[&str]) -> Result<Vec<Link>, NoAnswer> {
        if self.root() != self.index {
            return Ok(Vec::new());
        }
        let of_package = |name: &str| {
            let mut links = self.links(&format!("{}/{}/{name}/", self.index, self.variant))?;
            links.retain(|link| release_at(&link.url).is_some_and(|(own, _)| own == name));
            Ok(links)
        };
        let pages: Result<Vec<Vec<Link>>, NoAnswer> =
            parallel::map(names.to_vec(), of_package).into_iter().collect();
        Ok(pages?.concat())
    }

    /// The family's wheels among these links, if torch is one of them.
    fn family(&self, links: &[Link]) -> Option<Vec<Wheel>> {
        let wheels = of_variant(links.iter().filter_map(Link::wheel).collect(), self.variant);
        wheels.iter().any(|wheel| wheel.name == FAMILY[0]).then_some(wheels)
    }

    /// The first flat page that has this variant.
    fn on_flat_page(&self) -> Result<&[Link], NoAnswer> {
        let find = || {
            if self.index == DEFAULT {
                return Ok(Vec::new());
            }
            let named = (self.root() != self.index).then(|| self.index.to_owned());
            let usual = [&format!("{}/", self.variant), "torch_stable.html", ""];
            for url in named.into_iter().chain(usual.map(|page| format!("{}/{page}", self.root()))) {
                let links = self.links(&url)?;
                if self.family(&links).is_some() {
                    return Ok(links);
                }
            }
            Ok(Vec::new())
        };
        self.flat.get_or_init(find).as_deref().map_err(NoAnswer::clone)
    }

    /// A mirror's pages are often copied word for word, and so link to where it copied them from.
    fn bring_back(&self, mut links: Vec<&mut String>) {
        if self.index == DEFAULT {
            return;
        }
        links.sort_by_cached_key(|link| release_at(link).map(|(_, version)| version));
        let mut samples =
            links.last().into_iter().chain(links.first()).filter_map(|link| relocated(link, self.root()));
        if samples.any(|url| download::identify(self.client, &url).is_some()) {
            for link in links {
                if let Some(own) = relocated(link, self.root()) {
                    *link = own;
                }
            }
        }
    }

    /// Whether the server shows us any page that every copy of the index has.
    fn lets_us_in(&self) -> bool {
        let has = |path: &str| self.client.page(&format!("{}/{path}", self.root())).is_found();
        ["cpu/torch/", "cpu/", ""].into_iter().any(has)
    }

    fn find_family(&self) -> Result<Option<Vec<Wheel>>, NoAnswer> {
        let names: Vec<&str> = FAMILY.iter().chain(self.variant.own_tritons()).copied().collect();
        match self.family(&self.on_project_pages(&names)?) {
            Some(wheels) => Ok(Some(wheels)),
            None => Ok(self.family(self.on_flat_page()?)),
        }
    }

    /// The wheels of torch, its companions and its own triton.
    pub fn list(&self) -> Listing<Vec<Wheel>> {
        match self.find_family() {
            Ok(Some(mut wheels)) => {
                self.bring_back(wheels.iter_mut().map(|wheel| &mut wheel.location).collect());
                Listing::Found(wheels)
            }
            Ok(None) if self.was_forbidden.load(Ordering::Relaxed) && !self.lets_us_in() => {
                Listing::Denied(FORBIDDEN)
            }
            Ok(None) => Listing::Absent,
            Err(failure) => failure.into(),
        }
    }
}

impl Index for Pages<'_> {
    fn files(&self, names: &[&str]) -> Result<Vec<String>, NoAnswer> {
        let mut links = self.on_project_pages(names)?;
        let name_of = |link: &Link| release_at(&link.url).map(|(name, _)| name).unwrap_or_default();
        let mut missing = names.to_vec();
        missing.retain(|name| links.iter().all(|link| name_of(link) != *name));
        if !missing.is_empty() {
            let is_wanted = |link: &&Link| {
                missing.contains(&name_of(link).as_str())
                    && folder_of(&link.url).is_none_or(|folder| folder == *self.variant)
            };
            links.extend(self.on_flat_page()?.iter().filter(is_wanted).cloned());
        }
        links.retain(|link| {
            let cutoff = self.rules.and_then(|rules| rules.exclude_newer(&name_of(link)));
            link.uploaded
                .as_ref()
                .zip(cutoff)
                .is_none_or(|(time, cutoff)| !clock::is_past_cutoff(time, cutoff))
        });
        let mut urls: Vec<String> = links.into_iter().map(|link| link.url).collect();
        self.bring_back(urls.iter_mut().collect());
        Ok(urls)
    }

    fn names(&self) -> Result<Vec<String>, NoAnswer> {
        let folder = self.links(&format!("{}/{}/", self.root(), self.variant))?;
        let name = |link: &Link| match link.url.strip_suffix('/') {
            Some(page) => page.rsplit('/').next().map(normalize),
            None => release_at(&link.url).map(|(name, _)| name),
        };
        Ok(folder.iter().chain(self.on_flat_page()?).filter_map(name).collect())
    }

    fn requirements(&self, urls: &[&str]) -> Vec<Option<Vec<Requirement>>> {
        parallel::map(urls.to_vec(), |url| metadata::requirements(self.client, url))
    }
}

/// A flat page of links, for `--find-links`.
pub fn links_page(urls: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let link =
        |url: &str| format!("<a href=\"{}\">wheel</a>\n", url.replace('&', "&amp;").replace('"', "%22"));
    urls.into_iter().map(|url| link(url.as_ref())).collect()
}
