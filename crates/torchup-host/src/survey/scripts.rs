//! Reading a project's scripts, within limits that keep it quick in any folder.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use torchup_core::check::scripts::{self, EXTENSIONS, ScriptSetting};

use crate::{env, places, store};

const DEPTH: usize = 2;
const MOST_ENTRIES: usize = 2000;
const MOST_FILES: usize = 300;
const LARGEST_FILE: u64 = 1 << 20;

/// The nearest first. A home is no project, so its folders are not entered.
pub fn settings(project: &Path) -> Vec<ScriptSetting> {
    let project = places::absolute(project);
    let depth =
        if Some(&project) == places::home().as_ref() || project.parent().is_none() { 0 } else { DEPTH };
    let (mut files, mut todo, mut left) = (Vec::new(), VecDeque::from([(PathBuf::new(), 0)]), MOST_ENTRIES);
    while left > 0
        && files.len() < MOST_FILES
        && let Some((folder, level)) = todo.pop_front()
    {
        if level > 0 && env::at(&project.join(&folder)).is_some() {
            continue;
        }
        let mut entries: Vec<_> =
            project.join(&folder).read_dir().into_iter().flatten().flatten().take(left).collect();
        left -= entries.len();
        entries.sort_by_key(std::fs::DirEntry::file_name);
        for entry in entries {
            let (path, Ok(kind)) = (folder.join(entry.file_name()), entry.file_type()) else { continue };
            let name = places::file_name(&path);
            if kind.is_dir() && level < depth && !name.starts_with(['.', '_']) && name != "node_modules" {
                todo.push_back((path, level + 1));
            } else if kind.is_file()
                && name.rsplit_once('.').is_some_and(|(_, ending)| EXTENSIONS.contains(&ending))
            {
                files.push(path);
            }
        }
    }
    let of_file = |file: &PathBuf| {
        scripts::settings(file, &store::read_text(&project.join(file), LARGEST_FILE).unwrap_or_default())
    };
    files.iter().take(MOST_FILES).flat_map(of_file).collect()
}
