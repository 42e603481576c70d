//! A project with packages of its own: on a private index, behind a login or a token, or in its folder.

use std::process::Command;

use fake_driver::Scenario;

use super::access::LOGIN;
use super::link::{Answer, Link};
use super::{setup, with_index};
use crate::support::wheels::Wheel;
use crate::support::{Run, Sandbox};

const VARIABLES: [(&str, &str); 2] =
    [("UV_INDEX_OUR_LAB_USERNAME", "me"), ("UV_INDEX_OUR_LAB_PASSWORD", "s@cret")];

/// The private index has `ours` 1.0 and `helper` 9.0. The public one has a namesake and `helper` 1.0.
fn with_private_index() -> (Sandbox, Link, Link) {
    let (sandbox, public) = with_index();
    for (name, version, folder) in
        [("ours", "1.0", "lab"), ("helper", "9.0", "lab"), ("ours", "9.0", "srv"), ("helper", "1.0", "srv")]
    {
        Wheel::new(name, version).write(&sandbox.path(folder).join("simple"));
    }
    let private = Link::start(sandbox.path("lab"));
    private.behave(|request| match request.login.as_deref() {
        Some(LOGIN) => Answer::Sound,
        _ if request.path.contains("?token=cret") => Answer::Sound,
        _ => Answer::Only("401 Unauthorized".into()),
    });
    (sandbox, public, private)
}

fn uv_project(private: &Link, index: &str, more: &str) -> String {
    format!(
        "[project]\nname = 'x'\nversion = '1'\ndependencies = ['torch==2.5.1', 'ours', 'helper']\n{more}\n\
         [[tool.uv.index]]\nname = 'our-lab'\nurl = '{}/simple'\n{index}\n",
        private.url
    )
}

fn afresh(sandbox: &Sandbox, public: &Link) -> Command {
    for folder in ["project/.venv", "home/.cache"] {
        let _ = std::fs::remove_dir_all(sandbox.path(folder));
    }
    let mut command = setup(sandbox, public);
    command.envs(VARIABLES).arg("-v");
    command
}

#[track_caller]
fn assert_has(sandbox: &Sandbox, packages: &[&str]) {
    let installed = sandbox.installed();
    assert!(packages.iter().all(|package| installed.iter().any(|own| own == package)), "{installed:?}");
}

fn export(sandbox: &Sandbox, public: &Link, words: &[&str]) -> (String, String) {
    let mut command = sandbox.torchup(&["export"]);
    command.args(words).args(["--json", "-v", "-i", &format!("{}/simple", public.url)]).envs(VARIABLES);
    let outcome = command.run().exits(0);
    assert!(!outcome.stdout.contains("cret") && !outcome.stderr.contains("cret"), "{}", outcome.stderr);
    (outcome.json()["content"].as_str().unwrap_or_default().to_owned(), outcome.stderr)
}

#[test]
fn a_namesake_on_the_public_index_is_never_taken_for_a_private_package() {
    let (sandbox, public, private) = with_private_index();
    std::fs::remove_file(sandbox.path("project/requirements.txt")).unwrap();
    let (pinned, url) = ("[tool.uv.sources]\nours = { index = 'our-lab' }", &private.url);
    let overridden = format!("[tool.uv]\noverride-dependencies = ['ours<10']\n{pinned}");
    let poetry = format!(
        "[tool.poetry.dependencies]\ntorch = '2.5.1'\nhelper = '*'\nours = {{ version = '*', source = 'our-lab' }}\n\
         [tool.poetry.group.dev.dependencies]\nours = {{ version = '*', python = '>=3.9', source = 'our-lab' }}\n\
         [[tool.poetry.source]]\nname = 'our-lab'\nurl = '{url}/simple'\npriority = 'explicit'"
    );
    for (file, helper) in [
        (uv_project(&private, "", ""), "helper 9.0"),
        (uv_project(&private, "explicit = true", &overridden), "helper 9.0"),
        (poetry, "helper 1.0"),
        (uv_project(&private, "explicit = true", pinned), "helper 1.0"),
    ] {
        let group = file.contains("group.dev").then_some("--group=dev");
        sandbox.write("pyproject.toml", file);
        let said = afresh(&sandbox, &public).args(group).run().exits(0).stderr;
        assert_has(&sandbox, &["ours 1.0", helper]);
        assert!(!said.contains("cret"), "{said}");
    }
    assert!(
        public.requests().iter().all(|request| request.login.is_none() && !request.path.contains("ours"))
    );

    export(&sandbox, &public, &["lock"]);
    for format in ["requirements", "conda", "dockerfile"] {
        let content = export(&sandbox, &public, &[format, "-o", "-"]).0;
        assert!(
            content.contains(&format!("ours @ {url}/simple/ours-1.0-py3-none-any.whl#sha256=")),
            "{content}"
        );
    }
    afresh(&sandbox, &public).run().exits(0).says("from the lock");
    assert_has(&sandbox, &["ours 1.0", "helper 1.0"]);
}

#[test]
fn an_index_pin_holds_for_a_package_that_only_another_asks_for() {
    let (sandbox, public, private) = with_private_index();
    std::fs::remove_file(sandbox.path("project/requirements.txt")).unwrap();
    Wheel::new("middle", "1.0").requires("ours").write(&sandbox.path("srv/simple"));
    let more = "optional-dependencies = { all = ['ours'] }\n[tool.uv.sources]\nours = { index = 'our-lab' }";
    sandbox.write(
        "pyproject.toml",
        uv_project(&private, "explicit = true", more).replace("'ours', ", "'middle', "),
    );
    let from_its_index = format!("ours @ {}/", private.url);
    let planned =
        export(&sandbox, &public, &["requirements", "-o", "-", "--gpu", "8.6", "--driver", "550"]).0;
    assert!(planned.contains(&from_its_index) && planned.contains("ours-1.0"), "{planned}");
    afresh(&sandbox, &public).run().exits(0);
    assert_has(&sandbox, &["ours 1.0"]);
    assert!(export(&sandbox, &public, &["requirements", "-o", "-"]).0.contains(&from_its_index));
}

#[test]
fn other_indexes_neither_hide_a_version_nor_stop_a_lock() {
    let (sandbox, public, private) = with_private_index();
    std::fs::remove_file(sandbox.path("project/requirements.txt")).unwrap();
    Wheel::new("numpy", "1.0").write(&sandbox.path("old/simple"));
    let old = Link::start(sandbox.path("old"));
    sandbox.write("pyproject.toml", uv_project(&private, "", "").replace("'helper'", "'numpy>=2'"));
    afresh(&sandbox, &public).env("PIP_EXTRA_INDEX_URL", format!("{}/simple", old.url)).run().exits(0);
    assert_has(&sandbox, &["ours 1.0", "numpy 2.1.0"]);

    std::fs::remove_file(sandbox.path("project/pyproject.toml")).unwrap();
    sandbox.write("requirements.txt", format!("--extra-index-url {}/simple\ntorch==2.5.1\n", old.url));
    afresh(&sandbox, &public).run().exits(0);
    export(&sandbox, &public, &["lock"]);
    old.behave(|_| Answer::Only("503 Service Unavailable".into()));
    afresh(&sandbox, &public).run().exits(0).says("HTTP 503");
}

#[test]
fn secrets_stay_in_the_projects_file_and_still_serve_its_lock() {
    let (sandbox, public, private) = with_private_index();
    let (open, wheel) = (&private.url, "simple/ours-1.0-py3-none-any.whl");
    let closed = open.replace("://", "://me:s%40cret@");
    for lines in [
        format!("--extra-index-url {closed}/simple\nours==1.0"),
        format!("ours @ {closed}/{wheel}"),
        format!("ours @ {open}/{wheel}?token=cret"),
    ] {
        let _ = std::fs::remove_file(sandbox.path("project/pylock.toml"));
        sandbox.write("requirements.txt", format!("torch==2.5.1\n{lines}\n"));
        afresh(&sandbox, &public).run().exits(0);
        let said = export(&sandbox, &public, &["lock"]).1;
        assert_eq!(said.contains("the token in"), lines.contains("token"), "{said}");
        for format in ["requirements", "dockerfile", "pyproject"] {
            assert!(export(&sandbox, &public, &[format, "-o", "-"]).0.contains(open), "{format}: {lines}");
        }
        export(&sandbox, &public, &["bundle"]);
        std::fs::remove_dir_all(sandbox.path("project/torchup-bundle")).unwrap();
        let outcome = afresh(&sandbox, &public).run().exits(0).says("from the lock");
        assert!(!(outcome.stdout + &outcome.stderr).contains("cret"), "{lines}");
        assert_has(&sandbox, &["ours 1.0"]);
    }
}

const BACKEND: &str = "import shutil\ndef build_editable(folder, *_, **__):\n    \
                       shutil.copy('lib-1.0-py3-none-any.whl', folder)\n    return 'lib-1.0-py3-none-any.whl'\n";

#[test]
fn what_lies_in_the_project_travels_with_it() {
    let (_server, public) = with_index();
    let [first, second] = ["lab #1 ", "elsewhere"].map(|name| {
        let sandbox = Sandbox::named(name);
        sandbox.install_driver(&[]);
        sandbox.set_scenario(&Scenario::idle(1));
        for (name, folder) in
            [("ours", "project/vendor"), ("helper", "project/wheels"), ("lib", "project/lib")]
        {
            Wheel::new(name, "1.0").write(&sandbox.path(folder));
        }
        sandbox.write("lib/backend.py", BACKEND);
        sandbox.write(
            "lib/pyproject.toml",
            "[project]\nname = 'lib'\nversion = '1.0'\n\
             [build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']",
        );
        sandbox
    });
    first.write(
        "requirements.txt",
        "torch==2.5.1\n-f wheels\nhelper\nvendor/ours-1.0-py3-none-any.whl\n-e ./lib\n",
    );
    setup(&first, &public).run().exits(0);
    let uv = |words: &[&str]| second.command("uv").args(words).run().exits(0);
    for (format, file) in
        [("lock", "pylock.toml"), ("requirements", "requirements.lock.txt"), ("pyproject", "pyproject.toml")]
    {
        let content = export(&first, &public, &[format, "-o", "-"]).0;
        assert!(!content.contains("file:"), "{content}");
        second.write(file, content);
        uv(&["venv", "--clear", "--python", "python3"]);
        uv(&if format == "pyproject" { vec!["sync"] } else { vec!["pip", "install", "-r", file] });
        assert_has(&second, &["ours 1.0", "helper 1.0", "lib 1.0", "torch 2.5.1"]);
    }
    afresh(&second, &public).run().exits(0).says("from the lock");
    assert_eq!(second.installed(), first.installed());
    afresh(&second, &public).args(["-r", "pyproject.toml"]).run().exits(0);
    assert_eq!(second.installed(), first.installed());
}
