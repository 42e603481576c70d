//! An unfinished download is kept so that it can resume. One that nobody comes back for must not stay for good.

use std::path::Path;
use std::time::Duration;

use super::File;
use crate::{owned, places};

const RESUMABLE_FOR: Duration = Duration::from_hours(7 * 24);

/// Whether nothing has written to it for so long that its work was given up.
pub(crate) fn is_abandoned(path: &Path) -> bool {
    let modified = path.symlink_metadata().and_then(|found| found.modified());
    modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > RESUMABLE_FOR))
}

/// For the folder of downloads in the cache, all of which is ours.
pub(super) fn sweep(folder: &Path, wanted: &[&str]) {
    for entry in places::entries(folder) {
        let name = places::file_name(&entry);
        if entry.is_dir() && !entry.is_symlink() {
            if is_abandoned(&entry) {
                sweep(&entry, &[]);
                owned::remove_if_empty(&entry);
            }
            continue;
        }
        let name = name.strip_prefix('.').map_or(Some(name), |hidden| hidden.strip_suffix(".part"));
        if let Some(name) = name.filter(|name| !wanted.contains(name) && is_abandoned(&entry)) {
            File { name: name.to_owned(), ..File::default() }.discard(folder);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_download_that_was_given_up_goes() {
        let folder = tempfile::tempdir().unwrap();
        let long_ago = std::time::SystemTime::now() - 2 * RESUMABLE_FOR;
        for name in [".old.whl.part", ".old.whl.pieces", "whole.whl", ".wanted.whl.part"] {
            std::fs::File::create(folder.path().join(name)).unwrap().set_modified(long_ago).unwrap();
        }
        std::fs::write(folder.path().join(".fresh.whl.part"), "").unwrap();
        sweep(folder.path(), &["wanted.whl"]);
        let left = [".fresh.whl.part", ".wanted.whl.part"].map(|name| folder.path().join(name));
        assert_eq!(places::entries(folder.path()), left);
    }
}
