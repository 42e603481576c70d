use serde_json::json;

use super::{SIZE, assert_whole, setup, with_index};
use crate::support::{Run, Sandbox};

#[test]
fn settings_are_saved_with_the_files_comments_and_shown_without_passwords() {
    let sandbox = Sandbox::new();
    let (file, config) = ("../home/.config/torchup/config.toml", |words: &[&str]| {
        sandbox.torchup(&["config"]).args(words).run()
    });
    let text = || std::fs::read_to_string(sandbox.path("project").join(file)).unwrap();
    sandbox.write(file, "\u{feff}# 我的设置\r\nconnections = 4 # a slow link\r\n");
    config(&["set", "connections", "8"]).exits(0);
    config(&["set", "connections", "0"]).exits(2).says("1..64");
    config(&["set", "conections", "8"]).exits(2).says("connections");
    let saved = config(&["set", "mirror", "http://me:secret@127.0.0.1:1/simple"]).exits(0);
    let listed = config(&["list"]).exits(0).says("http://127.0.0.1:1/simple");
    assert!(!(saved.stderr + &listed.stdout).contains("secret"));
    config(&["unset", "mirror"]).exits(0);
    config(&["get", "mirror"]).exits(1);
    assert_eq!(text(), "# 我的设置\nconnections = 8 # a slow link\nformat = 1\n");
    let overruled =
        sandbox.torchup(&["config", "get", "connections", "--json"]).env("TORCHUP_CONNECTIONS", "2").run();
    assert_eq!(
        overruled.json()["settings"],
        json!([{"key": "connections", "value": 2, "origin": "variable"}])
    );

    for (content, reason) in
        [("format = 2\n", "upgrade torchup"), ("\nmirror = 'http://me:secret@a", "line 2")]
    {
        sandbox.write(file, content);
        assert!(!config(&["set", "retries", "1"]).exits(2).says(reason).stderr.contains("secret"));
        assert_eq!(text(), content);
    }
}

#[test]
fn the_cache_goes_where_it_is_told_and_cleaning_leaves_the_env_whole() {
    let (sandbox, link) = with_index();
    sandbox.torchup(&["config", "set", "cache-dir", "../big, disk"]).run().exits(0);
    setup(&sandbox, &link).run().exits(0);
    sandbox.torchup(&["cache", "dir"]).run().exits(0).says("big, disk/uv\n").says("big, disk/conda\n");
    let of_uv = |action: &str| {
        sandbox.torchup(&["cache", action, "--json"]).run().exits(0).json()["caches"][0].clone()
    };
    let size = of_uv("size")["bytes"].as_u64().unwrap();
    assert!((SIZE as u64..SIZE as u64 * 11 / 10).contains(&size), "{size}");

    sandbox.write("../big, disk/uv/thesis.tex", "mine");
    sandbox.torchup(&["cache", "clean"]).run().exits(0).says("thesis.tex");
    std::fs::remove_file(sandbox.path("big, disk/uv/thesis.tex")).unwrap();
    setup(&sandbox, &link).args(["--env", "linked"]).env("UV_LINK_MODE", "symlink").run().exits(0);
    sandbox.torchup(&["cache", "clean"]).run().exits(0).says("project/linked");
    std::fs::remove_dir_all(sandbox.path("project/linked")).unwrap();
    assert_eq!(of_uv("clean")["bytes"], 0);
    assert_whole(&sandbox);
    assert!(!sandbox.path("home/.cache/uv").exists());
}

#[test]
fn no_cache_leaves_nothing_behind_and_downloads_once() {
    let (sandbox, link) = with_index();
    setup(&sandbox, &link).args(["--no-cache", "--temp-dir", "../temp"]).run().exits(0);
    assert_whole(&sandbox);
    assert!(link.sent() < SIZE * 11 / 10);
    assert!(
        sandbox.path("temp").read_dir().unwrap().next().is_none() && !sandbox.path("home/.cache/uv").exists()
    );
}

/// Runs a script beside a tmpfs `../small`.
fn on_small_disk(sandbox: &Sandbox, mebibytes: u32, index: &str, script: &str) -> crate::support::Outcome {
    std::fs::create_dir_all(sandbox.path("small")).unwrap();
    let run = |script: &str| {
        let script = format!("set -e; mount -t tmpfs -o size={mebibytes}m small ../small; {script}");
        let mut command = sandbox.command("unshare");
        command.args(["-m", "sh", "-c", &script]).env("UV_DEFAULT_INDEX", format!("{index}/simple"));
        command.env("torchup", env!("CARGO_BIN_EXE_torchup")).run()
    };
    run("").exits(0);
    run(script)
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn each_folder_that_is_too_small_is_named_before_any_download() {
    let (sandbox, link) = with_index();
    for (options, words, way_out) in [
        ("--cache-dir ../small", "the cache", "--cache-dir"),
        ("--env ../small/env", "the env", "--env"),
        ("--no-cache --temp-dir ../small", "the temp folder", "--temp-dir"),
    ] {
        let outcome = on_small_disk(&sandbox, 2, &link.url, &format!("\"$torchup\" setup {options}"));
        outcome.exits(1).says(&format!("error: {words} ")).says(" MiB, and its disk has ").says(way_out);
    }
    assert!(link.sent() < SIZE / 2);
    assert_eq!(sandbox.project_files(), ["requirements.txt"]);
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn a_disk_that_fills_midway_loses_nothing() {
    let (sandbox, link) = with_index();
    let old = crate::support::wheels::Wheel::torch("2.5.1+cpu", None).write(&sandbox.path("wheels"));
    sandbox.make_foreign_env(&[old]);
    // Someone else fills the disk just as uv is about to take the wheels.
    let uv = torchup_host::uv::find().unwrap().canonicalize().unwrap();
    let fill = "case \"$*\" in *--dry-run*) ;; *pylock.*.toml*) [ -e ../filled ] || { touch ../filled; head -c 7340032 /dev/zero > ../small/other; };; esac";
    sandbox.add_program("uv", &format!("{fill}\nexec '{}' \"$@\"", uv.display()));
    let script = r#"run() { "$torchup" setup --yes --cache-dir ../small/cache; }
        if run; then exit 9; fi; uv pip freeze; rm ../small/other; run"#;
    let outcome = on_small_disk(&sandbox, 9, &link.url, script);
    outcome
        .exits(0)
        .says("filled up")
        .says("--cache-dir")
        .says("torch-2.5.1+cpu")
        .says("different filesystems");
    assert_whole(&sandbox);
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn a_failed_check_withdraws_the_proof_on_a_full_disk() {
    let (sandbox, link) = with_index();
    let script = r#"run() { "$torchup" "$@" --env ../small/env; }
        run setup; cat /dev/zero > ../small/other || true
        export STAND_IN_FAULT=wrong
        if run verify; then exit 9; fi
        rm ../small/other
        if run setup; then exit 8; fi"#;
    on_small_disk(&sandbox, 16, &link.url, script).exits(0).says("No space left");
}
