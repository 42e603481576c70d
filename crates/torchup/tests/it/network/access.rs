//! Proxies, certificates and logins. Every link here is cut, so a set-up that finishes is one whose
//! downloads were torchup's own, and were not left to uv.

use std::process::Command;

use super::gates::{Proxy, Tls};
use super::link::{Answer, Link};
use super::{assert_whole, with_index};
use crate::support::{Outcome, Run, Sandbox};

const CUT: Answer = Answer::CutAfter(700_000);
const PIP: &str = "../home/.config/pip/pip.conf";
const UV: &str = "../home/.config/uv/uv.toml";
/// `me:s@cret`
pub const LOGIN: &str = "Basic bWU6c0BjcmV0";

fn with_cut_index() -> (Sandbox, Link) {
    let (sandbox, link) = with_index();
    link.behave(|_| CUT);
    (sandbox, link)
}

/// With no env, an empty cache and no proxy.
fn setup_afresh(sandbox: &Sandbox, url: &str) -> Command {
    for folder in ["project/.venv", "home/.cache"] {
        let _ = std::fs::remove_dir_all(sandbox.path(folder));
    }
    let mut command = sandbox.torchup(&["setup", "-v", "--index-url", &format!("{url}/simple")]);
    command.env_remove("HTTPS_PROXY").env_remove("NO_PROXY");
    command
}

#[track_caller]
fn assert_done(sandbox: &Sandbox, outcome: Outcome) {
    let outcome = outcome.exits(0);
    assert_whole(sandbox);
    let said = outcome.stdout + &outcome.stderr;
    assert!(!said.contains("cret") && !said.contains("Aword") && !said.contains(":word"), "{said}");
    sandbox.activated("! grep -rE 'cret|p(%40|@)ss' . ~/.cache/uv/torchup-v1 ~/.local").exits(0);
}

#[test]
fn plain_http_is_sent_to_the_proxy_wherever_that_is_named() {
    let (sandbox, link) = with_cut_index();
    let proxy = Proxy::start(&link.url);
    assert_done(&sandbox, setup_afresh(&sandbox, &link.url).env("http_proxy", &proxy.url).run());
    sandbox.write(UV, format!("http-proxy = '{}'\n", proxy.url));
    assert_done(&sandbox, setup_afresh(&sandbox, &link.url).run());
    sandbox.write(UV, "");
    sandbox.write(PIP, format!("[global]\nproxy = {}\n", proxy.url));
    assert_done(&sandbox, setup_afresh(&sandbox, &link.url).run());
    for request in link.requests() {
        assert!(
            request.head.contains("via: 1.1 gate") && !request.head.contains("authorization"),
            "{request:?}"
        );
    }

    let before = proxy.passed();
    assert_done(&sandbox, setup_afresh(&sandbox, &link.url).env("NO_PROXY", "a.test,127.0.0.0/8").run());
    assert_eq!(proxy.passed(), before);
    let wrong = proxy.url.replace("word", "cret");
    let refused =
        setup_afresh(&sandbox, &link.url).env("HTTP_PROXY", wrong).run().exits(1).says("the proxy refused");
    assert!(!refused.stderr.contains("cret"));
}

#[test]
fn tls_goes_through_a_tunnel_and_needs_its_authority() {
    let (sandbox, link) = with_cut_index();
    let (tls, authority) = (Tls::start(&sandbox, &link, false), sandbox.path("tls/ca.pem"));
    let mirror = format!("{}/simple", tls.url);
    setup_afresh(&sandbox, &tls.url).run().exits(1).says("SSL_CERT_FILE");
    sandbox.torchup(&["setup", "--mirror", &mirror]).run().exits(1).says("certificate");
    assert!(link.requests().is_empty());

    let proxy = Proxy::start(&tls.url);
    let mut tunnelled = setup_afresh(&sandbox, &tls.url);
    assert_done(&sandbox, tunnelled.env("SSL_CERT_FILE", &authority).env("HTTPS_PROXY", &proxy.url).run());
    assert!(proxy.passed() >= link.requests().len());
    assert_done(&sandbox, setup_afresh(&sandbox, &tls.url).env("REQUESTS_CA_BUNDLE", &authority).run());
    sandbox.write(PIP, "[global]\ntrusted-host = 127.0.0.1\n");
    assert_done(&sandbox, setup_afresh(&sandbox, &tls.url).run());
}

#[test]
fn pips_authority_and_client_certificate_are_used() {
    let (sandbox, link) = with_cut_index();
    let tls = Tls::start(&sandbox, &link, true);
    let authority = format!("[global]\ncert = {}\n", sandbox.path("tls/ca.pem").display());
    sandbox.write(PIP, &authority);
    setup_afresh(&sandbox, &tls.url).run().exits(1);
    assert!(link.requests().is_empty());
    sandbox.write(PIP, format!("{authority}client-cert = {}\n", sandbox.path("tls/client.pem").display()));
    assert_done(&sandbox, setup_afresh(&sandbox, &tls.url).run());
}

#[test]
fn pips_authority_adds_to_the_others() {
    let (sandbox, link) = with_cut_index();
    let tls = Tls::start(&sandbox, &link, false);
    // Only `ca.pem` vouches for the server, whichever of the two settings names it.
    for (of_pip, of_system) in [("ca.pem", "client.pem"), ("client.pem", "ca.pem")] {
        sandbox.write(PIP, format!("[global]\ncert = {}\n", sandbox.path("tls").join(of_pip).display()));
        let mut setup = setup_afresh(&sandbox, &tls.url);
        assert_done(&sandbox, setup.env("SSL_CERT_FILE", sandbox.path("tls").join(of_system)).run());
    }
}

#[test]
fn a_login_from_netrc_or_from_uvs_variables_reaches_its_own_host_alone() {
    let (sandbox, link) = with_index();
    let storage = Link::start(sandbox.path("srv"));
    storage.behave(|_| CUT);
    let elsewhere = storage.url.replace("127.0.0.1", "localhost");
    link.behave(move |request| match request.login.as_deref() {
        Some(LOGIN) if request.path.ends_with('/') => Answer::Sound,
        Some(LOGIN) => Answer::Only(format!("302 Found\r\nLocation: {elsewhere}{}", request.path)),
        _ => Answer::Only("401 Unauthorized".into()),
    });
    sandbox.write("../home/.netrc", "machine 127.0.0.1\r\n  login me\r\n  password \"s@cret\"\r\n");
    assert_done(&sandbox, setup_afresh(&sandbox, &link.url).run());
    std::fs::remove_file(sandbox.path("home/.netrc")).unwrap();
    setup_afresh(&sandbox, &link.url).run().exits(1).says("401");

    sandbox.write(UV, format!("[[index]]\nname = 'our-lab'\nurl = '{}/simple'\ndefault = true\n", link.url));
    let login = [("UV_INDEX_OUR_LAB_USERNAME", "me"), ("UV_INDEX_OUR_LAB_PASSWORD", "s@cret")];
    let torchup =
        |words: &[&str]| sandbox.torchup(words).envs(login).env("NO_PROXY", "127.0.0.1,localhost").run();
    torchup(&["setup"]).exits(0);
    torchup(&["export", "requirements"]).exits(0);
    assert_done(&sandbox, torchup(&["export", "lock", "-v"]));
    assert!(storage.requests().iter().all(|request| request.login.is_none()));
}

#[test]
fn no_password_is_on_a_command_line_where_other_users_would_see_it() {
    let (sandbox, link) = with_index();
    link.behave(|request| match request.login.as_deref() {
        Some(LOGIN) => CUT,
        _ => Answer::Only("401 Unauthorized".into()),
    });
    let uv = sandbox.command("sh").args(["-c", "command -v uv"]).run().exits(0).stdout;
    sandbox.add_program("uv", &format!(r#"echo "$@" >> ~/command-lines; exec '{}' "$@""#, uv.trim()));
    let private = link.url.replace("://", "://me:s%40cret@");
    let page = format!("{private}/whl/cu121/torch/");
    let from_page = ["--torch-backend", "cu121", "--find-links", &page];
    assert_done(&sandbox, setup_afresh(&sandbox, &private).args(from_page).run());
    assert!(link.requests().iter().any(|request| request.is_download && request.path.starts_with("/whl/")));
    let lines = std::fs::read_to_string(sandbox.path("home/command-lines")).unwrap();
    assert!(lines.contains("pip install") && !lines.contains("cret"), "{lines}");
}
