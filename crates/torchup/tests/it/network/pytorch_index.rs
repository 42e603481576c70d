//! A PyTorch index as its makers publish it, from the files under a folder's `whl`. A variant's pages list
//! the root's files too. Their links are absolute and lead to a second host. A missing page is a 403.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use torchup_core::wheel::release_at;
use torchup_host::{places, store, wheelhouse};

use super::link::{Answer, Link};

pub struct PytorchIndex {
    /// For `--torch-index`.
    pub url: String,
    /// The host of the files.
    pub files: Link,
}

struct Bucket {
    whl: PathBuf,
    files_url: String,
    has_hashes: bool,
}

fn package_of(file: &Path) -> Option<String> {
    release_at(places::file_name(file)).map(|(name, _)| name)
}

impl Bucket {
    fn files_for(&self, variant: &str) -> Option<Vec<PathBuf>> {
        let folder = self.whl.join(variant);
        folder.is_dir().then(|| [places::entries(&folder), places::entries(&self.whl)].concat())
    }

    fn anchor(&self, file: &Path) -> String {
        let key = file.strip_prefix(&self.whl).unwrap().to_str().unwrap().replace('+', "%2B");
        let hash = format!("#sha256={}", store::sha256(std::fs::read(file).unwrap()));
        let fragment = if self.has_hashes { hash.as_str() } else { "" };
        let time = std::fs::read_to_string(crate::support::server::time_file(file)).unwrap_or_default();
        let name = places::file_name(file);
        format!(
            "<a href=\"{}/whl/{key}{fragment}\" data-core-metadata=\"true\"{time}>{name}</a><br/>\n",
            self.files_url
        )
    }

    fn page(&self, path: &str) -> Option<String> {
        let page: String = match path.strip_prefix("/whl/")?.split('/').collect::<Vec<_>>()[..] {
            [variant, ""] => {
                let names: BTreeSet<String> =
                    self.files_for(variant)?.iter().filter_map(|file| package_of(file)).collect();
                names.iter().map(|name| ["<a href=\"", name, "/\">", name, "</a><br/>\n"].concat()).collect()
            }
            [variant, name, ""] => {
                let mut files = self.files_for(variant)?;
                files.retain(|file| package_of(file).as_deref() == Some(name));
                files.iter().map(|file| self.anchor(file)).collect()
            }
            _ => return None,
        };
        (!page.is_empty()).then(|| format!("<!DOCTYPE html>\n<html><body>\n{page}</body></html>"))
    }
}

fn metadata(folder: &Path, path: &str) -> Option<String> {
    let wheel = folder.join(path.strip_suffix(".metadata")?.trim_start_matches('/').replace("%2B", "+"));
    let release: Vec<&str> = places::file_name(&wheel).split('-').take(2).collect();
    wheelhouse::read_member(&wheel, &format!("{}.dist-info/METADATA", release.join("-")))
}

impl PytorchIndex {
    pub fn start(folder: &Path, has_hashes: bool) -> Self {
        let [pages, files] = [(); 2].map(|()| Link::start(folder.to_owned()));
        let bucket = Bucket { whl: folder.join("whl"), files_url: files.url.clone(), has_hashes };
        pages.behave(move |request| {
            bucket.page(&request.path).map_or(Answer::Only("403 Forbidden".into()), Answer::Page)
        });
        let folder = folder.to_owned();
        files.behave(move |request| metadata(&folder, &request.path).map_or(Answer::Sound, Answer::Page));
        Self { url: format!("{}/whl", pages.url), files }
    }
}
