//! glibc's dynamic loader, replayed: which file each name leads to, and whether every symbol binds.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use object::elf::{EM_AARCH64, gnu_hash};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cache::Cache;
use crate::elf::Elf;
use crate::source::{Defect, Files, read};
use crate::symbols::{self, Import};

/// How the loader came to a file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Route {
    /// It was asked for by its path.
    Path,
    Preload,
    Rpath,
    /// Through this entry of LD_LIBRARY_PATH, as it is written there.
    LibraryPath(String),
    Runpath,
    Cache,
    DefaultFolder,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Symbol {
    pub name: String,
    pub version: Option<String>,
    /// The library that it was linked against. Only versioned symbols say.
    pub library: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Failure {
    NotFound { name: String, needed_by: PathBuf },
    Unusable { path: PathBuf, route: Route, defect: Defect },
    VersionMissing { version: String, path: PathBuf, needed_by: PathBuf },
    SymbolsMissing { symbols: Vec<Symbol>, needed_by: PathBuf },
}

impl Failure {
    /// The library that could not be loaded.
    pub fn library(&self) -> &Path {
        match self {
            Self::Unusable { path, .. } => path,
            Self::NotFound { needed_by, .. }
            | Self::VersionMissing { needed_by, .. }
            | Self::SymbolsMissing { needed_by, .. } => needed_by,
        }
    }
}

/// What the loader takes from the environment.
#[derive(Debug, Clone, Default)]
pub struct Settings {
    pub library_path: String,
    pub preload: String,
    pub working_folder: PathBuf,
}

type Opened = Result<Arc<Elf>, Defect>;

/// The loader's view of a machine. Each file is opened once, for all processes and threads.
pub struct Loader<'a> {
    files: &'a dyn Files,
    settings: Settings,
    cache: Cache,
    opened: Mutex<HashMap<PathBuf, Opened>>,
    real_folders: Mutex<HashMap<PathBuf, Option<PathBuf>>>,
}

fn remembered<T: Clone>(memory: &Mutex<HashMap<PathBuf, T>>, path: &Path, find: impl FnOnce() -> T) -> T {
    let lock = || memory.lock().unwrap_or_else(PoisonError::into_inner);
    let known = lock().get(path).cloned();
    known.unwrap_or_else(|| {
        let found = find();
        lock().entry(path.to_owned()).or_insert(found).clone()
    })
}

impl<'a> Loader<'a> {
    pub fn new(files: &'a dyn Files, mut settings: Settings) -> Self {
        let content = |path: &str| {
            files
                .open(Path::new(path))
                .ok()
                .and_then(|file| read(&*file, 0, file.size()).ok())
                .unwrap_or_default()
        };
        for line in String::from_utf8_lossy(&content("/etc/ld.so.preload")).lines() {
            settings.preload.extend([" ", line.split('#').next().unwrap_or_default()]);
        }
        let cache = Cache::parse(&content("/etc/ld.so.cache"));
        Self { files, settings, cache, opened: Mutex::default(), real_folders: Mutex::default() }
    }

    pub fn open(&self, path: &Path) -> Opened {
        remembered(&self.opened, path, || Ok(Arc::new(Elf::parse(self.files.open(path)?)?)))
    }

    /// The folder is resolved and the file's own link is not, since `$ORIGIN` is where the link lies.
    fn tidy(&self, path: &Path) -> Option<PathBuf> {
        let path = self.settings.working_folder.join(path);
        let folder = path.parent()?;
        Some(remembered(&self.real_folders, folder, || self.files.real_path(folder))?.join(path.file_name()?))
    }

    /// A program with its own libraries loaded. Those bind lazily, so their symbols are not checked.
    pub fn start(&self, program: &Path) -> Result<Process<'_>, Vec<Failure>> {
        let path = self.files.real_path(program).unwrap_or_else(|| program.to_owned());
        let elf = self
            .open(&path)
            .map_err(|defect| vec![Failure::Unusable { path: path.clone(), route: Route::Path, defect }])?;
        let interpreter = elf.interpreter.clone();
        let first = Object { path, route: Route::Path, elf, loaded_by: None, needs: Vec::new() };
        let mut process =
            Process { loader: self, objects: vec![first], names: HashMap::new(), global: Vec::new() };
        if let Some(interpreter) = interpreter {
            let _ = process.map(&interpreter, 0);
        }
        let mut roots = vec![0];
        // A preload that cannot be loaded is passed over, with a warning.
        for name in self.settings.preload.split([' ', ':', '\n', '\t']).filter(|name| !name.is_empty()) {
            if let Ok(index) = process.map(name, 0) {
                process.objects[index].route = Route::Preload;
                roots.push(index);
            }
        }
        process.global = process.map_all(roots, 0)?;
        Ok(process)
    }
}

#[derive(Clone)]
pub struct Object {
    pub path: PathBuf,
    pub route: Route,
    pub elf: Arc<Elf>,
    loaded_by: Option<usize>,
    needs: Vec<usize>,
}

/// A `dlopen` that failed, with the objects that it had mapped by then.
pub struct Refusal {
    pub failures: Vec<Failure>,
    pub mapped: Vec<Object>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Local,
    Global,
}

/// Cloning it is cheap, and lets several things be tried from one state.
#[derive(Clone)]
pub struct Process<'a> {
    loader: &'a Loader<'a>,
    objects: Vec<Object>,
    /// Every soname, and every name that an object was asked for by.
    names: HashMap<String, usize>,
    global: Vec<usize>,
}

impl Process<'_> {
    /// In the order of loading, the program first.
    pub fn objects(&self) -> &[Object] {
        &self.objects
    }

    pub fn loaded(&self, name: &str) -> Option<&Object> {
        self.names.get(name).map(|&index| &self.objects[index])
    }

    /// `dlopen` with RTLD_NOW, called from the loaded library named `caller`, or else from the program.
    /// A failure leaves the process as it was.
    pub fn dlopen(&mut self, name: &Path, caller: Option<&str>, scope: Scope) -> Result<&Object, Refusal> {
        let known = self.objects.len();
        let caller = caller.and_then(|name| self.names.get(name)).copied().unwrap_or_default();
        let opened =
            self.map(&name.to_string_lossy(), caller).map_err(|failure| vec![failure]).and_then(|root| {
                // The caller's RPATH finds the library itself, and is not handed down to what that needs.
                self.objects[root].loaded_by.take_if(|_| root >= known);
                let group = self.map_all(vec![root], known)?;
                self.bind(&group, known).map(|()| group)
            });
        match opened {
            Ok(group) => {
                let root = group[0];
                if scope == Scope::Global {
                    self.global = self.with_global(&group);
                }
                Ok(&self.objects[root])
            }
            Err(failures) => {
                self.names.retain(|_, index| *index < known);
                Err(Refusal { failures, mapped: self.objects.split_off(known) })
            }
        }
    }

    fn with_global(&self, group: &[usize]) -> Vec<usize> {
        self.global.iter().chain(group.iter().filter(|index| !self.global.contains(index))).copied().collect()
    }

    fn expand(&self, text: &str, owner: usize) -> PathBuf {
        let origin = self.objects[owner].path.parent().unwrap_or(Path::new("/")).to_string_lossy();
        let mut text = text.to_owned();
        for (token, value) in
            [("PLATFORM", self.processor()), ("LIB", &self.library_folder()), ("ORIGIN", &origin)]
        {
            text = text
                .replace(&format!("${{{token}}}"), &format!("${token}"))
                .replace(&format!("${token}"), value);
        }
        text.into()
    }

    fn processor(&self) -> &'static str {
        if self.objects[0].elf.machine == EM_AARCH64 { "aarch64" } else { "x86_64" }
    }

    /// Debian's layout if the machine has it, and otherwise Red Hat's.
    fn library_folder(&self) -> String {
        let debian = format!("lib/{}-linux-gnu", self.processor());
        if self.loader.open(&Path::new("/").join(&debian).join("libc.so.6")).is_ok() {
            debian
        } else {
            "lib64".into()
        }
    }

    /// Where a name is looked for, in order.
    fn candidates<'s>(&'s self, name: &'s str, asker: usize) -> impl Iterator<Item = (PathBuf, Route)> + 's {
        let elf = &self.objects[asker].elf;
        let listed = move |list: Option<&'s String>, owner: usize, route: Route| {
            let folders = list.into_iter().filter(|list| !list.is_empty()).flat_map(|list| list.split(':'));
            folders.map(move |folder| (self.expand(folder, owner).join(name), route.clone()))
        };
        let ancestors = std::iter::successors(Some(asker), |&index| self.objects[index].loaded_by);
        let heirs = ancestors.filter(|&index| index != 0).chain([0]).filter(|_| elf.runpath.is_none());
        let rpath =
            heirs.flat_map(move |owner| listed(self.objects[owner].elf.rpath.as_ref(), owner, Route::Rpath));

        let variable = &self.loader.settings.library_path;
        let entries = variable.split([':', ';']).filter(|_| !variable.is_empty());
        let library_path =
            entries.map(move |entry| (self.expand(entry, 0).join(name), Route::LibraryPath(entry.into())));

        let system = std::iter::once_with(move || {
            let own = self.library_folder();
            let defaults = [&own, "lib"].into_iter().take(if own == "lib64" { 1 } else { 2 });
            let defaults: Vec<PathBuf> =
                defaults.flat_map(|folder| ["/", "/usr"].map(|top| Path::new(top).join(folder))).collect();
            let cached = self.loader.cache.find(name).into_iter().map(|path| (path, Route::Cache));
            let mut all: Vec<_> =
                cached.chain(defaults.iter().map(|at| (at.join(name), Route::DefaultFolder))).collect();
            all.retain(|(path, _)| {
                !elf.skips_default_folders || !defaults.iter().any(|at| path.starts_with(at))
            });
            all
        });
        rpath
            .chain(library_path)
            .chain(listed(elf.runpath.as_ref(), asker, Route::Runpath))
            .chain(system.flatten())
    }

    fn search(&self, name: &str, asker: usize) -> Result<Object, Failure> {
        let attempt = |(path, route): (PathBuf, Route)| {
            let path = self.loader.tidy(&path)?;
            match self.loader.open(&path) {
                Ok(elf) if elf.machine == self.objects[0].elf.machine => {
                    Some(Ok(Object { path, route, elf, loaded_by: Some(asker), needs: Vec::new() }))
                }
                Err(Defect::Absent) => None,
                Ok(_) | Err(Defect::Denied | Defect::Foreign) if route != Route::Path => None,
                other => Some(Err(Failure::Unusable {
                    path,
                    route,
                    defect: other.err().unwrap_or(Defect::Foreign),
                })),
            }
        };
        let found = if name.contains('/') {
            attempt((self.expand(name, asker), Route::Path))
        } else {
            self.candidates(name, asker).find_map(attempt)
        };
        found.unwrap_or_else(|| {
            Err(Failure::NotFound { name: name.into(), needed_by: self.objects[asker].path.clone() })
        })
    }

    fn map(&mut self, name: &str, asker: usize) -> Result<usize, Failure> {
        if let Some(&index) = self.names.get(name) {
            return Ok(index);
        }
        let object = self.search(name, asker)?;
        let is_same_file = |other: &Object| {
            let real = |object: &Object| self.loader.files.real_path(&object.path);
            other.path == object.path
                || other.elf.source.size() == object.elf.source.size() && real(other) == real(&object)
        };
        let index = self.objects.iter().position(is_same_file).unwrap_or(self.objects.len());
        if index == self.objects.len() {
            if let Some(soname) = &object.elf.soname {
                self.names.entry(soname.clone()).or_insert(index);
            }
            self.objects.push(object);
        }
        if !name.contains('$') {
            self.names.insert(name.to_owned(), index);
        }
        Ok(index)
    }

    /// The roots and all that they need, breadth first. Objects from `known` on are new.
    fn map_all(&mut self, mut group: Vec<usize>, known: usize) -> Result<Vec<usize>, Vec<Failure>> {
        let (mut failures, mut next) = (Vec::new(), 0);
        while let Some(&index) = group.get(next) {
            if index >= known {
                for name in &Arc::clone(&self.objects[index].elf).needed {
                    match self.map(name, index) {
                        Ok(needed) => self.objects[index].needs.push(needed),
                        Err(failure) => failures.push(failure),
                    }
                }
            }
            for needed in &self.objects[index].needs {
                if !group.contains(needed) {
                    group.push(*needed);
                }
            }
            next += 1;
        }
        if failures.is_empty() { Ok(group) } else { Err(failures) }
    }

    fn bind(&self, group: &[usize], known: usize) -> Result<(), Vec<Failure>> {
        let scope: Vec<&Object> =
            self.with_global(group).into_iter().map(|index| &self.objects[index]).collect();
        // What is needed is bound before what needs it.
        let new = || self.objects[known..].iter().rev();
        let stop_at = |failures: Vec<Failure>| if failures.is_empty() { Ok(()) } else { Err(failures) };
        stop_at(
            scope.iter().filter_map(|object| Some(object.unusable(object.elf.symbols().err()?))).collect(),
        )?;
        stop_at(new().flat_map(|object| self.missing_versions(object)).collect())?;
        stop_at(new().filter_map(|object| object.bind(&scope).err()).collect())
    }

    fn missing_versions(&self, object: &Object) -> Vec<Failure> {
        let needs = object.elf.symbols().map(|symbols| symbols.needs.as_slice()).unwrap_or_default();
        let missing = needs.iter().filter(|need| !need.weak).filter_map(|need| {
            let library = self.loaded(&need.library)?;
            // A library with no versions at all only draws a warning.
            let symbols = library.elf.symbols().ok().filter(|symbols| symbols.has_versions())?;
            (!symbols.defines_version(&need.name)).then(|| Failure::VersionMissing {
                version: need.name.clone(),
                path: library.path.clone(),
                needed_by: object.path.clone(),
            })
        });
        missing.collect()
    }
}

impl Object {
    fn unusable(&self, defect: Defect) -> Failure {
        Failure::Unusable { path: self.path.clone(), route: self.route.clone(), defect }
    }

    fn bind(&self, scope: &[&Self]) -> Result<(), Failure> {
        let imports = self.elf.symbols().and_then(|symbols| symbols.imports(&*self.elf.source));
        let mut unbound = Vec::new();
        'imports: for import in imports.map_err(|defect| self.unusable(defect))? {
            let (hash, version) = (gnu_hash(&import.name), import.version.map(|need| need.name.as_str()));
            for other in scope {
                let found = other
                    .elf
                    .symbols()
                    .and_then(|own| own.find(&*other.elf.source, &import.name, hash, version));
                if found.map_err(|defect| other.unusable(defect))?.is_some() {
                    continue 'imports;
                }
            }
            unbound.push(import);
        }
        if !unbound.is_empty() {
            let used = symbols::relocated(&self.elf).map_err(|defect| self.unusable(defect))?;
            unbound.retain(|import| used.contains(&import.index));
        }
        let symbol = |import: &Import| Symbol {
            name: String::from_utf8_lossy(&import.name).into_owned(),
            version: import.version.map(|need| need.name.clone()),
            library: import.version.map(|need| need.library.clone()),
        };
        if unbound.is_empty() {
            return Ok(());
        }
        Err(Failure::SymbolsMissing {
            symbols: unbound.iter().map(symbol).collect(),
            needed_by: self.path.clone(),
        })
    }
}
