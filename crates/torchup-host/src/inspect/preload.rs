//! The NVIDIA libraries that `torch/__init__.py` loads by hand. Each release has its own list and its own
//! conditions, so they are read from the installed file.

use std::path::PathBuf;

use globset::Glob;

use crate::places;

const VERSION_GLOB: &str = ".*[0-9]";

/// A library as torch globs for it: `nvidia/<folder>/lib/<stem>.*[0-9]`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pattern {
    folder: String,
    pub stem: String,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Preloads {
    /// Loaded if `libtorch_global_deps.so` fails with an error that names one of them.
    pub on_failure: Vec<Pattern>,
    /// Loaded if it succeeds and some mapped file's path holds `condition`.
    pub on_success: Vec<Pattern>,
    pub condition: String,
}

fn patterns(source: &str) -> Vec<Pattern> {
    let pattern = |line: &str| {
        let mut strings = line.split(['"', '\'']).skip(1).step_by(2);
        let (folder, stem) = (strings.next()?, strings.next()?.strip_suffix(VERSION_GLOB)?);
        Some(Pattern { folder: folder.into(), stem: stem.into() })
    };
    source.lines().filter_map(pattern).collect()
}

impl Preloads {
    pub fn read(source: &str) -> Self {
        let (before, rest) = source.split_once("\"/proc/self/maps\"").unwrap_or((source, ""));
        let (success, after) = rest.split_once("except OSError").unwrap_or_default();
        let on_failure = [patterns(before), patterns(after)].concat();
        let condition = success
            .lines()
            .find(|line| line.contains("not in _maps"))
            .and_then(|line| line.split('"').nth(1));
        let on_success =
            if success.contains("_preload_cuda_deps()") { on_failure.clone() } else { patterns(success) };
        Self { on_failure, on_success, condition: condition.unwrap_or_default().into() }
    }
}

impl Pattern {
    pub fn find(&self, sites: &[PathBuf], cuda_major: u32) -> Option<PathBuf> {
        let folders =
            [format!("nvidia/{}", self.folder), format!("nvidia/cu{cuda_major}"), self.folder.clone()];
        let glob = Glob::new(&format!("{}{VERSION_GLOB}", self.stem)).ok()?.compile_matcher();
        let fits = |path: &PathBuf| glob.is_match(places::file_name(path));
        let folders =
            sites.iter().flat_map(|site| folders.iter().map(move |folder| site.join(folder).join("lib")));
        folders.flat_map(|folder| places::entries(&folder)).find(fits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_generation_of_torch_is_read() {
        let stems = |source: &str| {
            let Preloads { on_failure, on_success, condition } = Preloads::read(source);
            let list = |patterns: Vec<Pattern>| {
                torchup_core::text::list(patterns.iter().map(|pattern| &pattern.stem))
            };
            [list(on_failure), list(on_success), condition]
        };
        let (maps, failure) =
            ("open(\"/proc/self/maps\")\nif \"cudart\" not in _maps:\n", "except OSError:\n");
        assert_eq!(stems(&format!("{failure}'a': 'liba.so.*[0-9]',")), ["liba.so", "", ""]);
        let some = format!("{maps}load(\"b\", \"libb.so.*[0-9]\")\n{failure}\"a\": \"liba.so.*[0-9]\",");
        assert_eq!(stems(&some), ["liba.so", "libb.so", "cudart"]);
        let all = format!("(\"a\", \"liba.so.*[0-9]\"),\n{maps}_preload_cuda_deps()\n{failure}");
        assert_eq!(stems(&all), ["liba.so", "liba.so", "cudart"]);
    }
}
