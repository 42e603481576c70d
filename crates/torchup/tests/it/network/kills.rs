//! A download that is killed, in a child that is this test program.

use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;

use torchup_host::download::{self, File};
use torchup_host::net::Network;
use torchup_host::uv::settings::Settings;
use torchup_host::{places, store};

use super::link::{Answer, Link};
use super::payload;
use crate::support::{Run, Sandbox};

/// A little over two pieces.
const SIZE: usize = 2_200_000;
const REPLY: usize = 100_000;

#[test]
#[ignore = "the child of the test below"]
fn child() {
    if let Some(url) = places::variable("DOWNLOAD_URL") {
        let network = Network::new(&Settings::of_user().unwrap(), &[], Arc::new(drop)).unwrap();
        download::fetch(&[File::new(&url, None, None)], Path::new("."), &network, &mut |_| ()).unwrap();
    }
}

/// `KILLS=100` runs more rounds.
#[test]
fn a_download_killed_at_any_moment_resumes_to_the_right_hash() {
    let content = &payload()[..SIZE];
    let (hash, rounds) =
        (store::sha256(content), places::variable("KILLS").map_or(8, |count| count.parse().unwrap()));
    let sandbox = Sandbox::new();
    sandbox.write("../srv/file", content);
    // Two servers, so that a dead child's last request is not counted against the next.
    let [link, second] = [(); 2].map(|()| Link::start(sandbox.path("srv")));
    let child = |link: &Link| {
        let mut command = sandbox.command(std::env::current_exe().unwrap());
        command.args(["--ignored", "--exact", "network::kills::child"]);
        command.env("DOWNLOAD_URL", format!("{}/file#sha256={hash}", link.url));
        command
    };
    // As a kill leaves it, now and then, while the record is being written.
    sandbox.write("..file.json.1.new", "{");
    let mut chance: usize = 1;
    for round in 0..rounds {
        chance = chance * 48_271 % 2_147_483_647;
        let before = link.sent();
        let moment = before + 1 + chance % (SIZE - 4 * REPLY);
        // Past that moment the server stalls, so the child cannot finish before it is killed.
        link.behave(
            move |request| if request.sent_before < moment { Answer::CutAfter(REPLY) } else { Answer::Stall },
        );
        let mut running = child(&link).stdout(Stdio::null()).spawn().unwrap();
        while link.sent() < moment {
            assert!(running.try_wait().unwrap().is_none());
            std::thread::sleep(std::time::Duration::from_micros(200));
        }
        running.kill().unwrap();
        running.wait().unwrap();
        assert!(!sandbox.path("project/file").exists());

        let (first, earlier) = (link.sent() - before, second.sent());
        child(&second).run().exits(0);
        assert_eq!(sandbox.project_files(), ["file"], "round {round}");
        assert!(std::fs::read(sandbox.path("project/file")).unwrap() == content, "round {round}");
        // At most the replies in flight, one for each piece of this child and of the last, count twice.
        let sent = first + second.sent() - earlier;
        assert!(sent <= SIZE + 7 * REPLY, "round {round}: {sent}");
        std::fs::remove_file(sandbox.path("project/file")).unwrap();
    }
}
