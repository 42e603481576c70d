//! "Ready" is true when it is said, and `setup` mends what makes it untrue.

use fake_driver::{Fault, Scenario};
use serde_json::json;
use torchup_host::env::record::Record;

use crate::ownership::{shell, with_project};
use crate::support::wheels::Wheel;
use crate::support::{Run, Sandbox};

const SITE: &str = ".venv/lib/python3*/site-packages";

fn write_alpha(sandbox: &Sandbox, folder: &str, value: u32) {
    Wheel::new("alpha", "1.0")
        .file("alpha/__init__.py", format!("VALUE = {value}\n"))
        .file("alpha/table.txt", "")
        .write(&sandbox.path(folder));
}

fn ready() -> Sandbox {
    let sandbox = with_project();
    write_alpha(&sandbox, "wheels", 1);
    sandbox.write("requirements.txt", "torch\nalpha\n");
    sandbox.setup(&[]).run().exits(0);
    sandbox
}

fn python(sandbox: &Sandbox, code: &str) -> String {
    sandbox.command(sandbox.path("project/.venv/bin/python")).args(["-Bc", code]).run().exits(0).stdout
}

fn has_proof(sandbox: &Sandbox) -> bool {
    Record::read(&sandbox.path("project/.venv")).unwrap().unwrap().proof.is_some()
}

#[track_caller]
fn assert_nothing_to_do(sandbox: &Sandbox) {
    sandbox.setup(&["--require-gpu"]).run().exits(0).says("Nothing to do");
}

#[test]
fn files_that_are_gone_come_back() {
    let sandbox = ready();
    let listing = || shell(&sandbox, "find .venv/bin .venv/lib ! -path '*__pycache__*' | sort");
    let whole = listing();
    for lost in ["alpha/table.txt", "alpha", "torch/version.py", "alpha-1.0.dist-info/RECORD", "*"] {
        shell(&sandbox, &format!("rm -r {SITE}/{lost}"));
        assert_eq!(sandbox.setup(&["--json"]).run().exits(0).json()["changed"], true, "{lost}");
        let is_of_venv = |line: &&str| line.contains("_virtualenv");
        let now = listing();
        let missing: Vec<_> = whole.lines().filter(|line| !is_of_venv(line) && !now.contains(line)).collect();
        assert!(missing.is_empty(), "{lost}: {missing:?}");
        assert_nothing_to_do(&sandbox);
    }
    shell(&sandbox, "rm .venv/bin/activate");
    sandbox.setup(&[]).run().exits(0);
    sandbox.activated("python -c 'import alpha, torch'").exits(0);
}

#[test]
fn the_doctor_finds_files_that_are_gone_and_brings_them_back() {
    let sandbox = ready();
    // Some strip an env of its data files on purpose, so their loss is a warning.
    for (lost, code) in [("table.txt", 0), ("__init__.py", 1)] {
        shell(&sandbox, &format!("rm {SITE}/alpha/{lost}"));
        sandbox.torchup(&["doctor"]).run().exits(code).says("Installed files are gone from: alpha");
        assert!(!has_proof(&sandbox));
        sandbox.torchup(&["doctor", "--fix", "--yes", "--no-index", "-f", "../wheels"]).run().exits(0);
        shell(&sandbox, &format!("test -f {SITE}/alpha/{lost}"));
    }
}

#[test]
fn files_that_no_source_has_are_an_error() {
    let sandbox = ready();
    shell(&sandbox, &format!("rm {SITE}/alpha/table.txt ../wheels/alpha-*"));
    sandbox.setup(&[]).run().exits(1).says("alpha");
    sandbox.setup(&[]).run().exits(1).says("alpha");
}

#[test]
fn a_conda_package_that_lost_a_file_is_installed_again() {
    let sandbox = crate::conda::with_conda();
    let setup = || crate::conda::setup(&sandbox, &["--prefix", "env"]).run().exits(0);
    setup();
    shell(&sandbox, "rm env/bin/ffmpeg");
    setup().says("Installed files are gone from: ffmpeg");
    assert!(sandbox.path("project/env/bin/ffmpeg").exists());
    setup().says("Nothing to do");
}

#[test]
fn cuda_must_start_here_and_now() {
    let sandbox = ready();
    for function in ["cuInit", "cuDevicePrimaryCtxRetain"] {
        sandbox.set_scenario(&Scenario::idle(1).with_fault(function, Fault::Code(999)));
        // The stand-in torch needs no driver, so it is told to fail as the real one would.
        sandbox.setup(&[]).env("STAND_IN_FAULT", "crash").run().exits(1);
        assert!(!has_proof(&sandbox), "{function}");
        sandbox.set_scenario(&Scenario::idle(1));
        sandbox.setup(&[]).run().exits(0).says("passed on GPU 0");
    }
    let hidden = sandbox.setup(&["--require-gpu"]).env("CUDA_VISIBLE_DEVICES", "").run();
    assert!(hidden.code != 0 && !hidden.stdout.contains("Ready"), "{hidden:?}");
}

#[test]
fn a_proof_from_other_cards_does_not_count() {
    let sandbox = ready();
    let mut scenario = Scenario::idle(1);
    scenario.cards[0].uuid = "GPU-ffffffff-1111-2222-3333-444444444444".into();
    sandbox.set_scenario(&scenario);
    let report = sandbox.setup(&["--json"]).run().exits(0).json();
    assert_eq!(report["proof"]["gpus"], json!([scenario.cards[0].uuid]));
}

#[test]
fn each_failed_check_withdraws_the_proof() {
    let sandbox = ready();
    for check in [&["verify"][..], &["doctor", "--deep"]] {
        assert!(has_proof(&sandbox));
        sandbox.torchup(check).env("STAND_IN_FAULT", "wrong").run().exits(1);
        assert!(!has_proof(&sandbox), "{check:?}");
        sandbox.setup(&[]).env("STAND_IN_FAULT", "wrong").run().exits(1);
        sandbox.setup(&[]).run().exits(0).says("passed on GPU 0");
    }
}

#[test]
fn a_record_that_a_full_disk_made_void_proves_nothing() {
    let sandbox = ready();
    shell(&sandbox, "cd .venv/.torchup; mv env.json void.json");
    sandbox.setup(&[]).run().exits(0).says("passed on GPU 0");
    assert!(!sandbox.path("project/.venv/.torchup/void.json").exists());
    assert_nothing_to_do(&sandbox);
}

#[test]
fn a_local_wheel_that_was_rebuilt_is_installed_again() {
    for (folder, line) in [("wheels", "alpha"), ("project", "./alpha-1.0-py3-none-any.whl")] {
        let sandbox = with_project();
        sandbox.write("requirements.txt", format!("torch\n{line}\n"));
        for value in [1, 22] {
            write_alpha(&sandbox, folder, value);
            sandbox.setup(&[]).run().exits(0);
            assert_eq!(python(&sandbox, "import alpha; print(alpha.VALUE)"), format!("{value}\n"), "{line}");
        }
        shell(&sandbox, &format!("touch ../{folder}/alpha-*"));
        assert_nothing_to_do(&sandbox);
    }
}

#[test]
fn a_changed_setup_py_or_source_tree_is_installed_again() {
    let sandbox = with_project();
    write_alpha(&sandbox, "wheels", 1);
    sandbox.write("requirements.txt", "torch\n./lib\n");
    sandbox.write("lib/backend.py", include_str!("support/computed_backend.py"));
    sandbox.write(
        "lib/pyproject.toml",
        "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']",
    );
    sandbox.write("lib/setup.py", "needs = ''.split()");
    sandbox.write("lib/mine.py", "VALUE = 1");
    sandbox.setup(&[]).run().exits(0);
    assert_nothing_to_do(&sandbox);

    sandbox.write("lib/setup.py", "needs = open('deps/base.txt').read().split()");
    sandbox.write("lib/deps/base.txt", "");
    assert_eq!(sandbox.setup(&["--json"]).run().exits(0).json()["changed"], true);
    sandbox.write("lib/deps/base.txt", "alpha");
    sandbox.setup(&[]).run().exits(0);
    python(&sandbox, "import alpha");
    sandbox.write("lib/mine.py", "VALUE = 22");
    sandbox.setup(&[]).run().exits(0);
    assert_eq!(python(&sandbox, "import mine; print(mine.VALUE)"), "22\n");
    sandbox.write("lib/runs/1/code/train.py", "");
    assert_nothing_to_do(&sandbox);
}

#[test]
fn a_moved_or_copied_project_is_repaired_where_it_is() {
    let sandbox = ready();
    shell(&sandbox, "cp -a . ../copy");
    let setup = || sandbox.setup(&[]).current_dir(sandbox.path("copy")).run().exits(0);
    setup().says("moved or copied");
    shell(&sandbox, r#"cd ../copy; . .venv/bin/activate; test "$VIRTUAL_ENV" -ef .venv"#);
    setup().says("Nothing to do");
    assert_nothing_to_do(&sandbox);
}

#[test]
fn a_local_wheel_is_watched_whoever_installed_it_and_only_while_it_is_asked_for() {
    let sandbox = with_project();
    write_alpha(&sandbox, "project", 1);
    sandbox.make_foreign_env(&[sandbox.path("project/alpha-1.0-py3-none-any.whl")]);
    sandbox.write("requirements.txt", "torch\n./alpha-1.0-py3-none-any.whl\n");
    let setup = || sandbox.setup(&["--yes"]).run().exits(0);
    setup();
    write_alpha(&sandbox, "project", 22);
    setup();
    assert_eq!(python(&sandbox, "import alpha; print(alpha.VALUE)"), "22\n");

    sandbox.write("requirements.txt", "torch\n");
    write_alpha(&sandbox, "project", 333);
    setup();
    assert_nothing_to_do(&sandbox);
}
