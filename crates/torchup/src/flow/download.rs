//! Fetch: choose among the mirrors, make sure that there is room, and install with downloads that resume.

use std::path::Path;

use torchup_core::env::Env;
use torchup_core::message::Message;
use torchup_core::mirror::{self, Sought};
use torchup_core::msg;
use torchup_core::network::Service;
use torchup_core::problem::{Problem, Result};
use torchup_core::space::{self, Need, Role, Shortfall};
use torchup_core::text::{self, MIB};
use torchup_core::wheel::Wheel;
use torchup_host::conda::{Conda, Solve};
use torchup_host::net::mirrors::{Mirrors, Pick};
use torchup_host::net::{Network, torch_index};
use torchup_host::storage::Storage;
use torchup_host::uv::settings::{self, Settings};
use torchup_host::uv::{self, Changes, Incoming, Index, Install, Uv};
use torchup_host::{disk, env, places};

use crate::ui::{self, Progress};

/// CUDA's libraries unpack to about twice their wheels. With room for this many times, nothing is measured.
const AMPLE: u64 = 8;
/// More than conda's CUDA torch takes. With less room than this, an extra solve finds the real need.
const AMPLE_FOR_CONDA: u64 = 12 * text::GIB;
/// Scripts and records in the env, and our own lists in the temp folder.
const SMALL_FILES: u64 = MIB;

fn show_pick<T>(pick: &Pick<T>, mirrors: &Mirrors) {
    if !mirrors.is_auto() {
        for (name, reason) in &pick.passed_over {
            ui::warn(msg!("mirror-passed-over", name = name, reason = reason));
        }
    }
    if let Some((name, _)) = pick.found.as_ref().filter(|_| mirrors.is_auto()) {
        ui::note(msg!("mirror-fastest", name = name));
    }
}

/// The settings with the index of the mirror that answers, unless `--index-url` has named one.
pub fn with_mirror(
    settings: &Settings,
    has_own_index: bool,
    storage: &Storage,
    network: &Network,
) -> Result<Settings> {
    if has_own_index || settings.no_index {
        return Ok(settings.clone());
    }
    let mirrors = &network.mirrors;
    let pick = mirrors.pypi(settings.offline, || uv::default_index(settings, storage));
    if pick.found.is_none() && !pick.passed_over.is_empty() && !mirrors.allows_default() {
        return Err(Problem::failed(msg!("mirror-none-answers"))
            .detail(pick.reasons())
            .hint(msg!("mirror-none-hint")));
    }
    show_pick(&pick, mirrors);
    let Some((chosen, _)) = &pick.found else { return Ok(settings.clone()) };
    let default = Index { name: mirror::DEFAULT.to_owned(), url: settings.index_url.clone() };
    let named = mirrors.of_pypi().into_iter().map(|(name, url)| Index { name, url: Some(url) });
    let mut indexes: Vec<Index> = named.chain(mirrors.allows_default().then_some(default)).collect();
    indexes.retain(|index| pick.passed_over.iter().all(|(name, _)| *name != index.name));
    indexes.sort_by_key(|index| index.name != *chosen);
    Ok(Settings {
        index_url: indexes.first().and_then(|index| index.url.clone()),
        indexes,
        ..settings.clone()
    })
}

/// The torch family's wheels, from the mirrors if they stand in for this index. The error names who did
/// not answer, and why.
pub fn list_torch(network: &Network, index: &str, sought: &Sought) -> Result<Vec<Wheel>, (String, String)> {
    if index == torch_index::DEFAULT {
        let pick = network.mirrors.torch(sought);
        if pick.found.is_none() && !pick.passed_over.is_empty() {
            if pick.has_answer_without(&sought.variant) {
                return Ok(Vec::new());
            }
            let (names, reasons): (Vec<_>, Vec<_>) = pick.passed_over.into_iter().unzip();
            return Err((text::list(names), text::join(reasons, "; ")));
        }
        show_pick(&pick, &network.mirrors);
        if let Some((_, wheels)) = pick.found {
            return Ok(wheels);
        }
    }
    torch_index::list(&network.client, index, &sought.variant).map_err(|reason| (index.to_owned(), reason))
}

/// What to try when uv could not reach a source.
pub fn hint_if_cut_off(problem: &Problem) -> Option<Message> {
    let says =
        |signs: &[&str]| problem.details.iter().any(|line| signs.iter().any(|sign| line.contains(sign)));
    if Service::of_uv(&problem.details) != Service::Unreachable {
        None
    } else if says(&["peer certificate", "CertificateRequired"]) {
        Some(msg!("network-certificate-hint"))
    } else if says(&["(407 ", "proxy auth", "tunnel error"]) {
        Some(msg!("network-proxy-hint"))
    } else {
        Some(if says(&["(401 ", "(403 "]) { msg!("network-login-hint") } else { msg!("network-mirror-hint") })
    }
}

fn option_for(role: Role) -> &'static str {
    match role {
        Role::Env => "env",
        Role::Cache => "cache-dir",
        Role::Temp => "temp-dir",
    }
}

/// Adds how to move each of these folders to a disk with this much room.
fn with_way_out(mut problem: Problem, roles: &[Role], bytes: u64) -> Problem {
    let Some((place, free)) = disk::roomier(bytes) else {
        let options = text::list(roles.iter().map(|&role| format!("--{} DIR", option_for(role))));
        return problem.hint(msg!("space-no-other-disk", options = options));
    };
    let target = |role| place.join(format!("torchup-{}", option_for(role).trim_end_matches("-dir")));
    let quoted = |role| places::shell().quote(&target(role).to_string_lossy());
    let options =
        text::join(roles.iter().map(|&role| format!("--{} {}", option_for(role), quoted(role))), " ");
    problem =
        problem.hint(msg!("space-move", disk = place.display(), free = text::size(free), options = options));
    for &role in roles.iter().filter(|&&role| role != Role::Env) {
        problem = problem.hint(msg!("space-save", key = option_for(role), path = quoted(role)));
    }
    problem
}

fn describe(short: &Shortfall) -> Message {
    let (need, free) = (text::size(short.bytes), text::size(short.free));
    let path = short.folders[0].folder.display();
    match short.folders[0].role {
        Role::Env => msg!("space-short-env", path = path, need = need, free = free),
        Role::Cache => msg!("space-short-cache", path = path, need = need, free = free),
        Role::Temp => msg!("space-short-temp", path = path, need = need, free = free),
    }
}

/// The folders that an install writes to.
struct Folders<'a> {
    env: &'a Path,
    cache: &'a Path,
    /// Under `--no-cache` the cache lies in the temp folder.
    cache_role: Role,
    temp: std::path::PathBuf,
    can_share: bool,
}

impl<'a> Folders<'a> {
    /// Warns if every file must be stored twice.
    fn new(
        env: &'a Path,
        cache: &'a Path,
        storage: &Storage,
        is_throwaway: bool,
        wants_copies: bool,
    ) -> Self {
        let can_share = !wants_copies && disk::can_share(cache, &env::state_folder(env)).unwrap_or(true);
        if !can_share && !wants_copies && !is_throwaway {
            ui::warn(msg!("space-cannot-share", cache = cache.display(), env = env.display()));
        }
        let cache_role = if is_throwaway { Role::Temp } else { Role::Cache };
        Self { env, cache, cache_role, temp: storage.temp(), can_share }
    }

    /// `cached` bytes are new to the cache, and `installed` bytes to the env.
    fn shortfalls(&self, cached: u64, installed: u64) -> Vec<Shortfall> {
        let need = |role, folder: &Path, bytes| Need {
            role,
            folder: folder.to_owned(),
            bytes,
            disk: disk::of(folder),
        };
        space::shortfalls(&[
            need(
                self.cache_role,
                if self.cache_role == Role::Temp { &self.temp } else { self.cache },
                cached,
            ),
            need(Role::Env, self.env, SMALL_FILES + if self.can_share { 0 } else { installed }),
            need(Role::Temp, &self.temp, SMALL_FILES),
        ])
    }

    /// A cache that shares its files with the env moves with it, or the env would need the room instead.
    fn to_move(&self, role: Role) -> Vec<Role> {
        if self.can_share && role == self.cache_role { vec![role, Role::Env] } else { vec![role] }
    }

    fn check(&self, cached: u64, installed: u64) -> Result<()> {
        let short = self.shortfalls(cached, installed);
        let Some(first) = short.first() else { return Ok(()) };
        let problem = short[1..].iter().map(describe).fold(Problem::failed(describe(first)), Problem::detail);
        let mut roles: Vec<Role> =
            short.iter().flat_map(|short| self.to_move(short.folders[0].role)).collect();
        roles.sort_by_key(|&role| option_for(role));
        roles.dedup();
        let problem = with_way_out(problem, &roles, short.iter().map(|short| short.bytes).sum());
        Err(if roles.contains(&Role::Cache) { problem.hint(msg!("space-clean")) } else { problem })
    }

    /// Says how to go on after a disk or a quota has filled.
    fn explain(&self, problem: Problem) -> Problem {
        if !uv::is_out_of_room(&problem) {
            return problem;
        }
        let free = |folder: &Path| disk::of(folder).map_or(u64::MAX, |disk| disk.free);
        let folders = [(self.cache_role, self.cache), (Role::Env, self.env), (Role::Temp, &self.temp)];
        let is_named =
            |folder: &Path| problem.details.iter().any(|line| line.contains(&*folder.to_string_lossy()));
        let fullest = folders.into_iter().min_by_key(|(_, folder)| (free(folder), !is_named(folder)));
        let (role, folder) = fullest.unwrap_or(folders[0]);
        let mut filled =
            Problem::failed(msg!("space-filled", path = folder.display())).detail(&problem.message);
        filled.details.extend(problem.details.iter().cloned());
        with_way_out(filled, &self.to_move(role), free(folder).saturating_add(text::GIB))
            .hint(msg!("download-resume-hint"))
    }
}

/// Fails if the wheels do not fit. If they fit only without our copies of them, uv downloads them itself.
fn check_room(
    folders: &Folders,
    incoming: &mut [Incoming],
    downloads: &Path,
    network: &Network,
) -> Result<()> {
    if !folders.can_share {
        Uv::measure(incoming, &network.client);
    }
    let new = |sizes: &[u64]| -> u64 {
        incoming.iter().zip(sizes).filter(|(package, _)| !package.is_cached).map(|(_, size)| size).sum()
    };
    let generous: Vec<u64> = incoming.iter().map(|package| package.size().saturating_mul(AMPLE)).collect();
    if folders.shortfalls(new(&generous), generous.iter().sum()).is_empty() {
        return Ok(());
    }
    let unpacked = uv::unpacked_sizes(incoming, &network.client);
    let (cached, installed) = (new(&unpacked), unpacked.iter().sum());
    folders.check(cached, installed)?;
    let copies: u64 = incoming.iter().map(|package| package.bytes_to_fetch(downloads)).sum();
    if !folders.shortfalls(cached + copies, installed).is_empty() {
        ui::warn(msg!("space-no-resume", path = folders.cache.display(), need = text::size(cached + copies)));
        for package in incoming {
            package.is_relayed &= package.is_cached;
        }
    }
    Ok(())
}

/// Carries out an install whose preview gave `changes`.
pub fn install(uv: &Uv, env: &Env, install: &Install, changes: &Changes) -> Result<()> {
    let (cache, link_mode) = (uv.cache_dir()?, settings::link_mode());
    let mut folders =
        Folders::new(&env.root, &cache, uv.storage(), uv.has_throwaway_cache(), link_mode.is_some());
    if let Some(mode) = link_mode {
        folders.can_share = mode == "symlink"
            || mode != "copy"
                && disk::of(&cache).map(|disk| disk.id) == disk::of(&env.root).map(|disk| disk.id);
    }
    let mut progress = Progress::start(msg!("progress-install", count = changes.added.len()));
    let is_ample = |size: u64| folders.shortfalls(size * AMPLE, size * AMPLE).is_empty();
    let mut incoming = Vec::new();
    if !uv.size_if_local(install, changes).is_some_and(is_ample) {
        incoming = uv.survey(&env.interpreter, install, changes)?;
        check_room(&folders, &mut incoming, &uv.own_folder("downloads")?, uv.network())?;
    }
    uv.deliver(env, install, changes, &incoming, &mut |line| progress.update(line))
        .map_err(|problem| folders.explain(problem))
}

/// Runs an install of conda's if there is room for it. conda keeps each archive beside its unpacked
/// files, and tells only the archives' size, so what is checked is the least that it can need.
pub fn with_room_for_conda(
    conda: &Conda,
    root: &Path,
    specs: &[String],
    solve: &Solve,
    install: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let Ok(Some(cache)) = conda.package_folder() else { return install() };
    let folders = Folders::new(root, &cache, conda.storage(), conda.storage().no_cache, false);
    if !folders.shortfalls(AMPLE_FOR_CONDA, AMPLE_FOR_CONDA).is_empty()
        && let Some(archives) = conda.download_size(root, specs, solve)
    {
        folders.check(2 * archives, archives)?;
    }
    install().map_err(|problem| folders.explain(problem))
}
