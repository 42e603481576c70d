//! Secrets and terminal codes stay in, a user's edits stay, and an error names its cause.

use std::process::Command;

use fake_driver::Scenario;
use torchup_core::export::dockerignore::Patterns;

use crate::support::server::Server;
use crate::support::wheels::{self, Wheel};
use crate::support::{Outcome, Run, Sandbox};

const TOKEN: &str = "SEKRET123";

fn with_wheels() -> Sandbox {
    let sandbox = Sandbox::with_driver(&Scenario::idle(1));
    wheels::write_usual(&sandbox.path("wheels"));
    sandbox.write("requirements.txt", "torch\n");
    sandbox
}

fn read(sandbox: &Sandbox, name: &str) -> String {
    std::fs::read_to_string(sandbox.path("project").join(name)).unwrap()
}

#[track_caller]
fn discreet(command: &mut Command) -> Outcome {
    let outcome = command.run();
    assert!(!outcome.stdout.contains("SEKRET") && !outcome.stderr.contains("SEKRET"), "{outcome:#?}");
    outcome
}

#[test]
fn a_password_is_never_shown_however_it_is_written() {
    let sandbox = with_wheels();
    for login in
        ["me:SEKRET/x", "me:x/SEKRET", "me:x@SEKRET", "me:SEKRET#x", "me:SEKRET?x", "me:SEKRET%", "SEKRET"]
    {
        let url = format!("http://{login}@127.0.0.1:1/simple");
        for option in ["--index-url", "--find-links"] {
            let outcome =
                discreet(&mut sandbox.torchup(&["setup", "--json", "-v", "--with", "absent", option, &url]));
            assert_ne!(outcome.code, 0);
            assert_eq!(outcome.stderr.contains("%2F"), login.contains(['/', '#', '?']), "{outcome:#?}");
        }
    }
}

#[test]
fn a_folders_name_cannot_drive_the_terminal() {
    let (sandbox, name) = (with_wheels(), "a\x1b]0;T\x07\x1b[31m\u{9b}\nReady");
    sandbox.write(&format!("{name}/requirements.txt"), "torch\n");
    let outcome = sandbox
        .setup(&[name, "--color", "always"])
        .run()
        .exits(0)
        .says(r"a\u{1b}]0;T\u{7}\u{1b}[31m\u{9b}\nReady");
    let all = outcome.stdout + &outcome.stderr;
    assert!(
        all.contains("\x1b[32m") && !all.contains(['\x07', '\u{9b}', '\0']) && !all.contains("\x1b[31m"),
        "{all}"
    );
}

#[test]
fn a_variables_value_reaches_no_message_and_no_export() {
    let sandbox = with_wheels();
    Wheel::new("alpha", "1.0").write(&sandbox.path("wheels").join(TOKEN));
    let server = Server::start(sandbox.path("wheels"));
    let line = format!("alpha @ {}/${{TOK}}/alpha-1.0-py3-none-any.whl", server.url);
    let torchup = |arguments: &[&str], token: &str| {
        let mut command = sandbox.torchup(arguments);
        command.args(["-v", "--json", "-i", &format!("{}/simple", server.url), "-f", "../wheels"]);
        discreet(command.env("TOK", token))
    };
    sandbox.write("requirements.txt", format!("torch\n{line}\n"));
    torchup(&["setup"], "SEKRET404").exits(1).says("${TOK}");
    torchup(&["setup"], "").exits(1).says("requirements.txt:2 uses ${TOK}, which is not set");
    torchup(&["plan"], TOKEN).exits(0);
    torchup(&["setup"], TOKEN).exits(0);
    // The env remembers the token, even once it has been changed or unset.
    for token in [TOKEN, "SEKRET456", ""] {
        for format in ["requirements", "conda"] {
            let report = torchup(&["export", format], token).exits(0).json();
            assert!(read(&sandbox, report["path"].as_str().unwrap()).contains(&line), "{report}");
        }
        for format in ["dockerfile", "pyproject"] {
            torchup(&["export", format], token).exits(2).says("torchup export requirements");
        }
    }
    torchup(&["export", "lock"], TOKEN).exits(2).says("${TOK}");
    torchup(&["export", "bundle"], TOKEN).exits(0);
    sandbox.write("requirements.txt", "torch\n");
    torchup(&["export", "requirements"], "").exits(0).says(&line);
    // PEP 610 has the installer record the real URL, and uv's cache is its own.
    let search = ["-rl", "SEKRET", "--exclude=direct_url.json", "--exclude-dir=uv", ".", "../home"];
    assert_eq!(sandbox.command("grep").args(search).run().stdout, "");

    let other = Sandbox::new();
    other.command("uv").args(["venv", "--python", "python3"]).run().exits(0);
    let frozen = read(&sandbox, "requirements.lock.txt");
    other.write("frozen.txt", frozen.lines().find(|line| line.starts_with("alpha")).unwrap());
    other.command("uv").args(["pip", "install", "-r", "frozen.txt"]).env("TOK", TOKEN).run().exits(0);
    assert_eq!(other.installed(), ["alpha 1.0"]);
}

#[test]
fn an_image_gets_what_it_needs_and_no_secret() {
    let sandbox = with_wheels();
    wheels::write_usual(&sandbox.path("project/wheels"));
    let (kept, left_out) = (
        ["train.py", "keep.ckpt", "tracked.ckpt", "lib/build", "wheels/a.whl"],
        [
            ".env",
            "lib/.netrc",
            "a.ckpt",
            "lib/local.yaml",
            "runs/keep.ckpt",
            "build/x",
            "notes.md",
            "cache/x",
        ],
    );
    for name in kept.iter().chain(&left_out).filter(|name| !name.starts_with("wheels")) {
        sandbox.write(name, "");
    }
    sandbox.write(".gitignore", "*.ckpt\n!keep.ckpt\nruns/\nbuild/\nwheels/\n");
    sandbox.write("lib/.gitignore", "/local.yaml\n");
    sandbox.write("cache/.gitignore", "*\n");
    let git = "git init -q && git add -f tracked.ckpt && echo notes.md > .git/info/exclude";
    sandbox.command("sh").args(["-c", git]).run().exits(0);
    let torchup = |arguments: &[&str]| sandbox.torchup(arguments).args(["--no-index", "-f", "wheels"]).run();
    torchup(&["setup"]).exits(0);
    let check = |name: &str| {
        let patterns = Patterns::new(&read(&sandbox, name));
        assert_eq!(kept.map(|path| patterns.leave_out(path)), [false; 5], "{}", read(&sandbox, name));
        assert_eq!(left_out.map(|path| patterns.leave_out(path)), [true; 8], "{}", read(&sandbox, name));
        assert!(patterns.leave_out("made/later.ckpt") && patterns.leave_out(".venv/bin"));
        patterns
    };
    let printed = torchup(&["export", "dockerfile", "-o", "-"]).exits(0).stdout;
    let excluded: Vec<&str> =
        printed.split_whitespace().filter_map(|word| word.strip_prefix("--exclude=")).collect();
    assert_eq!(
        excluded,
        [".env", "a.ckpt", "build", "cache", "lib/.netrc", "lib/local.yaml", "notes.md", "runs"]
    );
    torchup(&["export", "dockerfile"]).exits(0);
    assert!(!check(".dockerignore").leave_out("requirements.txt"));

    sandbox.write(".dockerignore", "data\n!.env\n");
    sandbox.write("requirements.txt", "-i http://me:SEKRET@127.0.0.1:1/simple\ntorch\n");
    torchup(&["export", "dockerfile"]).exits(0);
    let patterns = check("Dockerfile.dockerignore");
    assert!(patterns.leave_out("data/x") && patterns.leave_out("requirements.txt"));
    assert_eq!(read(&sandbox, ".dockerignore"), "data\n!.env\n");
    assert!(read(&sandbox, "Dockerfile").contains("--mount=type=tmpfs"));
}

#[test]
fn an_edited_export_is_replaced_only_with_leave() {
    let sandbox = with_wheels();
    sandbox.write(".dockerignore", "data\n");
    sandbox.setup(&[]).run().exits(0);
    for (format, name) in [
        ("requirements", "requirements.lock.txt"),
        ("conda", "environment.yml"),
        ("dockerfile", "Dockerfile"),
        ("dockerfile", "Dockerfile.dockerignore"),
        ("bundle", "torchup-bundle/pylock.toml"),
        ("lock", "pylock.toml"),
    ] {
        let export = || {
            let mut command = sandbox.torchup(&["export", format]);
            command.args(["--no-index", "-f", "../wheels"]);
            command
        };
        export().run().exits(0);
        let edited = read(&sandbox, name) + "# mine\n";
        sandbox.write(name, &edited);
        export().run().exits(2).says("replaced");
        assert_eq!(read(&sandbox, name), edited);
        export().arg("--yes").run().exits(0);
        export().run().exits(0);
        // A line that may keep a secret out of the image is never dropped.
        let kept = usize::from(name.ends_with("dockerignore"));
        assert_eq!(read(&sandbox, name).matches("# mine").count(), kept, "{name}");
    }
}

#[test]
fn a_script_that_cannot_start_says_why() {
    let sandbox = Sandbox::new();
    let run = |script: &str| {
        sandbox.command("sh").args(["-c", r#"printf "$0" > t.sh; chmod +x t.sh"#, script]).run().exits(0);
        sandbox.torchup(&["run", "--", "./t.sh"]).run()
    };
    run("#!/absent/bash\n").exits(127).says("interpreter /absent/bash");
    run("#!/usr/bin/env absent\n").exits(127).says("interpreter absent");
    run("#!/usr/bin/env sh\r\n").exits(127).says("CRLF");
    let refusal = run("#!/bin/sh\r\nexit 7\r\n").exits(127).says("CRLF").stderr;
    sandbox.command("sh").args(["-c", refusal.rsplit('`').nth(1).unwrap()]).run().exits(0);
    sandbox.torchup(&["run", "--", "./t.sh"]).run().exits(7);
}

#[test]
fn an_env_that_cannot_be_on_path_is_used_by_its_path() {
    let sandbox = with_wheels();
    sandbox.write("19:30/requirements.txt", "torch\n");
    assert!(!sandbox.setup(&["19:30"]).run().exits(0).says("cannot be activated").stdout.contains("source "));
    let run = |python: &str| {
        sandbox
            .torchup(&["run", "--", python, "-c", "import torch"])
            .current_dir(sandbox.path("project/19:30"))
            .run()
    };
    run("python3").exits(2).says("cannot be on PATH");
    run(".venv/bin/python").exits(0);
}

#[test]
fn a_run_whose_report_is_lost_fails() {
    let sandbox = Sandbox::new();
    let run =
        |file: &str, job: &str| sandbox.torchup(&["run", "--json-file", file, "--", "sh", "-c", job]).run();
    for file in ["absent/report.json", ".", "/dev/full"] {
        run(file, "touch started").exits(2).says("--json-file");
    }
    assert!(sandbox.project_files().is_empty());
    for (job, code) in [("rm -r out", 1), ("rm -r out; exit 7", 7)] {
        sandbox.write("out/report.json", "");
        run("out/report.json", job).exits(code).says("cannot write out/report.json");
    }
    assert_eq!(run("/dev/stdout", "true").exits(0).json()["exit_code"], 0);
}

#[test]
fn the_report_of_a_job_holds_no_token() {
    let sandbox = Sandbox::new();
    sandbox
        .torchup(&["run", "--json-file", "r.json", "--", "true", "--token", "a1", "--lr=3"])
        .run()
        .exits(0);
    let report: serde_json::Value = sandbox.command("cat").arg("r.json").run().json();
    assert_eq!(report["command"], serde_json::json!(["true", "--token", "***", "--lr=3"]));
}
