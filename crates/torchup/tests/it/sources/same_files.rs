//! Generated projects, over generated indexes and settings, get the same files from torchup as from pip or uv,
//! and fail where those do. `PROJECTS=200` tries more of them.

use std::fmt::Write;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use torchup_core::text;
use torchup_host::python::discover;

use super::{Indexes, offer, origins};
use crate::support::{Run, Sandbox};

const PACKAGES: [&str; 3] = ["alpha", "beta", "gamma"];
/// A version's minor number is its source's place here, so no two sources have the same one.
const SOURCES: [&str; 4] = ["srv/public", "srv/lab", "srv/more", "project/wheels"];

/// The Python's own pip, unpacked once.
static PIP: LazyLock<PathBuf> = LazyLock::new(|| {
    let (sandbox, folder) = (Sandbox::new(), PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("pip"));
    let python = sandbox.command("sh").args(["-c", "command -v python3"]).run().exits(0).stdout;
    let bundled = discover::ask(python.trim().as_ref()).unwrap().bundled_wheels;
    let mut install = sandbox.command("uv");
    install.args(["pip", "install", "--python=python3", "--no-index", "pip", "--target"]).arg(&folder);
    install.args(bundled.iter().flat_map(|wheels| ["-f".as_ref(), wheels.as_os_str()])).run().exits(0);
    folder
});

#[derive(Debug, Clone, Copy)]
enum Installer {
    Pip,
    Uv,
}

#[derive(Debug, Clone)]
struct Case {
    /// For each source and package, how many of the releases 1, 2 and 3rc1 it has.
    releases: [[usize; 3]; 4],
    /// `alpha` always needs `beta`.
    needs: Vec<&'static str>,
    /// Each a file, or a variable with a `$`, and what it gets. `URL` stands for the server.
    settings: Vec<(&'static str, &'static str)>,
}

const LIST: &str = "requirements.txt";
const PIP_CONF: &str = "../home/.config/pip/pip.conf";
const USERS_UV: &str = "../home/.config/uv/uv.toml";
const NOTHING: (&str, &str) = (LIST, "");

/// One choice is made from each row. The first is the user's own index, so nothing leaves this machine.
const FOR_PIP: [&[(&str, &str)]; 6] = [
    &[
        (PIP_CONF, "[global]\nindex-url = URL/public\n"),
        (PIP_CONF, "[global]\n  index_url: URL/lab\n[install]\n  index-url: URL/public\n"),
        ("$PIP_INDEX_URL", "URL/public"),
    ],
    &[NOTHING, NOTHING, ("$PIP_EXTRA_INDEX_URL", "URL/more"), ("$PIP_FIND_LINKS", "wheels")],
    &[
        NOTHING,
        (LIST, "-i URL/lab\n"),
        (LIST, "-i URL/more\n--index-url=URL/lab\n"),
        (LIST, "--no-index\n-f wheels\n"),
    ],
    &[
        NOTHING,
        (LIST, "--extra-index-url URL/more\n"),
        (LIST, "--extra-index-url URL/lab\n"),
        (LIST, "-f wheels\n"),
    ],
    &[NOTHING, NOTHING, (LIST, "--pre\n"), ("$PIP_PRE", "1")],
    &[NOTHING, NOTHING, ("$PIP_CONSTRAINT", "limits.txt"), (LIST, "-c URL/limits.txt\n")],
];
const FOR_UV: [&[(&str, &str)]; 4] = [
    &[
        (USERS_UV, "index-url = 'URL/public'\n"),
        (USERS_UV, "index = [{ url = 'URL/public', default = true }]\n"),
    ],
    &[NOTHING, (USERS_UV, "extra-index-url = ['URL/more']\n"), ("$UV_INDEX", "more=URL/more")],
    &[
        ("uv.toml", "[[index]]\nurl = 'URL/lab'\n"),
        ("uv.toml", "[[index]]\nurl = 'URL/lab'\ndefault = true\n"),
        ("uv.toml", "prerelease = 'allow'\nfind-links = ['wheels']\n"),
        ("../uv.toml", "[[index]]\nurl = 'URL/lab'\n"),
        ("pyproject.toml", "[[tool.uv.index]]\nurl = 'URL/lab'\n[[tool.uv.index]]\nurl = 'URL/more'\n"),
        ("pyproject.toml", "[tool.uv.pip]\nindex-url = 'URL/lab'\n"),
        (
            "pyproject.toml",
            "[tool.uv]\nindex-strategy = 'unsafe-best-match'\nindex = [{ url = 'URL/lab' }]\n",
        ),
        (
            "pyproject.toml",
            "[tool.uv]\nconstraint-dependencies = ['beta<2']\nindex = [{ url = 'URL/lab' }]\n",
        ),
    ],
    &[NOTHING, NOTHING, ("$UV_CONSTRAINT", "limits.txt"), ("$UV_INDEX_STRATEGY", "unsafe-first-match")],
];

fn cases(installer: Installer) -> impl Strategy<Value = Case> {
    let rows = match installer {
        Installer::Pip => &FOR_PIP[..],
        Installer::Uv => &FOR_UV[..],
    };
    let settings: Vec<_> = rows.iter().map(|row| select(*row)).collect();
    let releases = prop::array::uniform4(prop::array::uniform3(select(&[0, 1, 2, 2, 3, 3][..])));
    let needs = vec![select(&["alpha", "alpha<2"][..]), select(&["", "gamma", "gamma<2", "beta<2"][..])];
    (releases, needs, settings).prop_map(|(releases, needs, settings)| Case { releases, needs, settings })
}

impl Case {
    fn lay_out(&self) -> Indexes {
        let indexes = Indexes::new();
        for (minor, (source, counts)) in SOURCES.iter().zip(self.releases).enumerate() {
            let folder = indexes.sandbox.path(source);
            crate::support::wheels::write_usual(&folder);
            let versions = [format!("1.{minor}"), format!("2.{minor}"), format!("3.{minor}rc1")];
            for (name, count) in PACKAGES.into_iter().zip(counts) {
                for version in &versions[..count] {
                    let wheel = offer(&folder, name, version);
                    if name == "alpha" { wheel.requires("beta") } else { wheel }.write(&folder);
                }
            }
        }
        for limits in ["limits.txt", "../srv/limits.txt"] {
            indexes.write(limits, "beta<2\n");
        }
        for (file, _) in self.settings.iter().chain([&NOTHING]).filter(|(name, _)| !name.starts_with('$')) {
            let own = self.settings.iter().filter(|(name, _)| name == file);
            let mut content: String = own.map(|(_, part)| *part).collect();
            if *file == LIST {
                write!(content, "torch==2.5.1\n{}", text::join(&self.needs, "\n")).unwrap();
            }
            indexes.write(file, &content);
        }
        indexes
    }

    /// With the variables of this case. The error is what the command said.
    fn run(&self, indexes: &Indexes, mut command: Command) -> Result<(), String> {
        for (name, value) in &self.settings {
            command
                .envs(name.strip_prefix('$').map(|name| (name, value.replace("URL", &indexes.server.url))));
        }
        let outcome = command.run();
        if outcome.code == 0 { Ok(()) } else { Err(outcome.stderr) }
    }
}

fn by_hand(sandbox: &Sandbox, installer: Installer) -> Command {
    let mut command;
    match installer {
        Installer::Pip => {
            command = sandbox.command("python3");
            command.env("PYTHONPATH", &*PIP).args(["-m", "pip", "install", "--disable-pip-version-check"]);
        }
        Installer::Uv => {
            command = sandbox.command("uv");
            command.args(["pip", "install", "--python=python3", "--no-cache"]);
        }
    }
    command.args(["--no-compile", "--target", "../by-hand", "-r", LIST]);
    command
}

fn gets_the_same_files_as(installer: Installer) {
    let count = std::env::var("PROJECTS").map_or(6, |count| count.parse().unwrap());
    let rng_seed = RngSeed::Fixed(1);
    let config = Config {
        cases: count,
        rng_seed,
        max_shrink_iters: 0,
        failure_persistence: None,
        ..Config::default()
    };
    let successes = std::cell::Cell::new(0);
    let outcome = TestRunner::new(config).run(&cases(installer), |case| {
        let indexes = case.lay_out();
        let theirs = case.run(&indexes, by_hand(&indexes.sandbox, installer));
        let theirs = theirs.map(|()| origins(&indexes.sandbox.path("by-hand"), &PACKAGES));
        let ours =
            case.run(&indexes, indexes.sandbox.torchup(&["setup"])).map(|()| indexes.installed(&PACKAGES));
        prop_assert!(
            ours.as_ref().ok() == theirs.as_ref().ok(),
            "torchup: {ours:?}\n{installer:?}: {theirs:?}"
        );
        successes.set(successes.get() + u32::from(ours.is_ok()));
        Ok(())
    });
    outcome.unwrap();
    assert!(successes.get() * 2 >= count, "only {} projects could be installed", successes.get());
}

#[test]
fn as_with_pip() {
    gets_the_same_files_as(Installer::Pip);
}

#[test]
fn as_with_uv() {
    gets_the_same_files_as(Installer::Uv);
}
