//! An install whose downloads are ours. uv takes the wheels from the relay, through a pylock.toml that
//! names each one's real index, so they are cached and installed as if they had come from there.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::json;
use torchup_core::env::Env;
use torchup_core::msg;
use torchup_core::problem::{Problem, Result};
use torchup_core::resolve::{Query, ResolveError};

use super::survey::Incoming;
use super::{Uv, direct, query, settings};
use crate::download::{Failure, File, Relay};
use crate::env::packages;
use crate::process::{self, End, Line, Output, Running, interrupt};

const STATUS_INTERVAL: Duration = Duration::from_millis(500);
/// The relay has the patience, so uv must not run out of it first.
const WEEK_IN_SECONDS: &str = "604800";
/// uv takes none of these beside a lock file, or would fetch them.
const NOT_WITH_A_LOCK: [&str; 5] =
    ["UV_CONSTRAINT", "UV_OVERRIDE", "UV_EXCLUDE", "UV_FIND_LINKS", "RUST_LOG"];

/// Whether uv, conda or we ourselves have run out of room.
pub fn is_out_of_room(problem: &Problem) -> bool {
    let signs = ["(os error 28)", "(os error 122)", "(os error 112)", "No space left on device"];
    let mut texts = problem.details.iter().chain(problem.message.args.iter().map(|(_, value)| value));
    texts.any(|text| signs.iter().any(|sign| text.contains(sign)))
}

fn pylock(packages: &[&Incoming]) -> Result<String> {
    let wheel = |file: &File| {
        let hashes = file.sha256.as_ref().map_or(json!({}), |hash| json!({"sha256": hash}));
        json!({"url": Relay::url(file), "hashes": hashes})
    };
    let entry = |package: &&Incoming| {
        let wheels: Vec<_> = package.wheels.iter().map(wheel).collect();
        json!({"name": package.name, "version": package.version, "index": package.index, "wheels": wheels})
    };
    let packages: Vec<_> = packages.iter().map(entry).collect();
    let lock = json!({"lock-version": "1.0", "created-by": "torchup", "packages": packages});
    Ok(toml::to_string(&lock).map_err(std::io::Error::other)?)
}

struct Delivery<'a, 'b> {
    uv: &'a Uv,
    interpreter: &'a Path,
    install: &'a Query,
    relay: Relay,
    folder: &'a Path,
    packages: Vec<&'a Incoming>,
    on_line: &'b mut dyn FnMut(&str),
}

impl Delivery<'_, '_> {
    fn run_once(&mut self, is_cache_only: bool) -> Result<()> {
        let mut command =
            self.uv.install_lock(&self.packages, self.interpreter, self.install, is_cache_only)?;
        self.relay.apply(&mut command);
        let mut running =
            Running::start(&mut command).map_err(|error| process::cannot_start(&command, &error))?;
        let mut next_status = Instant::now() + STATUS_INTERVAL;
        let end = loop {
            match running.next_line(Some(Instant::now() + STATUS_INTERVAL)) {
                Ok(Line::Err(line)) if is_cache_only && line.starts_with("Prepared ") => {
                    break End::Exited(0);
                }
                Ok(Line::Err(line)) => {
                    let taken = line.trim().strip_prefix("Downloaded ");
                    for package in self.packages.iter().filter(|package| Some(package.name.as_str()) == taken)
                    {
                        package.wheels.iter().for_each(|wheel| wheel.discard(self.folder));
                    }
                    if !self.relay.is_busy() && !line.starts_with("warning") {
                        (self.on_line)(&line);
                    }
                }
                Ok(Line::Out(_)) | Err(End::TimedOut) => {}
                Err(end) => break end,
            }
            if self.relay.is_busy() && Instant::now() >= next_status {
                (self.on_line)(&self.relay.status().to_string());
                next_status = Instant::now() + STATUS_INTERVAL;
            }
        };
        running.stop();
        Output { end, stdout: String::new(), stderr: running.errors() }
            .or_fail(msg!("uv-install-failed"))
            .map(drop)
    }

    /// Leaves in `packages` those that were delivered. uv gets its own try at the others: it may know a
    /// login or a proxy that we do not.
    fn run(&mut self, is_cache_only: bool) -> Result<()> {
        while !self.packages.is_empty() {
            let Err(problem) = self.run_once(is_cache_only) else { break };
            if is_out_of_room(&problem) {
                return Err(problem);
            }
            // uv stops at the first bad byte, and only the whole file's hash says whose fault that is.
            while self.relay.is_busy() && !interrupt::was_requested() {
                (self.on_line)(&self.relay.status().to_string());
                std::thread::sleep(STATUS_INTERVAL);
            }
            if interrupt::was_requested() {
                return Err(interrupt::problem().hint(msg!("download-resume-hint")));
            }
            let failures = self.relay.failures();
            if failures.is_empty() && !self.relay.has_voided() {
                self.packages.clear();
            }
            for (file, failure) in failures {
                match failure {
                    Failure::Refused(_) => self.packages.retain(|package| !package.wheels.contains(&file)),
                    Failure::Cancelled => {}
                    failure => return Err(failure.problem(&file)),
                }
            }
        }
        Ok(())
    }
}

impl Uv {
    pub fn cache_dir(&self) -> Result<PathBuf> {
        if let Some(known) = self.cache.folder().or(self.own_cache_dir.get().map(PathBuf::as_path)) {
            return Ok(known.to_owned());
        }
        let answer = Self::run(&mut self.command(&["cache", "dir"]), msg!("cache-unknown"), &mut |_| ())?;
        Ok(self
            .own_cache_dir
            .get_or_init(|| crate::places::absolute(Path::new(answer.trim_end_matches('\n'))))
            .clone())
    }

    pub fn has_throwaway_cache(&self) -> bool {
        self.cache.is_throwaway()
    }

    /// Our own files lie within uv's cache, so they go wherever the user has moved that.
    pub fn own_folder(&self, name: &str) -> Result<PathBuf> {
        Ok(self.cache_dir()?.join("torchup-v1").join(name))
    }

    fn install_lock(
        &self,
        packages: &[&Incoming],
        interpreter: &Path,
        install: &Query,
        is_cache_only: bool,
    ) -> Result<Command> {
        let content = pylock(packages)?;
        let name = crate::store::sha256(&content);
        let lock = self.scratch.path().join(format!("pylock.{name}.toml"));
        fs_err::write(&lock, content)?;
        let mut command = self.command(&["pip", "install", "--no-index", "--preview-features=pylock"]);
        command.arg("--python").arg(interpreter).arg("-r").arg(lock);
        if is_cache_only {
            // It is stopped once it has the wheels. Until then, links cost the temp folder nothing.
            command.arg("--link-mode=symlink").arg("--target").arg(self.scratch.path().join(name));
        }
        query::add_platform(&mut command, &install.terms);
        for name in NOT_WITH_A_LOCK {
            command.env_remove(name);
        }
        // A proxy in uv's files would outrank the relay.
        if self.settings.proxies.are_in_uv_files() {
            command
                .env_remove("UV_CONFIG_FILE")
                .env("UV_NO_CONFIG", "1")
                .env("UV_CACHE_DIR", self.cache_dir()?);
            let mode = settings::link_mode().filter(|mode| mode != "symlink" || !self.has_throwaway_cache());
            command.envs(mode.map(|mode| ("UV_LINK_MODE", mode)));
        }
        command.envs([
            ("UV_HTTP_TIMEOUT", WEEK_IN_SECONDS),
            ("UV_LOCK_TIMEOUT", WEEK_IN_SECONDS),
            ("UV_HTTP_RETRIES", "0"),
        ]);
        Ok(command)
    }

    /// Whether a linked wheel has come through the relay before.
    pub(super) fn has_cached(&self, package: &Incoming, interpreter: &Path, install: &Query) -> bool {
        let Ok(mut command) = self.install_lock(&[package], interpreter, install, true) else { return false };
        command.args((!self.settings.offline).then_some("--offline"));
        let Ok(mut running) = Running::start(&mut command) else { return false };
        let is_prepared = |line: Line| matches!(line, Line::Err(text) if text.starts_with("Prepared "));
        let has_it = std::iter::from_fn(|| running.next_line(None).ok()).any(is_prepared);
        running.stop();
        has_it
    }

    /// Carries out an exact install. `incoming` is its survey.
    pub fn deliver(
        &self,
        env: &Env,
        install: &Query,
        incoming: &[Incoming],
        on_line: &mut dyn FnMut(&str),
    ) -> Result<(), ResolveError> {
        let packages: Vec<&Incoming> = incoming.iter().filter(|package| package.is_relayed).collect();
        let (folder, interpreter) = (self.own_folder("downloads")?, env.interpreter.as_path());
        let mut done: Vec<&Incoming> = Vec::new();
        let is_replaced = |name: &String| install.reinstall.contains(name);
        let remove_old = |packages: &[&Incoming]| {
            let names: Vec<String> =
                packages.iter().map(|package| package.name.clone()).filter(is_replaced).collect();
            if names.is_empty() { Ok(()) } else { self.uninstall(interpreter, &names) }
        };
        if !packages.is_empty()
            && let Ok(relay) =
                Relay::start(packages.iter().flat_map(|package| &package.wheels), &folder, &self.network)
        {
            for package in packages.iter().filter(|package| !package.is_cached && package.wheels.len() == 1) {
                relay.expect(&package.wheels[0]);
            }
            let mut delivery =
                Delivery { uv: self, interpreter, install, relay, folder: &folder, packages, on_line };
            // The old packages stay usable for as long as the download takes.
            if delivery.packages.iter().any(|package| is_replaced(&package.name)) {
                delivery.run(true)?;
                remove_old(&delivery.packages)?;
            }
            delivery.run(false)?;
            done = delivery.packages;
            for package in done.iter().filter(|package| package.is_direct) {
                let installed = packages::list(env).into_iter().find(|other| other.name == package.name);
                installed.iter().try_for_each(|installed| direct::record_origin(installed, package.url()))?;
            }
        }
        // `--reinstall` would make uv ask again for what it has cached.
        let cached: Vec<&Incoming> =
            incoming.iter().filter(|package| package.is_cached && !package.is_relayed).collect();
        remove_old(&cached)?;
        let mut rest = install.clone();
        rest.requirements.retain(|line| done.iter().all(|package| line.name() != Some(&package.name)));
        rest.reinstall.retain(|name| done.iter().chain(&cached).all(|package| package.name != *name));
        if !rest.requirements.is_empty() {
            self.install(interpreter, &rest, on_line)?;
        }
        incoming.iter().flat_map(|package| &package.wheels).for_each(|wheel| wheel.discard(&folder));
        Ok(())
    }
}
