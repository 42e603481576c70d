//! The whole output of the main commands: the exit code and both streams. An extra or misleading line
//! fails here. `INSTA_UPDATE=always cargo test transcripts` records a change that is meant.

use std::fmt::Write as _;

use fake_driver::{Fault, Scenario};
use regex::Regex;

use crate::support::wheels::{self, Wheel};
use crate::support::{Run, Sandbox};

const LOCAL: &str = "--no-index -f ../wheels";
/// What differs from one machine or run to the next.
const VARYING: [(&str, &str); 7] = [
    (r"Python 3\.\d+(\.\d+)?", "Python 3.X"),
    (r"python3\.\d+", "python3.X"),
    (r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d\S*", "TIME"),
    (r"\d+ ms", "N ms"),
    (r"venv  3\.\d+ +", "venv  3.X     "),
    // The cause of a dead CUDA is looked for in this machine's own /dev.
    (r"(?s)Diagnosis\nerror\[.*?the root cause is \S+", "DIAGNOSIS"),
    (r"linux-(x86_64|aarch64)", "PLATFORM"),
];

struct Transcript {
    sandbox: Sandbox,
    text: String,
}

impl Transcript {
    /// A machine with one idle card, and a project with these requirements.
    fn new(requirements: &str) -> Self {
        let sandbox = Sandbox::named("transcript");
        sandbox.install_driver(&[]);
        sandbox.set_scenario(&Scenario::idle(1));
        wheels::write_usual(&sandbox.path("wheels"));
        for version in ["1.0", "2.0"] {
            Wheel::new("alpha", version).file("alpha/__init__.py", "").write(&sandbox.path("wheels"));
        }
        sandbox.write("requirements.txt", requirements);
        Self { sandbox, text: String::new() }
    }

    /// Leading `NAME=value` words are variables, and `LOCAL` stands for the folder of wheels.
    fn run(&mut self, line: &str) {
        let expanded = line.replace("LOCAL", LOCAL);
        let words: Vec<&str> = expanded.split(' ').collect();
        let variables: Vec<(&str, &str)> = words.iter().map_while(|word| word.split_once('=')).collect();
        let outcome = self.sandbox.torchup(&words[variables.len()..]).envs(variables).run();
        writeln!(self.text, "$ {line}\nexit {}", outcome.code).unwrap();
        for (name, stream) in [("stdout", outcome.stdout), ("stderr", outcome.stderr)] {
            if !stream.is_empty() {
                write!(self.text, "--- {name}\n{stream}").unwrap();
            }
        }
        self.text.push('\n');
    }

    fn finish(self) -> String {
        let root = self.sandbox.path("");
        let mut text = self.text.replace(root.to_str().unwrap(), "/SANDBOX/");
        for (pattern, replacement) in VARYING {
            text = Regex::new(pattern).unwrap().replace_all(&text, replacement).into_owned();
        }
        // A slow machine logs the news of a long step, indented under its title.
        let news = Regex::new(r"(?m)^(\S.* \.\.\.\n)(?:  .*\n)+").unwrap();
        news.replace_all(&text, "$1").into_owned()
    }
}

#[test]
fn a_first_set_up_and_the_commands_after_it() {
    let mut transcript = Transcript::new("torch\nalpha<2\n");
    for line in ["plan LOCAL", "setup LOCAL", "setup LOCAL", "verify", "env list --no-size"] {
        transcript.run(line);
    }
    transcript.sandbox.write("requirements.txt", "torch\nalpha\ntorchvision\n");
    for line in ["setup LOCAL", "setup LOCAL --upgrade", "export lock LOCAL", "env remove --yes"] {
        transcript.run(line);
    }
    insta::assert_snapshot!(transcript.finish());
}

#[test]
fn set_ups_that_fail() {
    let mut transcript = Transcript::new("torch==1.7.0\n");
    transcript.run("setup LOCAL");
    transcript.sandbox.write("requirements.txt", "torch\nalpha==3\n");
    transcript.run("setup LOCAL");
    transcript.sandbox.write("requirements.txt", "torch\n");
    transcript.run("setup LOCAL --gpu 8.6 --driver 550.54 --glibc 2.35");
    transcript.run("STAND_IN_FAULT=wrong setup LOCAL --with alpha");
    transcript.sandbox.set_scenario(&Scenario::idle(1).with_fault("cuInit", Fault::Code(999)));
    transcript.run("setup LOCAL");
    insta::assert_snapshot!(transcript.finish());
}

#[test]
fn a_cpu_build_is_diagnosed_and_mended() {
    let mut transcript = Transcript::new("torch\n");
    let cpu_build = Wheel::torch("2.5.1+cpu", None).write(&transcript.sandbox.path("cpu"));
    transcript.sandbox.make_foreign_env(&[cpu_build]);
    for line in ["doctor", "doctor --fix LOCAL", "doctor --fix --yes LOCAL", "doctor --deep"] {
        transcript.run(line);
    }
    insta::assert_snapshot!(transcript.finish());
}
