//! Wheels and source code on this machine, which can change under a package that was installed from them.

use std::path::{Path, PathBuf};

use torchup_core::text;

use crate::{places, store};

/// A tree with more holds data, and listing it all would be slow.
const MOST_ENTRIES: usize = 20_000;
const NATIVE: [&str; 10] = ["c", "cc", "cpp", "cxx", "cu", "cuh", "h", "hpp", "pyx", "rs"];
const NOT_SOURCE: [&str; 5] = ["build", "dist", "node_modules", "target", "__pycache__"];

/// Which changes to a tree call for a new install.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Watch {
    /// An editable install runs its Python from the tree.
    Metadata,
    NativeCode,
    AllCode,
}

/// Its size and time. `None` if it is not there.
pub fn of_file(path: &Path) -> Option<String> {
    let file = path.metadata().ok()?;
    let time = file.modified().ok()?.duration_since(std::time::UNIX_EPOCH).unwrap_or_default();
    Some(format!("{} {}", file.len(), time.as_nanos()))
}

/// The files that say what a tree's package is and needs, with the lists of requirements that they name.
fn metadata_files(tree: &Path) -> Vec<PathBuf> {
    let mut files = ["setup.py", "setup.cfg", "pyproject.toml"].map(|name| tree.join(name)).to_vec();
    let said =
        text::join(files.iter().map(|file| text::decode(&std::fs::read(file).unwrap_or_default())), "\n");
    let is_named = |path: &PathBuf| {
        path.extension().is_some_and(|kind| kind == "txt" || kind == "in")
            && said.contains(places::file_name(path))
    };
    files.extend(places::entries(tree).into_iter().filter(is_named));
    if said.contains("requirements") {
        files.extend(places::entries(&tree.join("requirements")));
    }
    files.retain(|file| file.is_file());
    files
}

fn code_files(tree: &Path, watch: Watch) -> Vec<PathBuf> {
    let is_code = |kind: &str| NATIVE.contains(&kind) || watch == Watch::AllCode && kind == "py";
    let (mut code, mut folders, mut seen) =
        (Vec::new(), std::collections::VecDeque::from([tree.to_owned()]), 0);
    while seen < MOST_ENTRIES
        && let Some(folder) = folders.pop_front()
    {
        let entries: Vec<_> = folder.read_dir().into_iter().flatten().flatten().take(MOST_ENTRIES).collect();
        seen += entries.len();
        let mut below = Vec::new();
        for entry in entries {
            let path = entry.path();
            let name = places::file_name(&path);
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                if !name.starts_with('.') && !NOT_SOURCE.contains(&name) && super::at(&path).is_none() {
                    below.push(path);
                }
            } else if name.rsplit_once('.').is_some_and(|(_, kind)| is_code(kind)) {
                code.push(path);
            }
        }
        below.sort();
        folders.extend(below);
    }
    code.sort();
    code
}

/// Changes when the tree does, and not when it is moved. `None` if it is not there.
pub fn of_tree(tree: &Path, watch: Watch) -> Option<String> {
    let name = |path: &Path| path.strip_prefix(tree).unwrap_or(path).display().to_string();
    let mut lines: Vec<String> = Vec::new();
    for file in metadata_files(tree) {
        lines.push(format!("{} {}", name(&file), store::sha256(std::fs::read(&file).unwrap_or_default())));
    }
    if watch != Watch::Metadata {
        lines
            .extend(code_files(tree, watch).iter().map(|file| format!("{} {:?}", name(file), of_file(file))));
    }
    tree.is_dir().then(|| store::sha256(text::join(lines, "\n")))
}
