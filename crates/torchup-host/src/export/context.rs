//! An image's build context: the project's folder, less its envs, its secrets and what git ignores.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use torchup_core::export::dockerignore::{self, Patterns, Rules};
use torchup_core::problem::{Problem, Result};
use torchup_core::{msg, text};

use super::written::{self, Output};
use super::{bundle, portable_path, read};
use crate::{env, places, process};

const SHARED_FILE: &str = ".dockerignore";
const GIT_LIMIT: Duration = Duration::from_mins(2);

pub struct Context<'a> {
    pub folder: &'a Path,
    pub env_root: Option<&'a Path>,
    /// The files and folders that the build installs from, as paths from `folder`.
    pub needed: Vec<String>,
    /// The project's dependency files, as paths from `folder`.
    pub dependency_files: &'a [PathBuf],
}

fn with_slashes(path: &Path) -> String {
    path.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")
}

/// The outermost first.
fn folders_above(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(end, _)| &path[..end])
}

impl Context<'_> {
    /// The envs and bundles in the project's folder.
    fn bulk(&self) -> Vec<String> {
        let is_bulk = |path: &PathBuf| env::at(path).is_some() || bundle::looks_like_one(path);
        let mut all: Vec<PathBuf> = places::entries(self.folder).into_iter().filter(is_bulk).collect();
        all.extend(self.env_root.map(PathBuf::from));
        // The project's folder is an env too. Its records hold URLs with their tokens.
        if let Some(own) = env::at(self.folder) {
            let parts = [env::STATE_FOLDER, "conda-meta", "pyvenv.cfg"].map(|name| own.root.join(name));
            all.extend(parts.into_iter().chain(own.site_packages).filter(|path| path.exists()));
        }
        let inside = all
            .iter()
            .map(|path| portable_path(path, self.folder))
            .filter(|path| path != "." && Path::new(path).is_relative());
        inside.collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Every file outside the bulk and `.git`; with `obey_gitignore`, less those that a .gitignore names.
    fn files(&self, obey_gitignore: bool) -> Vec<String> {
        let bulk: Vec<PathBuf> = self.bulk().iter().map(|path| self.folder.join(path)).collect();
        let mut walk = ignore::WalkBuilder::new(self.folder);
        walk.standard_filters(false)
            .git_ignore(obey_gitignore)
            .require_git(false)
            .sort_by_file_name(Ord::cmp);
        walk.filter_entry(move |entry| {
            entry.file_name() != ".git" && !bulk.iter().any(|path| path == entry.path())
        });
        let files =
            walk.build().flatten().filter(|entry| entry.file_type().is_some_and(|kind| !kind.is_dir()));
        files.filter_map(|entry| entry.path().strip_prefix(self.folder).ok().map(with_slashes)).collect()
    }

    /// The paths that git's rules match, among those that `which` selects. None outside a repository.
    fn ask_git(&self, which: &[&str]) -> Result<Vec<String>> {
        let is_in_repository = self.folder.ancestors().any(|folder| folder.join(".git").exists());
        let Some(git) = places::on_path("git").filter(|_| is_in_repository) else { return Ok(Vec::new()) };
        let mut git = std::process::Command::new(git);
        git.current_dir(self.folder).args([
            "-c",
            "core.fsmonitor=false",
            "ls-files",
            "-z",
            "--ignored",
            "--exclude-standard",
        ]);
        // git fails in another user's repository. The .gitignore files are read without it.
        let listing = process::run(git.args(which), GIT_LIMIT)?.stdout;
        let paths = listing.trim_end_matches('\n').split('\0').map(|path| path.trim_end_matches('/'));
        Ok(paths.filter(|path| !["", "."].contains(path)).map(str::to_owned).collect())
    }

    /// Patterns, so that they also cover what is made after the export; and the files that they cover wrongly.
    fn git_rules(&self) -> Result<(Vec<String>, Vec<String>)> {
        let mut kept = self.files(true);
        let mut folders: BTreeSet<&str> = kept.iter().flat_map(|path| folders_above(path)).collect();
        folders.insert("");
        let mut patterns = Vec::new();
        for folder in folders {
            let gitignore = read(&self.folder.join(folder).join(".gitignore"));
            patterns.extend(dockerignore::from_gitignore(folder, &gitignore));
        }
        // Only git knows its settings and the folders above. A folder that ignores all of itself shows only here too.
        let translated = Patterns::new(&patterns.join("\n"));
        let by_git = self.ask_git(&["--others", "--directory"])?;
        let by_git: Vec<String> = by_git.into_iter().filter(|path| !translated.leave_out(path)).collect();
        patterns.extend(by_git.iter().map(|path| dockerignore::literal(path)));
        kept.retain(|path| {
            translated.leave_out(path) && !by_git.iter().any(|ignored| Path::new(path).starts_with(ignored))
        });
        kept.extend(self.ask_git(&["--cached"])?);
        Ok((patterns, kept))
    }

    /// The dependency files that have a password or a token written out in a URL.
    fn files_with_credentials(&self) -> Vec<String> {
        let has_credentials = |file: &&PathBuf| {
            let content = read(&self.folder.join(file));
            let mut lines = content.lines().filter(|line| !line.trim_start().starts_with('#'));
            file.is_relative() && lines.any(|line| text::without_credentials(line) != line)
        };
        self.dependency_files.iter().filter(has_credentials).map(|file| with_slashes(file)).collect()
    }

    /// Where the rules for this Dockerfile go. A `.dockerignore` of the user's stays as it is: BuildKit and
    /// Podman read the Dockerfile's own file in its place.
    fn rules_path(&self, dockerfile: &Path) -> Result<PathBuf> {
        let (shared, own) = (self.folder.join(SHARED_FILE), dockerfile.with_added_extension("dockerignore"));
        let text = written::read(&shared)?;
        let is_free = text.is_empty() || written::is_unedited(&text);
        // Podman prefers this name.
        let is_read = !own.exists() && !self.folder.join(".containerignore").exists();
        Ok(if is_free && is_read { shared } else { own })
    }

    /// The file that keeps secrets out of an image that is built from `dockerfile`.
    pub fn ignore_file(&self, dockerfile: &Path) -> Result<Output> {
        let path = self.rules_path(dockerfile)?;
        let (git_ignored, not_git_ignored) = self.git_rules()?;
        let mut rules = Rules { git_ignored, not_git_ignored, excluded: self.bulk(), ..Rules::default() };
        for name in [".containerignore", SHARED_FILE] {
            let text = written::read(&self.folder.join(name))?;
            if !written::is_unedited(&text) {
                rules.users.extend(written::body(&text).lines().map(str::to_owned));
            }
        }
        let replaced = written::read(&path)?;
        rules.keep_from(&written::body(&replaced), !written::is_unedited(&replaced));
        for file in self.files_with_credentials() {
            // A package's build reads its own dependency files.
            if self.needed.iter().any(|folder| folder == "." || Path::new(&file).starts_with(folder)) {
                return Err(Problem::bad_input(msg!("export-docker-password", path = file))
                    .hint(msg!("export-docker-password-hint")));
            }
            rules.excluded.push(file);
        }
        let so_far = Patterns::new(&rules.to_text());
        for path in &self.needed {
            let entries = places::entries(&self.folder.join(path));
            let is_input = |entry: &&PathBuf| {
                let name = places::file_name(entry);
                [".whl", ".tar.gz", "setup.py", "setup.cfg", "pyproject.toml"]
                    .iter()
                    .any(|end| name.ends_with(end))
            };
            let inputs = entries.iter().filter(is_input).map(|entry| portable_path(entry, self.folder));
            if path != "." && so_far.leave_out(path) {
                rules.needed.push(path.clone());
            } else {
                rules.needed.extend(inputs.filter(|input| so_far.leave_out(input)));
            }
        }
        Ok(Output { path, content: written::with_checksum(&rules.to_text()) })
    }

    /// For a Dockerfile that comes with no file of ours: what the present .dockerignore lets through, and ours would not.
    pub fn unguarded(&self) -> Result<Unguarded> {
        let present = Patterns::new(&written::read(&self.folder.join(SHARED_FILE))?);
        let ours = Patterns::new(&self.ignore_file(&self.folder.join("Dockerfile"))?.content);
        let (unwanted, wanted): (Vec<String>, Vec<String>) =
            self.files(false).into_iter().partition(|path| ours.leave_out(path));
        let wanted_folders: BTreeSet<&str> = wanted.iter().flat_map(|path| folders_above(path)).collect();
        let mut private = BTreeSet::new();
        for path in unwanted.iter().filter(|path| !present.leave_out(path) && !path.contains("__pycache__/"))
        {
            let topmost = folders_above(path).find(|folder| !wanted_folders.contains(folder));
            private.insert(topmost.unwrap_or(path).to_owned());
        }
        let remotes = read(&self.folder.join(".git/config"));
        if text::without_credentials(&remotes) != remotes && !present.leave_out(".git/config") {
            private.insert(".git".to_owned());
        }
        let bulk = self.bulk().into_iter().filter(|path| !present.leave_out(path)).collect();
        Ok(Unguarded { private: private.into_iter().collect(), bulk })
    }
}

/// As paths from the project's folder.
pub struct Unguarded {
    /// Secrets, and what git ignores.
    pub private: Vec<String>,
    /// Envs and bundles.
    pub bulk: Vec<String>,
}

/// Whether Docker's legacy builder reads this file too.
pub fn is_shared(ignore_file: &Output) -> bool {
    ignore_file.path.ends_with(SHARED_FILE)
}
