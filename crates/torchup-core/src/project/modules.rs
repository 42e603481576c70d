//! Which module stands for an installed package, and what a failure to import it means.

use std::collections::{BTreeMap, HashSet};

use crate::requirement::normalize;

/// Careless wheels ship these beside their own package.
const STRAYS: [&str; 10] =
    ["test", "tests", "docs", "doc", "examples", "example", "scripts", "benchmarks", "setup", "bin"];

/// The one named like the package, or else the largest. `files` are relative to site-packages, with `/`.
pub fn main_module(package: &str, files: &[&str]) -> Option<String> {
    let packages: HashSet<&str> = files.iter().filter_map(|file| file.strip_suffix("/__init__.py")).collect();
    let mut sizes: BTreeMap<String, usize> = BTreeMap::new();
    let is_code =
        |file: &&&str| file.rsplit_once('.').is_some_and(|(_, kind)| ["py", "so", "pyd"].contains(&kind));
    for file in files.iter().filter(is_code) {
        // A namespace such as `google` imports whatever is broken in it, so the first real package counts.
        let folders = file.match_indices('/').map(|(at, _)| &file[..at]);
        let unit = folders.into_iter().find(|folder| packages.contains(folder));
        let unit = unit.or_else(|| if file.contains('/') { None } else { file.split('.').next() });
        let is_public = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphabetic())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
                && !STRAYS.contains(&part)
        };
        if let Some(unit) = unit.filter(|unit| unit.split('/').all(is_public)) {
            *sizes.entry(unit.replace('/', ".")).or_default() += 1;
        }
    }
    sizes
        .into_iter()
        .max_by_key(|(module, size)| (normalize(module) == package, *size))
        .map(|(module, _)| module)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// It wants a card or its driver at import.
    NeedsGpu,
    /// A library or a program of the system, or a display. No choice of versions mends it.
    System,
    Versions,
}

pub fn cause(error: &str) -> Cause {
    let error = error.to_lowercase();
    let says = |words: &[&str]| words.iter().any(|word| error.contains(word));
    if says(&["libcuda.so", "libnvidia-", "nvidia driver", "no cuda gpus", "active drivers", "cuda driver"]) {
        Cause::NeedsGpu
    } else if says(&["cannot open shared object", "library not found", "display", "cuda_home", "glibc"]) {
        Cause::System
    } else {
        Cause::Versions
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_module_of_a_package() {
        for (package, files, expected) in [
            ("pyyaml", "_yaml/__init__.py yaml/__init__.py yaml/a.py", Some("yaml")),
            ("six", "six.py tests/__init__.py ../../bin/six.py", Some("six")),
            ("protobuf", "google/_upb/x.so google/protobuf/__init__.py", Some("google.protobuf")),
            ("matplotlib", "pylab.py big/__init__.py big/a.py matplotlib/__init__.py", Some("matplotlib")),
            ("ujson", "ujson.cpython-311-x86_64-linux-gnu.so ujson.libs/libz.so", Some("ujson")),
            ("opencv-python", "cv2/__init__.py opencv_python.libs/libpng.so", Some("cv2")),
            ("meta", "meta-1.dist-info/RECORD", None),
        ] {
            assert_eq!(main_module(package, &files.split(' ').collect::<Vec<_>>()).as_deref(), expected);
        }
    }
}
