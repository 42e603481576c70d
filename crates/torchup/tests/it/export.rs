use fake_driver::Scenario;

use crate::support::server::Server;
use crate::support::wheels::{self, Wheel};
use crate::support::{Run, Sandbox};

/// A proven env whose torch is from a PyTorch index, and whose other packages are from a package index.
struct Origin {
    sandbox: Sandbox,
    server: Server,
}

impl Origin {
    fn new() -> Self {
        let sandbox = Sandbox::with_driver(&Scenario::idle(1));
        wheels::write_usual(&sandbox.path("wheels/simple"));
        Wheel::torch("2.5.1+cu121", Some("12.1")).requires("helper").write(&sandbox.path("wheels/whl/cu121"));
        // As on the real one: an old copy that must not be taken.
        Wheel::new("helper", "0.1").write(&sandbox.path("wheels/whl/cu121"));
        Wheel::new("helper", "1.0").file("helper.py", "").write(&sandbox.path("wheels/simple"));
        sandbox.write("requirements.txt", "torch==2.5.1+cu121\n");
        let origin = Self { server: Server::start(sandbox.path("wheels")), sandbox };
        origin.torchup(&["setup"]).run().exits(0);
        Wheel::new("helper", "2.0").write(&origin.sandbox.path("wheels/simple"));
        origin
    }

    fn torchup(&self, arguments: &[&str]) -> std::process::Command {
        let url = self.server.url.replace("://", "://me:secret@");
        let mut command = self.sandbox.torchup(arguments);
        command.args(["--index-url", &format!("{url}/simple"), "--torch-index", &format!("{url}/whl")]);
        command
    }

    fn export(&self, format: &str) -> String {
        let report = self.torchup(&["export", format, "--json"]).run().exits(0).json();
        assert_eq!((report["torch"].as_str(), report["proven"].as_bool()), (Some("2.5.1+cu121"), Some(true)));
        let content = std::fs::read_to_string(report["path"].as_str().unwrap()).unwrap();
        assert!(!content.contains("secret"), "{content}");
        content
    }
}

fn with_card(capability: u32) -> Sandbox {
    let mut scenario = Scenario::idle(1);
    scenario.cards[0].capability = capability;
    Sandbox::with_driver(&scenario)
}

#[test]
fn a_lock_rebuilds_the_same_env_or_says_why_not() {
    let origin = Origin::new();
    let lock = origin.export("lock");
    let setup = |sandbox: &Sandbox| {
        sandbox.write("pylock.toml", &lock);
        sandbox.torchup(&["setup"]).env_remove("TORCHUP_TORCH_INDEX").run()
    };
    let other = with_card(86);
    setup(&other).exits(0).says("Ready");
    assert_eq!(other.installed(), origin.sandbox.installed());
    other.torchup(&["plan"]).run().exits(3).says("turned off");

    let too_new = with_card(120);
    setup(&too_new).exits(3).says("2.5.1+cu121 cannot run on this machine").says("12.0");
    assert_eq!(too_new.project_files(), ["pylock.toml"]);

    Wheel::new("helper", "1.0").file("helper.py", "changed").write(&origin.sandbox.path("wheels/simple"));
    let cheated = with_card(86);
    setup(&cheated).exits(1);
    assert!(cheated.installed().is_empty());
}

#[test]
fn uv_takes_the_same_build_from_each_format() {
    let origin = Origin::new();
    let expected = origin.sandbox.installed();
    for (format, file) in [("requirements", "requirements.lock.txt"), ("lock", "pylock.toml")] {
        let other = Sandbox::new();
        other.write(file, origin.export(format));
        other.command("uv").args(["venv", "--python", "python3"]).run().exits(0);
        other.command("uv").args(["pip", "install", "-r", file]).run().exits(0);
        assert_eq!(other.installed(), expected, "{format}");
    }
    origin.sandbox.write("pyproject.toml", "# mine\r\n[project]\r\nname = 'x'\r\nversion = '1'\r\n");
    let (edited, other) = (origin.export("pyproject"), Sandbox::new());
    assert!(edited.starts_with("# mine\r\n"));
    other.write("pyproject.toml", edited);
    other.command("uv").args(["sync", "--python", "python3"]).run().exits(0);
    assert_eq!(other.installed(), ["helper 1.0", "torch 2.5.1+cu121"]);
}

#[test]
fn a_file_of_the_users_is_replaced_only_with_leave() {
    let sandbox = with_card(86);
    sandbox.torchup(&["export", "lock"]).run().exits(1).says("no env");
    wheels::write_usual(&sandbox.path("wheels"));
    sandbox.setup(&[]).run().exits(0);
    sandbox
        .torchup(&["export", "lock", "-o", "-", "--no-index", "-f", "../wheels"])
        .run()
        .exits(0)
        .says("\"pip\"");
    sandbox.write("Dockerfile", "FROM mine\n");
    sandbox.torchup(&["export", "dockerfile"]).run().exits(2).says("would be replaced");
    let printed = sandbox.torchup(&["export", "dockerfile", "-o", "-"]).run().exits(0).stdout;
    assert_eq!(sandbox.project_files(), [".venv", "Dockerfile"]);
    sandbox.torchup(&["export", "dockerfile", "--yes"]).run().exits(0).says("--gpus all --shm-size");
    sandbox.torchup(&["export", "dockerfile"]).run().exits(0);
    assert_eq!(std::fs::read_to_string(sandbox.path("project/Dockerfile")).unwrap(), printed);
    sandbox.torchup(&["export", "bundle", "-o", "../wheels"]).run().exits(2).says("not a bundle");
    sandbox.torchup(&["export", "lock", "-o", "my.lock"]).run().exits(2).says("pylock.NAME.toml");
}

#[test]
fn a_bundle_installs_with_no_index_and_is_checked_first() {
    let origin = Origin::new();
    origin.torchup(&["export", "bundle"]).run().exits(0).says("setup --bundle torchup-bundle");
    let (bundle, requests) = (origin.sandbox.path("project/torchup-bundle"), origin.server.requests().len());
    let setup = |sandbox: &Sandbox| sandbox.torchup(&["setup", "--bundle"]).arg(&bundle).run();
    let other = with_card(86);
    setup(&other).exits(0).says("Ready");
    assert_eq!(other.installed(), origin.sandbox.installed());
    assert_eq!(origin.server.requests().len(), requests);
    setup(&with_card(120)).exits(3).says("export bundle --gpu");

    std::fs::write(bundle.join("wheels/helper-1.0-py3-none-any.whl"), "PK").unwrap();
    let fresh = with_card(86);
    setup(&fresh).exits(1).says("wheels/helper-1.0-py3-none-any.whl has the wrong hash");
    assert!(fresh.project_files().is_empty());
}

#[test]
fn offline_an_archive_is_packed_from_the_env_itself() {
    let sandbox = with_card(86);
    wheels::write_usual(&sandbox.path("wheels"));
    let script = Wheel::new("tool", "1.0")
        .file("tool-1.0.data/scripts/hello", "#!python\nimport sys; print(sys.prefix)\n");
    script.write(&sandbox.path("wheels"));
    sandbox.setup(&["--with", "tool"]).run().exits(0);
    sandbox.torchup(&["export", "bundle", "--offline", "-o", "kit.tar"]).run().exits(0);
    assert_eq!(sandbox.project_files(), [".venv", "kit.tar"]);

    let other = with_card(86);
    other.torchup(&["setup", "--bundle"]).arg(sandbox.path("project/kit.tar")).run().exits(0);
    assert_eq!(other.installed(), sandbox.installed());
    other.activated("hello").exits(0).says(other.path("project/.venv").to_str().unwrap());
}

#[test]
fn a_described_machine_needs_no_env() {
    let sandbox = Sandbox::new();
    wheels::write_usual(&sandbox.path("wheels"));
    let mut export = sandbox.torchup(&["export", "requirements", "-o", "-", "--no-index", "-f", "../wheels"]);
    let outcome = export.args(["--gpu", "RTX 3090", "--driver", "550.54"]).run().exits(0).says("never run");
    assert!(outcome.stdout.starts_with("# Written by") && outcome.stdout.contains("\ntorch===2.5.1\n"));
    assert!(sandbox.project_files().is_empty());
}
