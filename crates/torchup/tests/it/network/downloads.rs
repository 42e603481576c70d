use super::link::{Answer, Link};
use super::{SIZE, assert_whole, setup, with_index};
use crate::support::Run;
use crate::support::wheels::Wheel;

const LITTLE: usize = SIZE / 10;

#[test]
fn a_link_that_is_always_cut_finishes_and_the_result_is_uvs_own() {
    let (sandbox, link) = with_index();
    link.on_download(|_| Answer::CutAfter(200_000));
    setup(&sandbox, &link).run().exits(0);
    assert_whole(&sandbox);
    let first = link.sent();
    assert!(first < SIZE + LITTLE, "{first}");
    let freeze =
        sandbox.activated("uv pip freeze; find .venv ~/.cache -name direct_url.json -o -name '*.whl*'");
    assert!(!freeze.exits(0).says("torch==2.5.1\n").stdout.contains(['/', '@']));

    setup(&sandbox, &link).args(["--env", "second", "--upgrade"]).run().exits(0);
    let by_uv = format!("uv pip install -i {}/simple --target third torch", link.url);
    sandbox.activated(&by_uv).exits(0);
    assert!(link.sent() < first + LITTLE);
}

#[test]
fn what_uv_has_cached_is_not_downloaded() {
    let (sandbox, link) = with_index();
    let index = format!("{}/simple", link.url);
    sandbox.command("uv").args(["pip", "install", "-i", &index, "--target", "other", "torch"]).run().exits(0);
    let before = link.sent();
    setup(&sandbox, &link).run().exits(0);
    assert!(link.sent() < before + LITTLE);
}

#[test]
fn a_second_run_carries_on_and_the_old_env_works_meanwhile() {
    let (sandbox, link) = with_index();
    sandbox.make_foreign_env(&[Wheel::torch("2.5.1+cpu", None).write(&sandbox.path("wheels"))]);
    link.on_download(|request| match request.range {
        Some((first, _)) if first < SIZE / 2 => Answer::Sound,
        _ => Answer::Only("502 Bad Gateway".into()),
    });
    let run = || setup(&sandbox, &link).arg("--yes").env("TORCHUP_RETRIES", "3").run();
    run().exits(1).says("HTTP 502").says("carries on from there");
    assert_eq!(sandbox.installed(), ["torch 2.5.1+cpu"]);
    link.behave(|_| Answer::Sound);
    run().exits(0);
    assert_whole(&sandbox);
    assert!(link.sent() < SIZE + LITTLE, "{}", link.sent());
}

#[test]
fn a_wrong_hash_is_never_installed_and_one_bad_copy_is_fetched_again() {
    let (sandbox, link) = with_index();
    link.on_download(|_| Answer::Damaged);
    setup(&sandbox, &link).run().exits(1).says("SHA-256").says("thrown away");
    assert_eq!(sandbox.project_files(), ["requirements.txt"]);
    let before = link.sent();
    link.on_download(
        move |request| if request.sent_before < before + SIZE / 2 { Answer::Damaged } else { Answer::Sound },
    );
    setup(&sandbox, &link).run().exits(0);
    assert_whole(&sandbox);
}

#[test]
fn with_no_hash_a_changed_etag_starts_afresh() {
    let (sandbox, link) = with_index();
    link.leave_out_hashes();
    let is_first = std::sync::atomic::AtomicBool::new(true);
    link.on_download(move |request| {
        let is_older =
            request.path.contains("torch-") && is_first.swap(false, std::sync::atomic::Ordering::Relaxed);
        if is_older { Answer::Older } else { Answer::Sound }
    });
    setup(&sandbox, &link).run().exits(0);
    assert_whole(&sandbox);
    assert!(link.sent() > SIZE + LITTLE);
}

#[test]
fn servers_with_no_ranges_and_no_sizes_are_read_whole() {
    let (sandbox, link) = with_index();
    link.on_download(|request| if request.earlier % 2 == 0 { Answer::NoRanges } else { Answer::Unsized });
    setup(&sandbox, &link).run().exits(0);
    assert_whole(&sandbox);
    assert!(link.sent() < SIZE + LITTLE, "{}", link.sent());
}

#[test]
fn a_busy_server_and_a_stall_are_waited_out() {
    let (sandbox, link) = with_index();
    let turn = std::sync::atomic::AtomicUsize::new(0);
    link.on_download(move |request| {
        match request.path.contains("torch-").then(|| turn.fetch_add(1, std::sync::atomic::Ordering::Relaxed))
        {
            Some(0) => Answer::Only("429 Too Many Requests\r\nRetry-After: 1".into()),
            Some(1) => Answer::Stall,
            _ => Answer::Sound,
        }
    });
    setup(&sandbox, &link).envs([("UV_HTTP_TIMEOUT", "5"), ("UV_HTTP_RETRIES", "3")]).run().exits(0);
    assert_whole(&sandbox);
    assert!(
        link.requests()
            .iter()
            .any(|request| request.is_download && request.range.is_some_and(|(first, _)| first == 100))
    );
}

#[test]
fn later_pieces_are_fetched_while_the_first_ones_are_slow() {
    let (sandbox, link) = with_index();
    let starts = [0, SIZE / 3];
    link.on_download(move |request| match request.range {
        Some((first, _)) if request.path.contains("torch-") && starts.contains(&first) => Answer::Stall,
        _ => Answer::Sound,
    });
    setup(&sandbox, &link).env("UV_HTTP_TIMEOUT", "5").run().exits(0);
    assert_whole(&sandbox);
    let downloads = link.requests().into_iter().filter(|request| request.is_download);
    let firsts: Vec<usize> = downloads.filter_map(|request| Some(request.range?.0)).collect();
    let turn = |first: usize| firsts.iter().position(|&other| other == first).unwrap();
    assert!(turn(2 * SIZE / 3) < turn(100), "{firsts:?}");
}

#[test]
fn a_password_goes_to_its_own_host_and_nowhere_else() {
    let (sandbox, link) = with_index();
    let storage = Link::start(sandbox.path("srv"));
    let elsewhere = storage.url.clone();
    link.behave(move |request| match request.login.as_deref() {
        Some("Basic bWU6c0BjcmV0") if request.is_download => {
            Answer::Only(format!("302 Found\r\nLocation: {elsewhere}{}", request.path))
        }
        Some("Basic bWU6c0BjcmV0") => Answer::Sound,
        _ => Answer::Only("401 Unauthorized".into()),
    });
    let private = link.url.replace("://", "://me:s%40cret@");
    sandbox.write("../home/.config/pip/pip.conf", format!("[global]\nindex-url = {private}/simple\n"));
    let arguments = ["setup", "-v", "--torch-backend", "cu121", "--torch-index", &format!("{private}/whl")];
    let outcome = sandbox.torchup(&arguments).run().exits(0);
    assert!(storage.sent() > SIZE && storage.requests().iter().all(|request| request.login.is_none()));
    assert!(!(outcome.stdout + &outcome.stderr).contains("cret"));
    sandbox.activated("! grep -r s%40cret .venv/.torchup ~/.cache/uv/torchup-v1").exits(0);
}

#[test]
fn a_file_that_only_uv_may_fetch_is_left_to_it() {
    let (sandbox, link) = with_index();
    link.on_download(|request| {
        if request.path.contains("torch-") { Answer::Only("403 Forbidden".into()) } else { Answer::Sound }
    });
    setup(&sandbox, &link).run().exits(0);
    assert_whole(&sandbox);
}

#[test]
fn a_linked_build_is_downloaded_once_for_two_envs() {
    let (sandbox, link) = with_index();
    link.on_download(|_| Answer::CutAfter(500_000));
    for env in [".venv", "second"] {
        let from_torch_index = ["--torch-backend", "cu121", "--torch-index", &format!("{}/whl", link.url)];
        setup(&sandbox, &link).args(from_torch_index).args(["--env", env]).run().exits(0);
    }
    assert!(sandbox.installed().contains(&"torch 2.5.1+cu121".to_owned()));
    assert!((SIZE..SIZE + LITTLE).contains(&link.sent()), "{}", link.sent());
}
