//! An env that was moved or copied. Its scripts still name the old place, and so run or change another env.

mod activate;
mod launcher;
mod packages;

use std::path::{Path, PathBuf};

use torchup_core::env::{Env, EnvKind, assigned, setup_command};
use torchup_core::problem::{Problem, Result};
use torchup_core::shell::Shell;
use torchup_core::{msg, text};

pub(super) use activate::retarget as retarget_activation;

use super::activation;
use super::{scripts_folder, state_folder};
use crate::owned::Inventory;
use crate::owned::tree::{self, Scope};
use crate::{disk, places, store};

/// Scripts that an installer writes for the env's own Python.
const LAUNCHERS: [&str; 4] = ["pip", "pip3", "pydoc3", "torchrun"];
const LARGEST_SCRIPT: u64 = 1 << 20;

/// A link or another mount may lead to the same folder.
fn is_same_folder(a: &Path, b: &Path) -> bool {
    let (Ok(first), Ok(second)) = (a.metadata(), b.metadata()) else { return false };
    tree::same_inode(&first, &second).unwrap_or_else(|| a.canonicalize().ok() == b.canonicalize().ok())
}

fn read_small(path: &Path) -> Option<Vec<u8>> {
    let metadata = path.metadata().ok()?;
    if metadata.is_file() && metadata.len() <= LARGEST_SCRIPT { std::fs::read(path).ok() } else { None }
}

fn read_text(path: &Path) -> Option<String> {
    read_small(path).map(|bytes| text::decode(&bytes))
}

/// The path that the env was made for, if that is not where it is.
pub fn made_for(env: &Env) -> Option<PathBuf> {
    let root = &env.root;
    let config = read_text(&root.join("pyvenv.cfg")).unwrap_or_default();
    if !matches!(env.kind, EnvKind::Venv | EnvKind::Conda) || assigned(&config, "relocatable") == Some("true")
    {
        return None;
    }
    let mut named = Vec::new();
    if env.kind == EnvKind::Venv {
        named.extend(activate::root_named_in(root));
    } else {
        // conda writes its prefix into this file of Python's.
        let package = read_text(&root.join("lib/pkgconfig/python3.pc")).unwrap_or_default();
        named.extend(package.lines().find_map(|line| line.strip_prefix("prefix=")).map(PathBuf::from));
    }
    for name in LAUNCHERS {
        let script = scripts_folder(root).join(places::executable_name(name));
        // A link leads to another installation's script.
        if !script.is_symlink() {
            named.extend(read_small(&script).and_then(|script| launcher::root_named_in(&script)));
        }
    }
    named.extend(activation::root_named_in_variables(env));
    named.into_iter().find(|path| path.is_absolute() && !is_same_folder(path, root))
}

/// For a command that would run a moved env's scripts.
pub fn refuse_moved(env: &Env) -> Result<()> {
    let Some(old) = made_for(env) else { return Ok(()) };
    let path = places::for_display(&env.root);
    let command = places::shell().command(setup_command(&path));
    let problem = Problem::failed(msg!("env-moved", path = path.display(), old = old.display()));
    Err(problem.hint(msg!("env-moved-hint", command = command)))
}

/// Where things were, and where they are.
struct Move<'a> {
    old: &'a Path,
    new: &'a Path,
    /// The same for the project that the env lies in.
    project: Option<(PathBuf, PathBuf)>,
}

impl<'a> Move<'a> {
    fn new(old: &'a Path, new: &'a Path) -> Self {
        let recorded = super::record::Record::read(new).ok().flatten().map(|record| record.project);
        let recorded = recorded.filter(|project| project.is_absolute() && old.starts_with(project));
        let project = recorded.or_else(|| old.parent().map(Path::to_owned)).and_then(|project| {
            let depth = old.strip_prefix(&project).ok()?.components().count();
            let moved = new.ancestors().nth(depth)?;
            // An env that was moved alone still serves the project where that is.
            let is_project = super::PROJECT_SIGNS.iter().any(|sign| moved.join(sign).exists());
            is_project.then(|| (project, moved.to_owned()))
        });
        Self { old, new, project }
    }

    fn within_env(&self, path: &Path) -> Option<PathBuf> {
        Some(self.new.join(path.strip_prefix(self.old).ok()?).components().collect())
    }

    /// `None` for a path that has not come along.
    fn place_of(&self, path: &Path) -> Option<PathBuf> {
        if let Some(moved) = self.within_env(path) {
            return Some(moved);
        }
        let (old, new) = self.project.as_ref()?;
        // A copy that lies within the original has paths of its own that start the same way.
        if new.starts_with(old) && path.starts_with(new) {
            return None;
        }
        let moved: PathBuf = new.join(path.strip_prefix(old).ok()?).components().collect();
        (moved.exists() || moved.with_extension("py").exists()).then_some(moved)
    }
}

/// The env's interpreter and its toolkit are made of links, some of which name the env.
#[cfg_attr(not(unix), expect(clippy::unnecessary_wraps))]
fn repair_links(inventory: &Inventory, moved: &Move) -> Result<()> {
    #[cfg(unix)]
    for file in &inventory.listing.files {
        let path = inventory.root.join(file);
        if let Some(target) = path.read_link().ok().and_then(|target| moved.within_env(&target))
            && let Some(link) = inventory.claim(file)
        {
            link.remove()?;
            fs_err::os::unix::fs::symlink(target, &path)?;
        }
    }
    #[cfg(not(unix))]
    let _ = (inventory, moved);
    Ok(())
}

fn repair_toolkit_scripts(moved: &Move) -> Result<()> {
    let opening = |root: &Path| {
        let quoted = Shell::Posix.literal(&state_folder(root).to_string_lossy());
        format!("#!/bin/sh\nexec {}", quoted.strip_suffix('\'').unwrap_or(&quoted))
    };
    let mut files = Vec::new();
    for folder in ["toolkit/cuda/bin", "toolkit/cuda/compiler"] {
        disk::walk(&state_folder(moved.new).join(folder), &mut |entry| files.push(entry.path()));
    }
    for path in files.iter().filter(|path| !path.is_symlink()) {
        if let Some(rest) =
            read_text(path).as_deref().and_then(|script| script.strip_prefix(&opening(moved.old)))
        {
            store::replace(path, opening(moved.new) + rest)?;
        }
    }
    Ok(())
}

/// `venv` notes the command that made the env.
fn repair_config(moved: &Move) -> Result<()> {
    let path = moved.new.join("pyvenv.cfg");
    let Ok(config) = String::from_utf8(fs_err::read(&path)?) else { return Ok(()) };
    let old = format!(" {}", moved.old.display());
    let repair_line = |line: &str| match line.rsplit_once(&old) {
        Some((start, end)) if line.starts_with("command") && end.trim().is_empty() => {
            format!("{start} {}{end}", moved.new.display())
        }
        _ => line.to_owned(),
    };
    let repaired: String = config.split_inclusive('\n').map(repair_line).collect();
    if repaired == config { Ok(()) } else { store::replace(&path, repaired) }
}

/// Makes a venv that was made for `old` work where it is. Call it within a transaction.
///
/// Each file is replaced by a new one, so a hard link that the original env or a snapshot shares stays as it is.
/// Nothing is written beyond a link, which may lead into the original.
pub fn repair(env: &Env, old: &Path) -> Result<()> {
    let moved = Move::new(old, &env.root);
    let inventory = Inventory::take(&env.root, &Scope::of(&env.root))?;
    packages::repair(&inventory, &moved)?;
    repair_links(&inventory, &moved)?;
    repair_toolkit_scripts(&moved)?;
    repair_config(&moved)?;
    if !scripts_folder(&env.root).is_symlink() {
        activation::relocate(env)?;
        activate::retarget(
            &env.root,
            &activate::root_named_in(&env.root).unwrap_or_else(|| old.to_owned()),
            &env.root,
        )?;
    }
    match made_for(env) {
        None => Ok(()),
        Some(named) => Err(Problem::failed(msg!(
            "env-moved-unrepaired",
            path = env.root.display(),
            old = named.display()
        ))
        .hint(msg!("env-moved-unrepaired-hint"))),
    }
}
