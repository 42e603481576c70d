//! The files of a frozen env's packages: where each is, and its hash.

use std::path::{Path, PathBuf};

use torchup_core::export::lock::{self, Entry};
use torchup_core::export::{Frozen, Origin, Package, relative_path};
use torchup_core::problem::{Problem, Result};
use torchup_core::requirement::Requirement;
use torchup_core::resolve::search::Reach;
use torchup_core::resolve::{Query, Terms, solve_query};
use torchup_core::{credentials, msg, text};
use torchup_host::download::{self, File};
use torchup_host::export::bundle::sha256_of;
use torchup_host::python::discover;
use torchup_host::uv::resolver::Files;
use torchup_host::{places, wheelhouse};

use super::{Export, as_url};

impl Export {
    /// Downloads files into `folder`, under a progress line.
    pub(super) fn fetch(&self, files: &[File], folder: &Path) -> Result<Vec<PathBuf>> {
        let Some(file) = files.first() else { return Ok(Vec::new()) };
        let network = &self.request.sources.network;
        if network.offline {
            return Err(Problem::failed(msg!("export-offline", name = file.name)));
        }
        let (mut files, known) = (files.to_vec(), self.request.known_urls());
        for url in files.iter_mut().flat_map(|file| &mut file.urls) {
            *url = credentials::restored(url, &known);
        }
        let progress = self.context.progress(msg!("progress-export-download", count = files.len()));
        download::fetch(&files, folder, network, &mut |status| progress.update(&status.to_string()))
    }

    pub(super) fn terms(&self) -> Terms {
        let target = &self.request.target;
        Terms { platform: Some((target.platform, target.glibc)), ..Terms::default() }
    }

    pub(super) fn resolve(&self, query: Query, interpreter: Option<&Path>) -> Result<Vec<Entry>> {
        let sources = &self.request.sources;
        let resolver = Files { uv: sources.uv()?, interpreter };
        let lock = solve_query(query, self.frozen.python, &sources.settings.routes, None, &resolver)?;
        Ok(lock.packages.into_iter().map(Entry::from).collect())
    }

    /// The files of these packages, as their sources list them.
    pub(super) fn entries_of(&self, packages: &[&Package]) -> Result<Vec<Entry>> {
        if let Some(entries) = &self.entries {
            let unnamed =
                packages.iter().filter(|package| package.name.is_empty()).copied().map(Package::line);
            if let Some(sources) = Some(text::list(unnamed)).filter(|list| !list.is_empty()) {
                self.context.warn(msg!("export-left-out", names = sources));
            }
            return Ok(entries.clone());
        }
        let request = &self.request;
        let pins =
            packages.iter().filter(|package| package.origin == Origin::Index).copied().map(Package::line);
        let is_needed = self.frozen.sources.torch_index.is_some()
            && packages.iter().any(|package| package.is_family() || package.is_runtime());
        let index = request.sources.torch_index.as_deref().filter(|_| is_needed);
        let family = index
            .filter(|_| !request.sources.settings.offline)
            .map(|index| self.family_on(index))
            .transpose()?;
        let mut terms = Terms {
            links: family.into_iter().flatten().map(|wheel| wheel.location).collect(),
            ..self.terms()
        };
        // With no index, `setup` took pip from the Python itself.
        if let Some(env) = self.env.as_ref().filter(|_| request.sources.reach() != Reach::Online) {
            terms.folders = discover::ask(&env.interpreter)?.bundled_wheels;
        }
        let query = Query::new(pins.filter_map(|line| line.parse::<Requirement>().ok()), terms).alone();
        let mut entries: Vec<Entry> = packages.iter().filter_map(|package| Entry::direct(package)).collect();
        if !query.requirements.is_empty() {
            let _progress = self.context.progress(msg!("progress-resolve"));
            let found = self.resolve(query, self.env.as_ref().map(|env| env.interpreter.as_path()));
            entries.extend(found.map_err(|problem| problem.or_hint(msg!("export-sources-hint")))?);
        }
        Ok(entries)
    }

    /// For pip, which cannot tie a package to an index: such a package is named by its file.
    pub fn for_pip(&self) -> Result<Frozen> {
        let mut frozen = self.frozen.clone();
        let is_routed = |package: &&Package| {
            package.origin == Origin::Index
                && self.frozen.sources.routes.iter().any(|route| route.package == package.name)
        };
        let routed: Vec<&Package> = self.frozen.packages.iter().filter(is_routed).collect();
        let entries = if routed.is_empty() { Vec::new() } else { self.entries_of(&routed)? };
        for package in frozen.packages.iter_mut().filter(|package| routed.contains(&&**package)) {
            let entry = entries.iter().find(|entry| entry.name == package.name);
            let file = entry.and_then(|entry| {
                entry.best_wheel(frozen.python, &self.request.target).or(entry.sdist.as_ref())
            });
            if let Some(file) = file {
                package.origin =
                    Origin::Archive { url: as_url(file.location()), sha256: file.hashes.sha256.clone() };
            }
        }
        Ok(frozen)
    }

    /// A file whose source gives no hash is downloaded for it. Those under `folder`, where the lock is to
    /// lie, are named by their paths from there.
    pub fn lock(&self, folder: &Path) -> Result<lock::PyLock> {
        let mut entries = self.entries_of(&self.frozen.packages.iter().collect::<Vec<_>>())?;
        let scratch = self.request.sources.storage.scratch()?;
        for file in entries.iter_mut().flat_map(Entry::files_mut).filter(|file| file.hashes.sha256.is_none())
        {
            let wanted = File::new(file.location(), None, file.size);
            file.hashes.sha256 = Some(match (wheelhouse::local_path(file.location()), &wanted.sha256) {
                (_, Some(hash)) => hash.clone(),
                (Some(path), _) => sha256_of(&path)?,
                (None, _) => sha256_of(&self.fetch(&[wanted], scratch.path())?[0])?,
            });
        }
        let folder_url = places::file_url(folder);
        for file in entries.iter_mut().flat_map(Entry::files_mut) {
            if let Some(path) = relative_path(&as_url(file.location()), &folder_url) {
                (file.url, file.path) = (None, Some(path));
            }
        }
        Ok(lock::PyLock::new(&self.frozen, entries))
    }
}
