//! Every hash that a project gives is checked, and its own torch is the one that is installed.

use std::path::Path;
use std::process::Command;

use fake_driver::Scenario;
use torchup_host::export::bundle::sha256_of;
use torchup_host::store;

use crate::support::server::Server;
use crate::support::wheels::{self, Wheel};
use crate::support::{Run, Sandbox};

const TORCH: &str = "torch-2.5.1-py3-none-any.whl";
const HELPER: &str = "helper-1.0-py3-none-any.whl";

struct Lab {
    sandbox: Sandbox,
    server: Server,
}

impl Lab {
    fn new() -> Self {
        let sandbox = Sandbox::with_driver(&Scenario::idle(1));
        let index = sandbox.path("wheels/simple");
        wheels::write_usual(&index);
        for version in ["1.0", "2.0"] {
            Wheel::new("helper", version).write(&index);
        }
        Wheel::new("middle", "1.0").requires("helper").write(&index);
        Self { server: Server::start(sandbox.path("wheels")), sandbox }
    }

    fn hash(&self, file: &str) -> String {
        sha256_of(&self.sandbox.path("wheels/simple").join(file)).unwrap()
    }

    fn torchup(&self, arguments: &[&str]) -> Command {
        let mut command = self.sandbox.torchup(arguments);
        command.env("UV_DEFAULT_INDEX", format!("{}/simple", self.server.url));
        command
    }

    /// The project with these files alone, in which `HASH` stands for `hash`.
    fn write(&self, files: &[(&str, &str)], hash: &str) {
        std::fs::remove_dir_all(self.sandbox.path("project")).unwrap();
        for (name, content) in files {
            self.sandbox.write(name, content.replace("HASH", hash));
        }
    }
}

#[test]
fn a_wrong_hash_stops_the_install_wherever_it_is_given() {
    let lab = Lab::new();
    let by_url = format!("torch @ {}/simple/{TORCH}#sha256=HASH", lab.server.url);
    let uv_lock = "[[package]]\nname = 'helper'\nversion = '1.0'\nwheels = [{ hash = 'sha256:HASH' }]";
    let pipenv_lock = r#"{"default": {"helper": {"version": "==1.0", "hashes": ["sha256:HASH"]}}}"#;
    let pyproject = "[project]\nname = 'x'\nversion = '1'\ndependencies = ['torch==2.5.1', 'middle']";
    let cases: [(&[(&str, &str)], &str); 6] = [
        (&[("requirements.txt", "torch==2.5.1 --hash=sha256:HASH")], TORCH),
        (&[("requirements.txt", &by_url)], TORCH),
        (&[("requirements.txt", "torch==2.5.1\nhelper<2 --hash=sha256:HASH")], HELPER),
        (
            &[
                ("requirements.txt", "torch==2.5.1\nmiddle\n-c c.txt"),
                ("c.txt", "helper==1.0 --hash=sha256:HASH"),
            ],
            HELPER,
        ),
        (&[("pyproject.toml", pyproject), ("uv.lock", uv_lock)], HELPER),
        (
            &[("Pipfile", "[packages]\ntorch = '==2.5.1'\nmiddle = '*'"), ("Pipfile.lock", pipenv_lock)],
            HELPER,
        ),
    ];
    for (files, file) in cases {
        lab.write(files, &"0".repeat(64));
        let refusal = lab.torchup(&["setup"]).run().exits(1);
        assert!(
            ["hash", "sha-256"].iter().any(|word| refusal.stderr.to_lowercase().contains(word))
                && lab.sandbox.installed().is_empty(),
            "{refusal:#?}"
        );
        lab.write(files, &lab.hash(file));
        lab.torchup(&["setup"]).run().exits(0);
        assert_eq!(lab.sandbox.installed().contains(&"helper 1.0".to_owned()), file == HELPER, "{files:?}");
    }
}

#[test]
fn a_package_that_is_installed_must_have_the_hash_too() {
    let lab = Lab::new();
    let setup = |lines: String, options: &[&str]| {
        lab.sandbox.write("requirements.txt", lines);
        lab.sandbox.torchup(&["setup", "--no-index", "-f", "../wheels/simple"]).args(options).run()
    };
    let wrong = format!("--hash=sha256:{}", "0".repeat(64));
    setup("torch==2.5.1\nhelper==1.0".into(), &[]).exits(0);
    setup(format!("torch==2.5.1 {wrong}\nhelper==1.0"), &[]).exits(1);
    setup(format!("torch==2.5.1 {wrong}\nhelper==1.0 {wrong}"), &["--torch", "2.5.1"])
        .exits(1)
        .says("helper");
    setup(format!("torch==2.5.1 {wrong}\nhelper==1.0"), &["--torch", "2.5.1"]).exits(0).says("give way");
}

#[test]
fn nothing_goes_in_unhashed_where_hashes_are_required() {
    let lab = Lab::new();
    let line = |pin: &str, file: &str| format!("{pin} --hash=sha256:{}\n", lab.hash(file));
    let listed = line("torch==2.5.1", TORCH) + &line("middle==1.0", "middle-1.0-py3-none-any.whl");
    lab.sandbox.write("requirements.txt", format!("--require-hashes\n{listed}"));
    lab.torchup(&["setup"]).run().exits(2).says("no hash is given for helper 2.0");
    lab.sandbox
        .write("requirements.txt", format!("--require-hashes\n{listed}{}", line("helper==1.0", HELPER)));
    lab.torchup(&["setup"]).run().exits(0);
    assert_eq!(lab.sandbox.installed(), ["helper 1.0", "middle 1.0", "torch 2.5.1"]);
}

/// A folder whose build gives this wheel.
fn fork(folder: &Path, wheel: Wheel) {
    let built = wheel.write(folder);
    let name = torchup_host::places::file_name(&built);
    let backend = format!(
        "import shutil\ndef build_wheel(folder, *_, **__):\n    shutil.copy('{name}', folder)\n    return '{name}'\n"
    );
    store::replace(&folder.join("backend.py"), backend).unwrap();
    let manifest = "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']";
    store::replace(&folder.join("pyproject.toml"), manifest).unwrap();
}

#[test]
fn a_projects_own_torch_takes_the_stock_ones_place_and_is_judged() {
    let lab = Lab::new();
    let setup = |lines: &str| {
        lab.sandbox.write("requirements.txt", lines);
        lab.torchup(&["setup", "--json"]).run()
    };
    let ours = |cuda| Wheel::torch("2.5.1", cuda).file("torch/ours.py", "");
    setup("torch==2.5.1\ntorchvision").exits(0);
    ours(Some("12.1")).write(&lab.sandbox.path("project/vendor"));
    let report = setup(&format!("./vendor/{TORCH}\ntorchvision")).exits(0).json();
    assert_eq!((&report["torch"], &report["choice"]["source"]), (&"2.5.1+cu121".into(), &"project".into()));
    lab.sandbox.activated("python -c 'import torch.ours, torchvision'").exits(0);

    lab.torchup(&["export", "lock"]).run().exits(0);
    lab.torchup(&["setup", "--env", "again"]).run().exits(0);
    lab.sandbox.command("again/bin/python").args(["-c", "import torch.ours"]).run().exits(0);
    std::fs::remove_file(lab.sandbox.path("project/pylock.toml")).unwrap();

    ours(None).write(&lab.sandbox.path("project/cpu"));
    assert_eq!(setup(&format!("./cpu/{TORCH}")).exits(1).json()["proven"], false);
}

#[test]
fn a_fork_is_built_and_no_stock_build_stands_in() {
    let lab = Lab::new();
    Wheel::new("models", "1.0").requires("torchvision").write(&lab.sandbox.path("wheels/simple"));
    fork(
        &lab.sandbox.path("project/vision"),
        Wheel::companion("torchvision", "0.20.0a0").file("torchvision/ours.py", ""),
    );
    lab.sandbox.write("requirements.txt", "torch==2.5.1\nmodels\ntorchvision @ ./vision");
    lab.torchup(&["setup"]).run().exits(0);
    lab.sandbox.activated("python -c 'import torchvision.ours'").exits(0);

    fork(
        &lab.sandbox.path("project/pytorch"),
        Wheel::torch("2.6.0a0", Some("12.4")).file("torch/ours.py", ""),
    );
    lab.sandbox.write("requirements.txt", "torch @ ./pytorch");
    let report = lab.torchup(&["setup", "--env", "forked", "--json"]).run().exits(0).json();
    assert_eq!(report["torch"], "2.6.0a0+cu124");
    lab.sandbox.command("forked/bin/python").args(["-c", "import torch.ours"]).run().exits(0);
}
