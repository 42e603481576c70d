//! Which of a project's files says what it needs.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use super::reader::{Files, Kind, Options, Parts, Reader, Text, joined};
use super::{Located, Origin, Project, exact_version};
use crate::catalog::FAMILY;
use crate::machine::Os;
use crate::message::Message;
use crate::problem::{Problem, Result};
use crate::python::PythonVersion;
use crate::requirement::normalize;
use crate::{msg, text};

/// On a tie the earlier wins.
pub const USUAL_NAMES: [&str; 8] = [
    "pylock.toml",
    "requirements.txt",
    "pyproject.toml",
    "environment.yml",
    "environment.yaml",
    "setup.cfg",
    "pipfile",
    "uv.lock",
];
/// Folders and files with these words hold somebody else's code, or tools that the project runs without.
const NEVER: &str = "doc docs readthedocs sphinx test tests testing lint ci example examples tutorials benchmark \
    benchmarks third thirdparty 3rdparty submodules external extern vendor node venv site dist data dataset \
    datasets checkpoints logs outputs wandb assets pycache";
/// These mark a file for a special use, or for another kind of machine.
const SPECIAL: &str = "dev develop optional extra extras build constraints demo web webui colab cpu amd rocm dml \
    directml ipex intel xpu npu ascend tpu mac macos osx mps apple jetson arm aarch64 nocuda";
const DEEPEST_FOLDER: usize = 2;
const MOST_FOLDERS: usize = 200;
/// Of the files that tie by name and place, so many are read.
const MOST_RIVALS: usize = 12;

fn words(name: &str) -> impl Iterator<Item = &str> {
    name.split(|c: char| !c.is_ascii_alphanumeric())
}

fn has_word(name: &str, list: &str) -> bool {
    words(name).any(|word| list.split_whitespace().any(|listed| listed == word))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Tier {
    Usual,
    OddName,
    SetupPy,
    Within(usize),
    Special(usize),
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    tier: Tier,
    order: usize,
    path: PathBuf,
}

struct Search<'a> {
    files: &'a dyn Files,
    root: &'a Path,
    options: &'a Options,
}

/// How closely the files say which torch they were written for.
fn torch_detail(project: &Project) -> u8 {
    let on_torch =
        project.requirements.iter().chain(&project.constraints).filter(|need| need.value.name() == FAMILY[0]);
    let detail = |need: &Located<crate::requirement::Requirement>| match need.value.specifiers() {
        [] => 1,
        limits if !limits.iter().any(super::is_ceiling) => 2,
        _ => 3 + u8::from(exact_version(&need.value).is_some()),
    };
    on_torch.map(detail).max().unwrap_or(0)
}

impl<'a> Search<'a> {
    fn candidate(&self, folder: &Path, file: &str, depth: usize) -> Option<Candidate> {
        let (name, path) = (file.to_lowercase(), folder.join(file));
        let within = folder.strip_prefix(self.root).unwrap_or(folder).to_string_lossy().to_lowercase();
        let usual = USUAL_NAMES.iter().position(|usual| *usual == name);
        let (stem, extension) = name.rsplit_once('.').unwrap_or((&name, ""));
        let is_odd = match extension {
            "txt" | "in" | "pip" => {
                stem.contains("requir")
                    || has_word(stem, "req reqs deps dependencies")
                    || has_word(&within, "requirements reqs")
            }
            "yml" | "yaml"
                if depth == 0
                    || ["env", "conda"].iter().any(|word| stem.contains(word) || within.contains(word)) =>
            {
                usual.is_some()
                    || self
                        .files
                        .read(&path)
                        .is_ok_and(|text| text.lines().any(|line| line.starts_with("dependencies:")))
            }
            "toml" => stem.starts_with("pylock."),
            _ => false,
        };
        let other_os =
            if self.options.os == Some(Os::Windows) { "linux ubuntu" } else { "win windows win64" };
        let tier = match (usual, depth) {
            (Some(_), 0) => Tier::Usual,
            (None, 0) if name == "setup.py" => Tier::SetupPy,
            (None, _) if !is_odd || has_word(stem, NEVER) => return None,
            _ if [stem, &within].iter().any(|part| has_word(part, SPECIAL) || has_word(part, other_os)) => {
                Tier::Special(depth)
            }
            (_, 0) => Tier::OddName,
            _ => Tier::Within(depth),
        };
        let is_main = has_word(stem, "base main runtime common core prod gpu cuda nvidia");
        let by_name =
            if is_main { 10 } else { 20 + name.len() } + if extension.starts_with('y') { 100 } else { 0 };
        let is_lock_beside = name == "pyproject.toml" && self.files.kind(&folder.join("uv.lock")).is_some();
        Some(Candidate { tier, order: if is_lock_beside { 0 } else { usual.unwrap_or(by_name) }, path })
    }

    /// Folders are searched only if the root has no usual file: a project may hold a million images.
    fn candidates(&self, deep: bool) -> Vec<Candidate> {
        let (mut folders, mut found, mut next) = (vec![(self.root.to_owned(), 0)], Vec::new(), 0);
        while let Some((folder, depth)) = folders.get(next).cloned().filter(|_| next < MOST_FOLDERS) {
            next += 1;
            let entries = self.files.entries(&folder);
            if depth > 0
                && entries
                    .iter()
                    .any(|(name, _)| [".git", "pyvenv.cfg", "conda-meta"].contains(&name.as_str()))
            {
                continue;
            }
            for (name, kind) in entries.into_iter().filter(|(name, _)| !name.starts_with('.')) {
                if kind == Kind::File {
                    found.extend(self.candidate(&folder, &name, depth));
                } else if name == "requirements" && depth == 0
                    || deep && depth < DEEPEST_FOLDER && !has_word(&name.to_lowercase(), NEVER)
                {
                    folders.push((folder.join(name), depth + 1));
                }
            }
        }
        found.sort();
        found
    }

    fn read(&self, path: &Path) -> Result<Reader<'a>> {
        let mut reader = Reader::new(self.files, self.root, self.options);
        reader.read_file(path).map(|()| reader)
    }

    /// Of one tier's files, the one that says most about torch. Only the first must be readable.
    fn best_of(&self, rivals: &[Candidate]) -> Result<Option<Reader<'a>>> {
        let (mut readers, mut unread) = (Vec::new(), Vec::new());
        for rival in rivals.iter().take(MOST_RIVALS) {
            match self.read(&rival.path) {
                Ok(reader) if reader.project.lists_anything() => readers.push(reader),
                Ok(_) => {}
                Err(problem) if readers.is_empty() => return Err(problem),
                Err(problem) => unread.push(problem.message),
            }
        }
        let includes_another = |reader: &Reader| {
            readers.iter().any(|other| {
                reader.project.files[1..].contains(&other.project.files[0])
                    && other.project.files.len() < reader.project.files.len()
            })
        };
        let is_preferred = |reader: &Reader| self.options.prefer_conda && reader.project.conda.is_some();
        let ranks: Vec<_> = readers
            .iter()
            .map(|reader| (is_preferred(reader), torch_detail(&reader.project), includes_another(reader)))
            .collect();
        let Some(best) = (0..ranks.len()).min_by_key(|&at| Reverse(ranks[at])) else { return Ok(None) };
        let is_usual_choice = best == 0 && rivals[0].tier == Tier::Usual;
        let reason = match rivals[0].tier {
            _ if ranks[best].0 && !ranks[0].0 => msg!("project-won-conda"),
            _ if ranks[best].1 > ranks[0].1 => msg!("project-won-torch"),
            _ if best > 0 => msg!("project-won-includes"),
            Tier::Usual => msg!("project-won-usual"),
            _ => msg!("project-won-nearest"),
        };
        let mut reader = readers.swap_remove(best);
        (reader.project.chosen_because, reader.project.is_usual_choice) = (Some(reason), is_usual_choice);
        reader.project.notes.extend(unread);
        Ok(Some(reader))
    }

    fn winner(&self) -> Result<Option<Reader<'a>>> {
        let shallow = self.candidates(false);
        let at_root = |candidate: &&Candidate| candidate.tier <= Tier::SetupPy;
        let mut near: Vec<Candidate> = shallow.iter().filter(at_root).cloned().collect();
        if self.options.prefer_conda {
            let is_conda = |path: &Path| path.extension().is_some_and(|kind| kind == "yml" || kind == "yaml");
            near.iter_mut()
                .filter(|candidate| is_conda(&candidate.path))
                .for_each(|candidate| candidate.tier = Tier::Usual);
            near.sort();
        }
        let first_of = |candidates: &[Candidate]| {
            candidates
                .chunk_by(|a, b| a.tier == b.tier)
                .find_map(|tier| self.best_of(tier).transpose())
                .transpose()
        };
        let (mut reader, mut seen) = (first_of(&near)?, shallow);
        if reader.is_none() {
            seen = self.candidates(true);
            reader = first_of(&seen[seen.partition_point(|candidate| at_root(&candidate))..])?;
        }
        let Some(mut reader) = reader else {
            // An empty file still says that the author wants nothing more.
            let mut empty = near.iter().filter_map(|candidate| self.read(&candidate.path).ok());
            return Ok(empty.find(|reader| !reader.project.files.is_empty()));
        };
        let is_list = |path: &PathBuf| !path.extension().is_some_and(|kind| kind == "py" || kind == "cfg");
        let has_list = |path: &PathBuf| {
            !path.ends_with("pyproject.toml")
                || self.files.read(path).is_ok_and(|text| text.contains("dependencies"))
        };
        let others = seen.into_iter().map(|candidate| candidate.path).filter(is_list).filter(has_list);
        reader.project.passed_over = others.map(|path| reader.shown(&path)).collect();
        Ok(Some(reader))
    }
}

impl Reader<'_> {
    /// An extra or a group that the chosen file lacks may be in the package's own files, or have a file to itself.
    fn find_parts(&mut self) -> Result<()> {
        let asked = Parts::new(&self.options.extras, &self.options.groups);
        let missing = |offered: &Parts| -> Vec<String> {
            asked
                .extras
                .difference(&offered.extras)
                .chain(asked.groups.difference(&offered.groups))
                .cloned()
                .collect()
        };
        if !missing(&self.offered).is_empty() {
            self.read_package(self.root, &asked)?;
        }
        for name in missing(&self.offered) {
            let is_its_file = |path: &&PathBuf| {
                let stem = normalize(&path.with_extension("").to_string_lossy().replace(['/', '\\'], "-"));
                [format!("requirements-{name}"), format!("{name}-requirements")].contains(&stem)
            };
            let lists = ["", "requirements"].iter().flat_map(|folder| {
                let entries = self.files.entries(&self.root.join(folder)).into_iter();
                entries.map(move |(file, _)| Path::new(folder).join(file))
            });
            let lists: Vec<PathBuf> = lists.collect();
            let Some(file) = lists.iter().find(is_its_file) else {
                let known = |names| {
                    Some(text::list(names)).filter(|list| !list.is_empty()).unwrap_or_else(|| "-".to_owned())
                };
                let hint = msg!(
                    "project-parts-hint",
                    extras = known(&self.offered.extras),
                    groups = known(&self.offered.groups)
                );
                let unknown: Message = if asked.extras.contains(&name) {
                    msg!("project-no-extra", name = name)
                } else {
                    msg!("project-no-group", name = name)
                };
                return Err(Problem::bad_input(unknown).hint(hint));
            };
            self.read_file(&self.root.join(file))?;
        }
        Ok(())
    }

    /// pyenv's file may name an env, or be out of step with the project, and then it says nothing.
    fn read_python_version(&mut self) -> Result<()> {
        let path = self.root.join(".python-version");
        if !self.is_file(&path) {
            return Ok(());
        }
        let files = self.project.files.len();
        self.with_file(&path, "", |reader, text| {
            let mut lines = text.content.lines().map(str::trim).zip(1..);
            let Some((written, line)) =
                lines.find(|(written, _)| !written.is_empty() && !written.starts_with('#'))
            else {
                return Ok(());
            };
            let number = written.to_lowercase();
            let number = number
                .trim_start_matches("cpython")
                .trim_start_matches("python")
                .trim_start_matches(['@', '-']);
            let number = number
                .split(|c: char| !c.is_ascii_digit() && c != '.')
                .next()
                .unwrap_or_default()
                .trim_end_matches('.');
            let fits = |python: &PythonVersion| {
                reader.project.python.iter().all(|limit| python.can_meet(&limit.value))
            };
            if !number.parse().as_ref().is_ok_and(fits) {
                reader.note(msg!("project-python-version-ignored", value = text::printable(written)));
                return Ok(());
            }
            reader.add_python(
                &format!("=={number}{}", if number.split('.').count() < 3 { ".*" } else { "" }),
                text,
                line,
            )
        })?;
        // It does not make a folder a project.
        if files == 0 {
            self.project.files.clear();
        }
        Ok(())
    }
}

/// Reads the project in `root`, which is absolute, as are the files of `options`.
pub fn read(files: &dyn Files, root: &Path, options: &Options) -> Result<Project> {
    let root = &joined(root, "");
    let found = if options.files.is_empty() { Search { files, root, options }.winner()? } else { None };
    let mut reader = found.unwrap_or_else(|| Reader::new(files, root, options));
    for path in &options.files {
        reader.read_file(&joined(path, ""))?;
    }
    reader.find_parts()?;
    reader.read_uv_settings()?;
    reader.read_python_version()?;
    let mut project = reader.project;
    if project.files.is_empty() {
        project.requirements = Project::with_defaults().requirements;
    }
    project.passed_over.retain(|path| !project.files.contains(path));
    project.managed_by_uv |= files.kind(&root.join("uv.lock")).is_some();
    project.take_hint_from_runtime();
    project.replace_reissued();
    Ok(project)
}

/// Adds the constraints that the user's settings name for every install, as absolute paths or as URLs.
pub fn add_constraints(
    files: &dyn Files,
    root: &Path,
    options: &Options,
    project: Project,
    constraints: &[String],
) -> Result<Project> {
    let mut reader = Reader::new(files, root, options);
    let own_files = project.files.len();
    reader.project = project;
    for location in constraints {
        let parse = |reader: &mut Reader, text: &Text| reader.read_requirements(text, true);
        if location.contains("://") {
            let file = Located { value: location.as_str().into(), origin: Origin::Option("PIP_CONSTRAINT") };
            reader.with_remote_file(file, "constraints", parse)?;
        } else if files.read(Path::new(location)).is_ok() {
            reader.with_file(Path::new(location), "constraints", parse)?;
        } else {
            let problem = Problem::bad_input(msg!("project-no-file", path = location));
            return Err(problem.hint(msg!("constraints-missing-hint")));
        }
    }
    reader.project.files.truncate(own_files);
    Ok(reader.project)
}
