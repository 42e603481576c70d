//! A package that is half installed has no record in the env yet. Its installer's cache, where it lies
//! unpacked, tells which files are its.

use std::path::{Path, PathBuf};

use super::{OwnedPath, tree};
use crate::places;

/// mamba 2 sorts packages into folders by their address.
const DEEPEST_CONDA_PACKAGE: usize = 8;
const LARGEST_WITH_PREFIX: u64 = 64 << 20;

enum Package {
    /// Its files go into site-packages: a wheel, or a conda package for any Python.
    ForSite(PathBuf),
    ForRoot(PathBuf),
}

pub struct Unpacked {
    /// The one that was last of use comes first.
    packages: Vec<Package>,
}

fn find_conda_packages(folder: &Path, depth: usize, found: &mut Vec<Package>) {
    if folder.join("info/index.json").is_file() {
        found.push(Package::ForRoot(folder.to_owned()));
        if folder.join("site-packages").is_dir() {
            found.push(Package::ForSite(folder.join("site-packages")));
        }
    } else if depth > 0 {
        for entry in places::entries(folder) {
            find_conda_packages(&entry, depth - 1, found);
        }
    }
}

/// conda writes the env's path into some files as it links them.
fn names_the_env(path: &Path, root: &Path) -> bool {
    let is_readable =
        path.symlink_metadata().is_ok_and(|found| found.is_file() && found.len() < LARGEST_WITH_PREFIX);
    let prefix = root.as_os_str().as_encoded_bytes();
    is_readable
        && std::fs::read(path).is_ok_and(|bytes| bytes.windows(prefix.len()).any(|part| part == prefix))
}

impl Unpacked {
    pub fn in_caches<'a>(
        uv: impl Iterator<Item = &'a PathBuf>,
        conda: impl Iterator<Item = &'a PathBuf>,
    ) -> Self {
        let buckets = uv.flat_map(|cache| places::entries(cache));
        let archives = buckets.filter(|bucket| places::file_name(bucket).starts_with("archive-v"));
        let mut packages: Vec<Package> =
            archives.flat_map(|bucket| places::entries(&bucket)).map(Package::ForSite).collect();
        for cache in conda {
            find_conda_packages(cache, DEEPEST_CONDA_PACKAGE, &mut packages);
        }
        Self { packages }
    }

    /// A package must have a file at the same place with the same bytes, or more of them: a copy can be cut short.
    pub fn claim(&mut self, root: &Path, file: &Path) -> Option<OwnedPath> {
        let in_site: PathBuf = file.iter().skip_while(|part| *part != "site-packages").skip(1).collect();
        let path = root.join(file);
        let is_from = |original: PathBuf| {
            tree::same_content(&path, &original)
                || path.read_link().is_ok_and(|target| target == original)
                || original.is_file()
                    && !path.is_symlink()
                    && tree::is_start_of(&path, &original).unwrap_or(false)
        };
        let place = self.packages.iter().position(|package| match package {
            Package::ForSite(folder) => super::is_in_site_packages(file) && is_from(folder.join(&in_site)),
            Package::ForRoot(folder) => {
                is_from(folder.join(file)) || folder.join(file).is_file() && names_the_env(&path, root)
            }
        })?;
        self.packages[..=place].rotate_right(1);
        Some(OwnedPath(path))
    }
}
