//! Only what we own is deleted, moved or rewound.

mod any_sequence;

use fake_driver::Scenario;
use torchup_host::places;

use crate::support::wheels;
use crate::support::{Run, Sandbox};

pub fn with_project() -> Sandbox {
    let sandbox = Sandbox::with_driver(&Scenario::idle(1));
    wheels::write_usual(&sandbox.path("wheels"));
    sandbox.write("requirements.txt", "torch\n");
    sandbox
}

#[track_caller]
pub fn shell(sandbox: &Sandbox, script: &str) -> String {
    sandbox.command("sh").args(["-ec", script]).run().exits(0).stdout
}

#[test]
fn a_project_that_is_its_own_venv_is_made_again_around_its_files() {
    let sandbox = with_project();
    shell(&sandbox, "python3 -m venv --without-pip .; mkdir empty; ln -sfn /gone/python bin/python");
    sandbox.write(".gitignore", "*.pt\n");
    sandbox.setup(&["--env", ".", "--yes"]).run().exits(0).says(".torchup/old-env-1");
    let script = ". bin/activate; python -c 'import torch'; test \"$VIRTUAL_ENV\" -ef .; test -d empty; cat .gitignore";
    assert_eq!(shell(&sandbox, script), "*.pt\n");
    assert!(!sandbox.path("project/CACHEDIR.TAG").exists());

    sandbox.torchup(&["env", "remove", ".", "--yes"]).run().exits(0);
    assert_eq!(sandbox.project_files(), [".gitignore", ".torchup", "empty", "requirements.txt"]);
}

#[test]
fn a_link_to_another_disk_stays_a_link() {
    let sandbox = with_project();
    shell(&sandbox, "ln -s ../big/env .venv");
    sandbox.setup(&[]).run().exits(2).says("is a link to ../big/env").says("make that folder");
    // As after a purge of the scratch disk.
    shell(&sandbox, "mkdir ../big");
    sandbox.setup(&[]).run().exits(0);
    shell(&sandbox, "ln -sfn /gone/python .venv/bin/python");
    sandbox.setup(&["--yes"]).run().exits(0).says("big/env.old-1");
    shell(&sandbox, "test -L .venv; .venv/bin/python -c 'import torch'");
    sandbox.torchup(&["env", "remove", "--yes"]).run().exits(0);
    assert!(
        sandbox.path("project/.venv").is_symlink() && places::entries(&sandbox.path("big/env")).is_empty()
    );
}

#[test]
fn an_env_is_made_again_around_the_files_that_its_removal_kept() {
    let sandbox = with_project();
    sandbox.setup(&[]).run().exits(0);
    sandbox.write(".venv/notes.txt", "mine");
    let report = sandbox.torchup(&["env", "remove", "--yes", "--json"]).run().exits(0).json();
    assert_eq!(report["kept"], serde_json::json!([sandbox.path("project/.venv/notes.txt")]));
    sandbox.setup(&["--with", "absent"]).run().exits(1);
    sandbox.setup(&[]).run().exits(0);
    assert_eq!(sandbox.activated("python -c 'import torch'; cat .venv/notes.txt").exits(0).stdout, "mine");
}

#[test]
fn the_scratch_folders_of_a_killed_run_go_with_the_next() {
    let sandbox = with_project();
    let setup = || sandbox.setup(&["--no-cache", "--temp-dir", "../temp"]).run();
    sandbox.add_program(
        "uv",
        r#"case "$*" in venv*) kill -KILL $PPID; exit;; esac; PATH=${PATH#*:} exec uv "$@""#,
    );
    setup().exits(-1);
    assert!(!places::entries(&sandbox.path("temp")).is_empty());
    sandbox.write("../temp/torchup-notes/mine.txt", "");
    std::fs::remove_file(sandbox.path("bin/uv")).unwrap();
    setup().exits(0);
    assert_eq!(places::entries(&sandbox.path("temp")), [sandbox.path("temp/torchup-notes")]);
}

#[test]
fn a_bundles_draft_takes_only_its_own_files_with_it() {
    let sandbox = with_project();
    sandbox.setup(&[]).run().exits(0);
    // As an export of other packages leaves it when it is killed.
    sandbox.write(
        "kit.partial/.unfinished",
        "wheels/a-1-py3-none-any.whl\nwheels/b-1-py3-none-any.whl\n../requirements.txt\n",
    );
    for file in ["wheels/a-1-py3-none-any.whl", "wheels/.b-1-py3-none-any.whl.part", "notes.txt"] {
        sandbox.write(&format!("kit.partial/{file}"), "");
    }
    sandbox.torchup(&["export", "bundle", "--offline", "-o", "kit.tar"]).run().exits(0);
    assert_eq!(shell(&sandbox, "ls -A kit.partial"), "notes.txt\n");
    assert_eq!(sandbox.project_files(), [".venv", "kit.partial", "kit.tar", "requirements.txt"]);
}

fn with_alpha() -> Sandbox {
    let sandbox = with_project();
    for version in ["1.0", "2.0"] {
        let alpha =
            wheels::Wheel::new("alpha", version).file("alpha/__init__.py", "").file("alpha/more.py", "");
        alpha.write(&sandbox.path("wheels"));
    }
    sandbox.write("requirements.txt", "torch\nalpha==1.0\n");
    sandbox.setup(&[]).run().exits(0);
    shell(&sandbox, "ln -s .venv/lib/*/site-packages site");
    sandbox
}

#[test]
fn no_installer_works_through_a_link_to_a_checkout() {
    let sandbox = with_alpha();
    sandbox.write("fork/__init__.py", "MINE = 1");
    sandbox.write("fork/more.py", "");
    shell(&sandbox, r#"rm -r site/alpha; ln -s "$PWD/fork" site/alpha; ln -s "$PWD/fork" site/other"#);
    let assert_fork_is_whole =
        || assert_eq!(shell(&sandbox, "cat fork/__init__.py fork/more.py"), "MINE = 1");

    sandbox.write("requirements.txt", "torch\nalpha==2.0\n");
    sandbox.setup(&[]).env("STAND_IN_FAULT", "wrong").run().exits(1).says("back as it was");
    assert_fork_is_whole();
    shell(&sandbox, "test site/alpha -ef fork; test site/other -ef fork");

    sandbox.setup(&[]).run().exits(0).says("set-aside-1");
    assert_fork_is_whole();
    shell(
        &sandbox,
        "test ! -L site/alpha; test site/other -ef fork; test -L .venv/.torchup/set-aside-1/lib/*/*/alpha",
    );
}

#[test]
fn mending_keeps_what_was_edited() {
    let sandbox = with_alpha();
    shell(&sandbox, "sleep 0.1; rm site/alpha/*.py .venv/bin/activate; echo MINE = 1 > site/alpha/more.py");
    shell(&sandbox, "echo '# mine' >> .venv/pyvenv.cfg");
    sandbox.setup(&[]).run().exits(0).says("set-aside-1");
    assert_eq!(shell(&sandbox, "find .venv/.torchup/set-aside-1 -type f -exec cat {} +"), "MINE = 1\n");
    shell(&sandbox, "grep mine .venv/pyvenv.cfg; test -f site/alpha/__init__.py; test -f .venv/bin/activate");
}
