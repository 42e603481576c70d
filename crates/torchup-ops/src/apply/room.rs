//! Making sure that an install has room, and saying where else it could go.

use std::path::{Path, PathBuf};

use torchup_core::message::Message;
use torchup_core::msg;
use torchup_core::problem::{Problem, Result};
use torchup_core::space::{self, Need, Role, Shortfall};
use torchup_core::text::{self, MIB};
use torchup_host::conda::{Conda, Solve};
use torchup_host::uv::{self, Incoming, Uv, settings};
use torchup_host::{disk, env, places};

use crate::Context;

/// CUDA's libraries unpack to about twice their wheels. With room for this many times, nothing is measured.
const AMPLE: u64 = 8;
/// More than conda's CUDA torch takes. With less room than this, an extra solve finds the real need.
const AMPLE_FOR_CONDA: u64 = 12 * text::GIB;
/// Scripts and records in the env, and our own lists in the temp folder.
const SMALL_FILES: u64 = MIB;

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
pub struct Folders<'a> {
    env: &'a Path,
    cache: &'a Path,
    /// Under `--no-cache` the cache lies in the temp folder.
    cache_role: Role,
    temp: PathBuf,
    can_share: bool,
}

impl<'a> Folders<'a> {
    /// Warns if every file must be stored twice, unless the user has chosen how they are linked.
    fn new(
        context: &Context,
        env: &'a Path,
        cache: &'a Path,
        temp: PathBuf,
        is_throwaway: bool,
        link_mode: Option<&str>,
    ) -> Self {
        let can_share = match link_mode {
            None => disk::can_share(cache, &env::state_folder(env)).unwrap_or(true),
            Some("symlink") => true,
            Some("copy") => false,
            Some(_) => disk::of(cache).map(|disk| disk.id) == disk::of(env).map(|disk| disk.id),
        };
        if !can_share && link_mode.is_none() && !is_throwaway {
            context.warn(msg!("space-cannot-share", cache = cache.display(), env = env.display()));
        }
        let cache_role = if is_throwaway { Role::Temp } else { Role::Cache };
        Self { env, cache, cache_role, temp, can_share }
    }

    pub fn for_uv(context: &Context, uv: &Uv, env: &'a Path, cache: &'a Path) -> Self {
        let link_mode = settings::link_mode();
        Self::new(context, env, cache, uv.storage().temp(), uv.has_throwaway_cache(), link_mode.as_deref())
    }

    /// For wheels of this size in all.
    pub fn has_ample_room(&self, size: u64) -> bool {
        self.shortfalls(size * AMPLE, size * AMPLE).is_empty()
    }

    /// Fails if the wheels do not fit. If they fit only without our copies of them, uv downloads them itself.
    pub fn check_wheels(&self, context: &Context, incoming: &mut [Incoming], uv: &Uv) -> Result<()> {
        let (client, downloads) = (&uv.network().client, uv.own_folder("downloads")?);
        if !self.can_share {
            Uv::measure(incoming, client);
        }
        let new = |sizes: &[u64]| -> u64 {
            incoming.iter().zip(sizes).filter(|(package, _)| !package.is_cached).map(|(_, size)| size).sum()
        };
        let generous: Vec<u64> =
            incoming.iter().map(|package| package.size().saturating_mul(AMPLE)).collect();
        if self.shortfalls(new(&generous), generous.iter().sum()).is_empty() {
            return Ok(());
        }
        let unpacked = uv::unpacked_sizes(incoming, client);
        let (cached, installed) = (new(&unpacked), unpacked.iter().sum());
        self.check(cached, installed)?;
        let copies: u64 = incoming.iter().map(|package| package.bytes_to_fetch(&downloads)).sum();
        if !self.shortfalls(cached + copies, installed).is_empty() {
            context.warn(msg!(
                "space-no-resume",
                path = self.cache.display(),
                need = text::size(cached + copies)
            ));
            for package in incoming {
                package.is_delivered &= package.is_cached;
            }
        }
        Ok(())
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
    pub fn explain(&self, problem: Problem) -> Problem {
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

/// Has conda install these, if there is room. conda keeps each archive beside its unpacked files, and tells
/// only the archives' size, so what is checked is the least that it can need.
pub fn install_with_conda(
    context: &Context,
    conda: &Conda,
    root: &Path,
    specs: &[String],
    solve: &Solve,
    on_line: &mut dyn FnMut(&str),
) -> Result<()> {
    let Ok(Some(cache)) = conda.package_folder() else { return conda.install(root, specs, solve, on_line) };
    let folders = Folders::new(context, root, &cache, conda.storage().temp(), conda.storage().no_cache, None);
    if !folders.shortfalls(AMPLE_FOR_CONDA, AMPLE_FOR_CONDA).is_empty()
        && let Some(archives) = conda.download_size(root, specs, solve)
    {
        folders.check(2 * archives, archives)?;
    }
    conda.install(root, specs, solve, on_line).map_err(|problem| folders.explain(problem))
}
