use std::process::Command;

use super::link::{Answer, Link};
use super::{SIZE, assert_whole, with_index};
use crate::support::wheels::{self, Wheel};
use crate::support::{Run, Sandbox};

const TORCH: &str = "torch-2.5.1%2Bcu121-py3-none-any.whl";

/// Our own list replaces the well-known one, so that no test can reach a real mirror.
fn list(sandbox: &Sandbox, mirrors: &[(&str, &Link)]) {
    let entry = |(name, link): &(&str, &Link)| {
        format!("[[mirror]]\nname = '{name}'\npypi = '{0}/simple'\ntorch = '{0}/whl'\n", link.url)
    };
    sandbox.write("../mirrors.toml", mirrors.iter().map(entry).collect::<String>());
    sandbox.torchup(&["config", "set", "mirrors-file", "../mirrors.toml"]).run().exits(0);
}

/// Every one of these mirrors has a PyTorch side, so the real index is never a candidate.
fn setup(sandbox: &Sandbox, mirror: &[&str]) -> Command {
    let mut command = sandbox.torchup(&["setup", "--torch-backend", "cu121"]);
    command.args(mirror).env_remove("TORCHUP_TORCH_INDEX");
    command
}

#[test]
fn the_allowed_mirrors_stand_in_for_each_other_and_no_other_is_asked() {
    let (sandbox, down) = with_index();
    let [failing, sound, unasked] = [(); 3].map(|()| Link::start(sandbox.path("srv")));
    down.behave(|_| Answer::Only("503 Service Unavailable".into()));
    failing.on_download(|request| match request.range {
        Some((0, _)) if request.path.contains("torch-") => Answer::Sound,
        _ => Answer::Only("404 Not Found".into()),
    });
    list(&sandbox, &[("unasked", &unasked), ("down", &down), ("failing", &failing), ("sound", &sound)]);
    setup(&sandbox, &["--mirror", "down"]).run().exits(3).says("HTTP 503");
    sandbox
        .torchup(&["setup", "--mirror", "down"])
        .run()
        .exits(1)
        .says("none of the allowed mirrors answers");
    sandbox.torchup(&["config", "set", "mirror", "tuna"]).run().exits(2).says("unasked, down");
    sandbox.torchup(&["config", "set", "mirror", "down,failing,sound"]).run().exits(0);
    setup(&sandbox, &[]).run().exits(0).says("the mirror down was passed over");
    assert_whole(&sandbox);
    assert!(unasked.requests().is_empty());
    assert!(sound.sent() < SIZE && failing.sent() + sound.sent() > SIZE);
    assert!(sound.requests().iter().any(|request| request.is_download && request.path.contains("numpy")));
}

#[test]
fn auto_takes_the_mirror_that_delivers() {
    let (sandbox, stuck) = with_index();
    let quick = Link::start(sandbox.path("srv"));
    stuck.on_download(|_| Answer::Stall);
    list(&sandbox, &[("stuck", &stuck), ("quick", &quick)]);
    setup(&sandbox, &["--mirror", "auto"]).run().exits(0).says("The fastest mirror is quick");
    assert!(stuck.sent() < 1000 && quick.sent() > SIZE);
}

#[test]
fn a_flat_page_that_links_upstream_is_served_by_the_mirror() {
    let (sandbox, mirror) = with_index();
    let upstream = Link::start(sandbox.path("srv"));
    let page = format!("<a href=\"{}/whl/cu121/{TORCH}\">torch</a>", upstream.url);
    mirror.behave(move |request| match request.path.as_str() {
        "/whl/cu121/" => Answer::Page(page.clone()),
        "/whl/cu121/torch/" => Answer::Only("404 Not Found".into()),
        _ => Answer::Sound,
    });
    let [torch, pypi] = ["whl/cu121", "simple"].map(|side| format!("{}/{side}", mirror.url));
    setup(&sandbox, &["--mirror", &torch, "--mirror", &pypi]).run().exits(0);
    assert!(sandbox.installed().contains(&"torch 2.5.1+cu121".to_owned()));
    assert!(upstream.requests().is_empty());
}

#[test]
fn a_mirror_that_is_behind_or_dies_during_the_resolve_gives_way() {
    let (sandbox, sound) = with_index();
    wheels::write_usual(&sandbox.path("old/simple"));
    Wheel::torch("2.4.1+cu121", Some("12.1")).write(&sandbox.path("old/whl/cu121"));
    Wheel::new("helper", "1.0").write(&sandbox.path("old/simple"));
    Wheel::new("helper", "2.0").write(&sandbox.path("srv/simple"));
    sandbox.write("requirements.txt", "torch==2.5.1\nhelper>=2\n");
    let (behind, dying) = (Link::start(sandbox.path("old")), Link::start(sandbox.path("srv")));
    dying.behave(|request| {
        if request.head.contains("user-agent: uv") {
            Answer::Only("502 Bad Gateway".into())
        } else {
            Answer::Sound
        }
    });
    list(&sandbox, &[("behind", &behind), ("dying", &dying), ("sound", &sound)]);
    setup(&sandbox, &["--mirror", "behind"]).run().exits(3);
    setup(&sandbox, &["--mirror", "behind,sound"])
        .run()
        .exits(0)
        .says("the mirror behind was passed over: it has no torch 2.5.1")
        .says("the mirror behind lacks a package or a version, so sound stands in");
    assert_whole(&sandbox);
    setup(&sandbox, &["--mirror", "dying,behind,sound", "--env", "second"])
        .run()
        .exits(0)
        .says("the mirror dying does not deliver");
    sandbox.activated("uv pip freeze --python second").exits(0).says("helper==2.0");
}

#[test]
fn the_usual_index_is_timed_and_stands_in_where_it_is_allowed() {
    let (sandbox, usual) = with_index();
    let mirror = Link::start(sandbox.path("srv"));
    list(&sandbox, &[("mirror", &mirror)]);
    sandbox.write(
        "../home/.config/uv/uv.toml",
        format!("[[index]]\nurl = '{}/simple'\ndefault = true", usual.url),
    );
    let setup = |words: &str, env: &str| {
        sandbox.torchup(&["setup", "--no-cache", "--mirror", words, "--env", env]).run().exits(0)
    };
    setup("auto", "first");
    assert!(usual.requests().is_empty());
    mirror.on_download(|_| Answer::Stall);
    setup("auto,default", "second").says("The fastest mirror is default");
    mirror.behave(|request| {
        if request.head.contains("user-agent: uv") {
            Answer::Only("502 Bad Gateway".into())
        } else {
            Answer::Sound
        }
    });
    setup("mirror,default", "third").says("so default stands in");
}

#[test]
fn a_mirror_with_a_wrong_file_is_named() {
    let (sandbox, wrong) = with_index();
    let sound = Link::start(sandbox.path("srv"));
    wrong
        .on_download(|request| if request.path.contains("torch-") { Answer::Damaged } else { Answer::Sound });
    list(&sandbox, &[("wrong", &wrong), ("sound", &sound)]);
    let warning =
        format!("the mirror {} serves torch-2.5.1+cu121-py3-none-any.whl with a wrong hash", wrong.url);
    setup(&sandbox, &["--mirror", "wrong,sound"]).run().exits(0).says(&warning);
    assert_whole(&sandbox);
}
