//! A user's files are scattered through a project and its env, and any sequence of commands is run and killed.
//! `SEQUENCES` sets how many are drawn for each layout.

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use torchup_host::env::{self, transaction};
use torchup_host::{places, store, uv};

use super::{shell, with_project};
use crate::support::wheels::Wheel;
use crate::support::{Run, Sandbox};

/// `SITE` is the env's site-packages.
const IN_THE_ENV: [&str; 16] = [
    "notes.txt",
    ".gitignore",
    "src/model/t.py",
    "src/last.pt",
    "runs/1/last.pt",
    "bin/train.sh",
    "bin/python-helper",
    "lib/mine.py",
    "lib/__pycache__/mine.cpython-311.pyc",
    "include/mine.h",
    "share/mine/data.csv",
    "etc/mine.conf",
    "SITE/mine.txt",
    "SITE/mine/__init__.py",
    "SITE/torch/patch.txt",
    "SITE/other/weights.bin",
];
const IN_THE_PROJECT: [&str; 5] = ["train.py", "data/x.csv", ".git/HEAD", ".tmp123456", "kit.partial.txt"];

#[derive(Debug, Clone, Copy, PartialEq)]
enum Layout {
    Venv,
    ProjectIsVenv,
    Linked,
    Conda,
}

#[derive(Debug, Clone, Copy)]
enum Operation {
    Setup,
    ChangeRequirements,
    FailProof,
    ReplacePython,
    LosePython,
    Fix,
    Remove,
    Export,
}

#[derive(Debug, Clone, Copy)]
enum Kill {
    Never,
    /// By this signal, as this call of uv ends. The user saves a file just then.
    AtCallOfUv(&'static str, u32),
    After(Duration),
}

#[derive(Debug, Clone)]
struct Step {
    /// Written, or edited, before the operation.
    files: Vec<(bool, &'static str)>,
    operation: Operation,
    kill: Kill,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    use Operation::{ChangeRequirements, Export, FailProof, Fix, LosePython, Remove, ReplacePython, Setup};
    let file = prop_oneof![3 => (Just(true), select(&IN_THE_ENV[..])), 1 => (Just(false), select(&IN_THE_PROJECT[..]))];
    let operation =
        select(&[Setup, ChangeRequirements, FailProof, ReplacePython, LosePython, Fix, Remove, Export][..]);
    let kill = prop_oneof![
        2 => Just(Kill::Never),
        2 => (select(&["KILL", "TERM"][..]), 1..5u32).prop_map(|(signal, call)| Kill::AtCallOfUv(signal, call)),
        1 => (0..1000u64).prop_map(|time| Kill::After(Duration::from_millis(time))),
    ];
    let step = (prop::collection::vec(file, 1..6), operation, kill);
    prop::collection::vec(step.prop_map(|(files, operation, kill)| Step { files, operation, kill }), 8)
}

struct Trial {
    sandbox: Sandbox,
    layout: Layout,
    root: PathBuf,
    python: String,
    /// Each of the user's files, with its content.
    expected: BTreeMap<PathBuf, String>,
    writes: u32,
}

impl Trial {
    fn new(layout: Layout) -> Self {
        let sandbox = if layout == Layout::Conda { crate::conda::with_conda() } else { with_project() };
        for version in ["1", "2", "3"] {
            let wheel = Wheel::new("other", version).file("other/__init__.py", version);
            wheel
                .file(&format!("other-{version}.data/data/share/other/{version}"), "")
                .write(&sandbox.path("wheels"));
        }
        let python =
            shell(&sandbox, r#"python3 -c 'import sys; print("3.%d" % sys.version_info[1], end="")'"#);
        let root = sandbox.path(if layout == Layout::ProjectIsVenv { "project" } else { "project/.venv" });
        match layout {
            Layout::ProjectIsVenv => _ = shell(&sandbox, "python3 -m venv --without-pip .; rm -f .gitignore"),
            Layout::Linked => _ = shell(&sandbox, "mkdir -p ../big/env; ln -s ../big/env .venv"),
            Layout::Venv | Layout::Conda => {}
        }
        let real_uv = uv::find().unwrap().canonicalize().unwrap();
        let script = format!(
            r#"'{}' "$@"; code=$?; echo >> "$HOME/calls"
            if [ "$(wc -l < "$HOME/calls")" -eq "${{FATAL_CALL:-0}}" ]; then
                if [ -d "${{SAVED%/*}}" ]; then printf saved > "$SAVED"; fi; kill "-$SIGNAL" $PPID
            fi; exit $code"#,
            real_uv.display()
        );
        sandbox.add_program("uv", &script);
        let trial = Self { sandbox, layout, root, python, expected: BTreeMap::new(), writes: 0 };
        trial.setup(&[]).run().exits(0);
        trial
    }

    fn torchup(&self, words: &[&str]) -> Command {
        let mut command = self.sandbox.torchup(words);
        command.args(["--yes", "--no-index", "--find-links", "../wheels", "--env"]).arg(&self.root);
        command
    }

    fn setup(&self, more: &[&str]) -> Command {
        let mut command = self.torchup(&["setup", "--python", &self.python]);
        command.args(more).args((self.layout == Layout::Conda).then_some("--conda"));
        command
    }

    fn library(&self) -> String {
        format!("lib/python{}", self.python)
    }

    fn write(&mut self, in_env: bool, name: &str) {
        let name = name.replace("SITE", &format!("{}/site-packages", self.library()));
        // Nobody writes into an env that is not there.
        if in_env && env::at(&self.root).is_none() {
            return;
        }
        let path = if in_env { self.root.join(name) } else { self.sandbox.path("project").join(name) };
        self.writes += 1;
        let content = format!("# version {}\n", self.writes);
        store::replace(&path, &content).unwrap();
        self.expected.insert(path, content);
    }

    /// Makes the env look as if an older Python had made it.
    fn age_the_python(&mut self) {
        let (library, older) = (self.root.join(self.library()), self.root.join("lib/python3.8"));
        if library.is_dir()
            && !older.exists()
            && self.layout != Layout::Conda
            && !transaction::is_pending(&self.root)
        {
            std::fs::rename(&library, &older).unwrap();
            let moved =
                |path: PathBuf| path.strip_prefix(&library).map_or(path.clone(), |rest| older.join(rest));
            self.expected = std::mem::take(&mut self.expected)
                .into_iter()
                .map(|(path, text)| (moved(path), text))
                .collect();
        }
    }

    fn command_for(&mut self, operation: Operation) -> Command {
        let other = format!("other=={}", self.writes % 3 + 1);
        match operation {
            Operation::Setup => self.setup(&[]),
            Operation::ChangeRequirements => self.setup(&["--with", &other]),
            Operation::FailProof => {
                let mut command = self.setup(&["--with", &other]);
                command.env("STAND_IN_FAULT", "wrong");
                command
            }
            Operation::ReplacePython => {
                self.age_the_python();
                self.setup(&[])
            }
            Operation::LosePython => {
                let interpreter = self.root.join("bin/python");
                if std::fs::remove_file(&interpreter).is_ok() {
                    std::os::unix::fs::symlink("/gone/python", interpreter).unwrap();
                }
                self.setup(&[])
            }
            Operation::Fix => {
                let _ = std::fs::remove_file(
                    self.root.join(self.library()).join("site-packages/torch/version.py"),
                );
                self.torchup(&["doctor", "--fix"])
            }
            Operation::Remove => {
                let mut command = self.sandbox.torchup(&["env", "remove", "--yes", "--force"]);
                command.arg(&self.root);
                command
            }
            Operation::Export => self.torchup(&["export", "bundle", "--offline", "-o", "kit.tar"]),
        }
    }

    fn take(&mut self, step: &Step) {
        for (in_env, name) in &step.files {
            self.write(*in_env, name);
        }
        let (mut command, saved) =
            (self.command_for(step.operation), self.root.join(format!("bin/saved-{}.pt", self.writes)));
        store::replace(&self.sandbox.path("home/calls"), "").unwrap();
        match step.kill {
            Kill::Never => assert!(!command.run().stderr.contains("panicked")),
            Kill::AtCallOfUv(signal, call) => {
                command.env("FATAL_CALL", call.to_string()).env("SIGNAL", signal).env("SAVED", &saved);
                // The folder is there if it holds one of the user's files.
                self.write(true, "bin/train.sh");
                let has_folder = self.expected.contains_key(&self.root.join("bin/train.sh"));
                command.run();
                let calls = std::fs::read_to_string(self.sandbox.path("home/calls")).unwrap().lines().count();
                if has_folder && calls >= call as usize || saved.exists() {
                    self.expected.insert(saved, "saved".to_owned());
                }
            }
            Kill::After(time) => {
                let mut child =
                    command.process_group(0).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
                std::thread::sleep(time);
                shell(&self.sandbox, &format!("kill -s KILL -- -{} || true", child.id()));
                child.wait().unwrap();
            }
        }
    }

    /// What conda has half linked cannot be told from a file that was written into its folders meanwhile.
    fn is_set_aside(&self, path: &Path, content: &str) -> bool {
        let Ok(within) = path.strip_prefix(&self.root) else { return false };
        let holds = |folder: &PathBuf| {
            std::fs::read_to_string(folder.join(within)).is_ok_and(|found| found == content)
        };
        let mut folders = places::entries(&env::state_folder(&self.root));
        folders.retain(|folder| places::file_name(folder).starts_with("set-aside"));
        self.layout == Layout::Conda && folders.iter().any(holds)
    }

    #[track_caller]
    fn assert_files_are_unchanged(&self, after: &str) {
        for (path, content) in &self.expected {
            let found = std::fs::read_to_string(path).ok();
            assert!(
                found.as_ref() == Some(content) || self.is_set_aside(path, content),
                "{} is {found:?} after {after}",
                path.display()
            );
        }
        assert_eq!(self.root.is_symlink(), self.layout == Layout::Linked, "after {after}");
    }
}

fn keeps_every_file(layout: Layout) {
    let cases = std::env::var("SEQUENCES").map_or(1, |count| count.parse().unwrap());
    let rng_seed = RngSeed::Fixed(layout as u64);
    let config =
        Config { cases, rng_seed, max_shrink_iters: 0, failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(config).run(&steps(), |steps| {
        let mut trial = Trial::new(layout);
        for (number, step) in steps.iter().enumerate() {
            trial.take(step);
            trial.assert_files_are_unchanged(&format!("step {number}"));
        }
        // Whatever went before, there is a way on.
        trial.command_for(Operation::Remove).run();
        trial.assert_files_are_unchanged("the last removal");
        trial.setup(&[]).run().exits(0);
        trial
            .sandbox
            .command(trial.root.join("bin/python"))
            .args(["-c", "import torch; torch.version"])
            .run()
            .exits(0);
        trial.assert_files_are_unchanged("the last setup");
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn in_a_venv() {
    keeps_every_file(Layout::Venv);
}

#[test]
fn in_a_project_that_is_its_own_venv() {
    keeps_every_file(Layout::ProjectIsVenv);
}

#[test]
fn in_a_linked_venv() {
    keeps_every_file(Layout::Linked);
}

#[test]
fn in_a_conda_env() {
    keeps_every_file(Layout::Conda);
}
