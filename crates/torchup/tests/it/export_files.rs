//! An export holds the files that the env has, or it fails.

use std::path::PathBuf;
use std::process::Command;

use fake_driver::Scenario;
use torchup_host::export::bundle::sha256_of;
use torchup_host::{env, store};

use crate::support::server::{Server, set_upload_day};
use crate::support::wheels::{self, Wheel};
use crate::support::{Run, Sandbox};

const TEXT_FORMATS: [&str; 5] = ["lock", "requirements", "conda", "pyproject", "dockerfile"];

/// The index has a `helper` 1.0 whose module says `stock`.
struct Lab {
    sandbox: Sandbox,
    server: Server,
}

fn helper(word: &str) -> Wheel {
    Wheel::new("helper", "1.0").file("helper.py", format!("print('{word}')"))
}

impl Lab {
    fn new() -> Self {
        let sandbox = Sandbox::with_driver(&Scenario::idle(1));
        wheels::write_usual(&sandbox.path("wheels/simple"));
        helper("stock").write(&sandbox.path("wheels/simple"));
        sandbox.write("requirements.txt", "torch==2.5.1\nhelper\n");
        Self { server: Server::start(sandbox.path("wheels")), sandbox }
    }

    fn index(&self) -> String {
        format!("{}/simple", self.server.url)
    }

    fn torchup(&self, arguments: &[&str]) -> Command {
        let mut command = self.sandbox.torchup(arguments);
        command.env("UV_DEFAULT_INDEX", self.index());
        command
    }

    fn export(&self, format: &str) -> Command {
        self.torchup(&["export", format, "-o", "-"])
    }

    fn module(&self) -> PathBuf {
        env::at(&self.sandbox.path("project/.venv")).unwrap().site_packages.unwrap().join("helper.py")
    }

    fn forget_receipts(&self) {
        std::fs::remove_file(self.sandbox.path("project/.venv/.torchup/lock.json")).unwrap();
    }

    /// What `helper` says in an env that is made of a bundle of this one.
    fn word_of_bundle(&self) -> String {
        self.torchup(&["export", "bundle", "-o", "../kit"]).run().exits(0);
        let other = Sandbox::with_driver(&Scenario::idle(1));
        other.torchup(&["setup", "--bundle"]).arg(self.sandbox.path("kit")).run().exits(0);
        other.activated("python -m helper").exits(0).stdout.trim().to_owned()
    }

    fn assert_refused(&self, reason: &str) {
        for format in TEXT_FORMATS {
            let outcome = self.export(format).run().exits(1).says("what the env has of helper").says(reason);
            assert_eq!(outcome.stdout, "", "{format}");
        }
    }
}

#[test]
fn a_namesake_never_stands_in_for_a_patched_wheel() {
    let lab = Lab::new();
    let ours = helper("yours").write(&lab.sandbox.path("mine"));
    lab.torchup(&["setup", "-f", "../mine"]).run().exits(0);
    for (format, file) in
        [("lock", "pylock.toml"), ("requirements", "requirements.txt"), ("pyproject", "pyproject.toml")]
    {
        let other = Sandbox::new();
        other.write(file, lab.export(format).run().exits(0).stdout);
        let uv = |words: &[&str]| other.command("uv").args(words).env("UV_DEFAULT_INDEX", lab.index()).run();
        uv(&["venv", "--python", "python3"]).exits(0);
        uv(&if format == "pyproject" { vec!["sync"] } else { vec!["pip", "install", "-r", file] }).exits(0);
        other.activated("python -m helper").exits(0).says("yours");
    }
    for format in ["conda", "dockerfile"] {
        lab.export(format).run().exits(0).says(&sha256_of(&ours).unwrap());
    }

    helper("newer").write(&lab.sandbox.path("mine"));
    lab.assert_refused("differs from the env in helper.py");
    std::fs::remove_file(ours).unwrap();
    lab.assert_refused("is gone");
    assert_eq!(lab.word_of_bundle(), "yours");
}

#[test]
fn an_edit_in_site_packages_is_bundled_and_stops_the_other_formats() {
    let lab = Lab::new();
    lab.torchup(&["setup"]).run().exits(0);
    store::replace(&lab.module(), "print('edited')").unwrap();
    lab.assert_refused("changed since it was installed: helper.py");
    assert_eq!(lab.word_of_bundle(), "edited");

    let packed = std::fs::read(lab.sandbox.path("kit/wheels/helper-1.0-py3-none-any.whl")).unwrap();
    lab.sandbox.write("vendor/helper-1.0-py3-none-any.whl", packed);
    lab.export("lock").args(["-f", "vendor"]).run().exits(0).says("./vendor/helper-1.0");
}

#[test]
fn a_package_with_no_receipt_is_compared_with_what_the_index_has() {
    let lab = Lab::new();
    lab.torchup(&["setup"]).run().exits(0);
    let with_receipts = lab.export("lock").run().exits(0).stdout;
    lab.forget_receipts();
    assert_eq!(lab.export("lock").run().exits(0).stdout, with_receipts);

    helper("yours").write(&lab.sandbox.path("mine"));
    let reinstall = ["pip", "install", "--reinstall", "--no-index", "-f", "../mine", "helper"];
    lab.sandbox.command("uv").args(reinstall).run().exits(0);
    lab.export("lock").run().exits(1).says("differs from the env in helper.py").says("--find-links");
    lab.export("lock").args(["-f", "../mine"]).run().exits(0).says("/mine/helper-1.0");
    std::fs::remove_file(lab.sandbox.path("wheels/simple/helper-1.0-py3-none-any.whl")).unwrap();
    lab.export("requirements").run().exits(1).says("helper: no source has this version");
}

#[test]
fn a_package_built_from_source_is_held_as_its_archive() {
    let lab = Lab::new();
    let publish = |word: &str| {
        let tree = lab.sandbox.path("src/helper-1.0");
        helper(word).write(&tree);
        let backend = "import shutil\ndef build_wheel(folder, *_, **__):\n    \
                       shutil.copy('helper-1.0-py3-none-any.whl', folder)\n    return 'helper-1.0-py3-none-any.whl'\n";
        let build = "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']";
        let module = format!("print('{word}')");
        for (name, content) in [("backend.py", backend), ("pyproject.toml", build), ("helper.py", &module)] {
            store::replace(&tree.join(name), content).unwrap();
        }
        let pack = ["-czf", "../wheels/simple/helper-1.0.tar.gz", "-C", "../src", "helper-1.0"];
        lab.sandbox.command("tar").args(pack).run().exits(0);
        sha256_of(&lab.sandbox.path("wheels/simple/helper-1.0.tar.gz")).unwrap()
    };
    std::fs::remove_file(lab.sandbox.path("wheels/simple/helper-1.0-py3-none-any.whl")).unwrap();
    let hash = publish("first");
    lab.torchup(&["setup"]).run().exits(0);
    lab.export("lock").run().exits(0).says(&hash);
    lab.forget_receipts();
    lab.export("lock").run().exits(0).says(&hash);
    publish("other");
    lab.export("lock").run().exits(1).says("helper-1.0.tar.gz differs from the env in helper.py");
}

#[test]
fn a_broken_env_is_not_exported() {
    let lab = Lab::new();
    lab.torchup(&["setup"]).run().exits(0);
    std::fs::remove_file(lab.module()).unwrap();
    lab.export("requirements").run().exits(1).says("has lost files of helper").says("torchup setup");
    std::fs::rename(lab.sandbox.path("project/.venv"), lab.sandbox.path("project/moved")).unwrap();
    lab.torchup(&["export", "bundle", "--env", "moved"]).run().exits(1).says("was made for");
    lab.torchup(&["setup", "--env", "moved"]).run().exits(0);
    lab.export("requirements").args(["--env", "moved"]).run().exits(0).says("helper==1.0");
}

#[test]
fn an_export_keeps_the_day() {
    let lab = Lab::new();
    let newer = Wheel::new("helper", "2.0").write(&lab.sandbox.path("wheels/simple"));
    for wheel in torchup_host::places::entries(&lab.sandbox.path("wheels/simple")) {
        set_upload_day(&wheel, if wheel == newer { "2025-06-01" } else { "2024-01-01" });
    }
    let day = ["--as-of", "2024-12-31"];
    lab.torchup(&["setup"]).run().exits(0);
    lab.export("requirements").args(day).run().exits(0).says("helper==1.0").says("never run");
    let described = ["--gpu", "8.6", "--driver", "550"];
    lab.export("lock").args(day).args(described).run().exits(0).says("helper-1.0-py3");

    lab.torchup(&["setup"]).args(day).run().exits(0);
    lab.export("pyproject").run().exits(0).says("helper==1.0 ; python_version");
    let report = lab.torchup(&["export", "requirements", "--json"]).args(day).run().exits(0).json();
    assert_eq!(report["proven"], true);
}

#[test]
fn a_pythons_own_pip_is_left_to_the_next_python() {
    let [first, second] = [(); 2].map(|()| Sandbox::with_driver(&Scenario::idle(1)));
    wheels::write_usual(&first.path("wheels"));
    std::fs::remove_file(first.path("wheels/pip-1.0-py3-none-any.whl")).unwrap();
    first.setup(&[]).run().exits(0);
    let lock = first.torchup(&["export", "lock", "-o", "-"]).run().exits(0).says("from-python").stdout;
    assert!(!lock.contains("/pip-"), "{lock}");
    second.write("pylock.toml", lock);
    second.torchup(&["setup"]).run().exits(0);
    assert_eq!(second.installed(), first.installed());
}

#[test]
fn a_bundle_with_too_old_a_uv_points_to_its_own_torchup() {
    let lab = Lab::new();
    lab.torchup(&["setup"]).run().exits(0);
    lab.torchup(&["export", "bundle", "-o", "../kit"]).run().exits(0);
    let mut manifest: serde_json::Value =
        serde_json::from_slice(&std::fs::read(lab.sandbox.path("kit/bundle.json")).unwrap()).unwrap();
    for (name, script) in [("uv", "echo uv 0.11.15"), ("torchup", "echo \"released $*\"")] {
        lab.sandbox.add_program(name, script);
        let path = lab.sandbox.path("kit/bin").join(name);
        std::fs::rename(lab.sandbox.path("bin").join(name), &path).unwrap();
        manifest["files"][format!("bin/{name}")] = sha256_of(&path).unwrap().into();
    }
    store::replace(&lab.sandbox.path("kit/bundle.json"), manifest.to_string()).unwrap();
    lab.sandbox.command("tar").args(["-cf", "../kit.tar", "-C", "..", "kit"]).run().exits(0);

    for name in ["kit", "kit.tar"] {
        let other = Sandbox::with_driver(&Scenario::idle(1));
        other.add_program("uv", "echo uv 0.11.15");
        let mut setup = other.torchup(&["setup", "--env", "gpu env", "--bundle"]);
        let said = setup.arg(lab.sandbox.path(name)).run().exits(1).stderr;
        let hint = said.lines().find(|line| line.contains("the bundle's own")).expect(&said);
        let commands: Vec<&str> = hint.split('`').skip(1).step_by(2).collect();
        let ran = other.command("sh").args(["-ec", &commands.join("\n")]).run().exits(0);
        ran.says("released setup --bundle ").says("/kit --env gpu env");
    }
}
