//! Downloads that are large enough to be left to uv, for as long as the link is sound.

use std::time::Duration;

use super::link::{Answer, Link, Request};
use super::{SIZE, assert_whole, payload, setup, with_index};
use crate::support::wheels::Wheel;
use crate::support::{Run, Sandbox};

const LARGE: usize = 8 * SIZE;

/// The trial gets the first answer, and uv the second when it asks for the whole of the large wheel.
fn with_large_wheel(to_trial: fn() -> Answer, to_uv: fn() -> Answer) -> (Sandbox, Link) {
    let (sandbox, link) = with_index();
    Wheel::new("large", "1.0").file("large.bin", payload().repeat(8)).write(&sandbox.path("srv/simple"));
    sandbox.write("requirements.txt", "torch==2.5.1\nlarge\n");
    link.behave(move |request| match request {
        _ if !request.path.contains("large-") => Answer::Sound,
        Request { is_download: true, earlier: 0, .. } => {
            // A far server is given more time, which a busy machine needs too.
            std::thread::sleep(Duration::from_millis(400));
            to_trial()
        }
        Request { range: None, .. } => to_uv(),
        _ => Answer::Sound,
    });
    (sandbox, link)
}

/// The names of the wheels of which torchup has downloaded any part, each once for each request.
fn fetched_by_us(link: &Link) -> Vec<String> {
    let downloads = link.requests().into_iter().filter(|request| request.is_download);
    downloads
        .filter_map(|request| Some(request.path.rsplit('/').next()?.split('-').next()?.to_owned()))
        .collect()
}

#[track_caller]
fn assert_installed(sandbox: &Sandbox) {
    assert_whole(sandbox);
    let env = torchup_host::env::at(&sandbox.path("project/.venv")).unwrap();
    assert!(std::fs::read(env.site_packages.unwrap().join("large.bin")).unwrap() == payload().repeat(8));
    sandbox.activated("! find ~/.cache/uv -size +1M | grep -F -e /.tmp -e /torchup-v1/").exits(0);
}

#[test]
fn on_a_sound_link_uv_downloads_by_itself_after_one_small_trial() {
    let (sandbox, link) = with_large_wheel(|| Answer::Sound, || Answer::Sound);
    setup(&sandbox, &link).run().exits(0);
    assert_installed(&sandbox);
    assert_eq!(fetched_by_us(&link), ["large"]);
    let first = link.sent();
    assert!(first < (LARGE + SIZE) * 11 / 10, "{first}");

    setup(&sandbox, &link).args(["--env", "second"]).run().exits(0);
    let by_uv = format!("uv pip install -i {}/simple --target third torch large", link.url);
    sandbox.activated(&by_uv).exits(0);
    assert!(link.sent() < first + SIZE / 10);
}

#[test]
fn a_link_that_fails_the_trial_is_never_left_to_uv_and_loses_no_bytes() {
    let (sandbox, link) = with_large_wheel(|| Answer::CutAfter(SIZE / 3), || Answer::Sound);
    setup(&sandbox, &link).run().exits(0);
    assert_installed(&sandbox);
    assert!(link.sent() < LARGE + SIZE + SIZE / 10, "{}", link.sent());
    assert!(fetched_by_us(&link).contains(&"torch".to_owned()));
}

#[test]
fn a_cut_or_a_wrong_hash_hands_the_download_over() {
    for to_uv in [|| Answer::CutAfter(SIZE), || Answer::Damaged] {
        let (sandbox, link) = with_large_wheel(|| Answer::Sound, to_uv);
        setup(&sandbox, &link).run().exits(0);
        assert_installed(&sandbox);
        assert!(fetched_by_us(&link).len() > 1);
    }
}

#[test]
fn a_wheel_that_is_sound_in_itself_is_still_held_to_its_hash() {
    let (sandbox, link) = with_large_wheel(|| Answer::Sound, || Answer::Sound);
    let name = "large-1.0-py3-none-any.whl";
    link.behave(move |request| match request.path.as_str() {
        "/simple/large/" => {
            Answer::Page(format!("<a href=\"../{name}#sha256={}\">{name}</a>", "5".repeat(64)))
        }
        _ => Answer::Sound,
    });
    setup(&sandbox, &link).run().exits(1).says("SHA-256");
    assert_eq!(sandbox.project_files(), ["requirements.txt"]);
}

#[test]
fn a_stall_is_taken_over_and_what_uv_has_finished_stays() {
    let (sandbox, link) = with_large_wheel(|| Answer::Sound, || Answer::StallAfter(SIZE));
    setup(&sandbox, &link).run().exits(0);
    assert_installed(&sandbox);
    let fetched = fetched_by_us(&link);
    assert!(fetched.len() > 1 && fetched.iter().all(|name| name == "large"), "{fetched:?}");
}
