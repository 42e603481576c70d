//! The folders in uv's cache into which a uv of ours is unpacking. One that is stopped leaves them behind.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;

use super::OwnedPath;
use crate::{disk, places};

pub(crate) struct Unpacking {
    cache: PathBuf,
    /// Those from before our uv began are another's.
    older: Vec<PathBuf>,
    sizes: BTreeMap<PathBuf, u64>,
    claimed: BTreeSet<PathBuf>,
}

fn is_temporary(folder: &Path) -> bool {
    places::file_name(folder).starts_with(".tmp")
}

impl Unpacking {
    /// Before uv starts.
    pub fn in_cache(cache: &Path) -> Self {
        let cache = cache.canonicalize().unwrap_or_else(|_| cache.to_owned());
        Self { older: places::entries(&cache), cache, sizes: BTreeMap::new(), claimed: BTreeSet::new() }
    }

    fn is_new(&self, folder: &PathBuf) -> bool {
        is_temporary(folder) && !self.older.contains(folder)
    }

    /// The bytes in them, and how many came since the last call. `None` if there is no such folder.
    pub fn measure(&mut self) -> Option<(u64, u64)> {
        let mut folders = places::entries(&self.cache);
        folders.retain(|folder| self.is_new(folder));
        let with_size = |folder: PathBuf| {
            let bytes = disk::usage(&folder).bytes;
            (folder, bytes)
        };
        let before = std::mem::replace(&mut self.sizes, folders.into_iter().map(with_size).collect());
        let gained = self
            .sizes
            .iter()
            .map(|(folder, size)| size.saturating_sub(before.get(folder).copied().unwrap_or(0)));
        (!self.sizes.is_empty()).then(|| (self.sizes.values().sum(), gained.sum()))
    }

    /// Another uv may share the cache, so a folder is ours only if our child has a file open in it. Only Linux
    /// tells that.
    pub fn claim(&mut self, child: u32) {
        for descriptor in places::entries(Path::new(&format!("/proc/{child}/fd"))) {
            let Ok(file) = descriptor.read_link() else { continue };
            let top = file.strip_prefix(&self.cache).ok().and_then(|within| within.iter().next());
            if let Some(folder) = top.map(|top| self.cache.join(top)).filter(|folder| self.is_new(folder)) {
                self.claimed.insert(folder);
            }
        }
    }

    /// Once the child has ended. Freeing gigabytes takes a while, so it is done beside other work.
    pub fn remove_leftovers(self) -> Removal {
        let remove = move || {
            for folder in self.claimed {
                let _ = OwnedPath(folder).remove();
            }
        };
        Removal(std::thread::Builder::new().spawn(remove).ok())
    }
}

/// Dropping it waits for the end.
pub(crate) struct Removal(Option<JoinHandle<()>>);

impl Drop for Removal {
    fn drop(&mut self) {
        let _ = self.0.take().map(JoinHandle::join);
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn only_a_new_folder_that_the_child_writes_to_is_removed() {
        let cache = tempfile::tempdir().unwrap();
        let write = |folder: &str| {
            let path = cache.path().join(folder).join("library");
            crate::store::replace(&path, "four").unwrap();
            std::fs::File::open(path).unwrap()
        };
        let _older = write(".tmpOlder");
        let mut unpacking = Unpacking::in_cache(cache.path());
        assert_eq!(unpacking.measure(), None);
        let _open = [write(".tmpOurs"), write("archive")];
        drop(write(".tmpOthers"));
        assert_eq!([unpacking.measure(), unpacking.measure()], [Some((8, 8)), Some((8, 0))]);
        unpacking.claim(std::process::id());
        drop(unpacking.remove_leftovers());
        assert_eq!(
            places::entries(cache.path()),
            [".tmpOlder", ".tmpOthers", "archive"].map(|name| cache.path().join(name))
        );
    }
}
