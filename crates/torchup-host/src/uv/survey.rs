//! Where the wheels of a resolved install come from, how large they are, and which of them uv has cached.

use std::collections::{HashMap, HashSet};
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;

use torchup_core::msg;
use torchup_core::problem::Result;
use torchup_core::requirement::normalize;
use torchup_core::space::{zip_table_length, zip_unpacked_size};
use torchup_core::text::{MIB, without_credentials};
use torchup_core::version::Version;
use torchup_core::wheel::Wheel;

use super::{Changes, Install, Uv};
use crate::download::{self, File};
use crate::net::http::Client;
use crate::{parallel, places, wheelhouse};

const ZIP_END: u64 = 66 << 10;
const LARGEST_ZIP_TABLE: u64 = 16 * MIB;

/// A package that arrives as a wheel from an index, a page or a folder.
#[derive(Debug, Clone)]
pub struct Incoming {
    pub name: String,
    pub version: String,
    /// What uv files it under in its cache.
    pub(super) index: String,
    /// From a page of links that is a local file. uv's plan takes none of those for cached.
    pub(super) is_linked: bool,
    /// A requirement names it by its URL.
    pub(super) is_direct: bool,
    /// Those that fit the env, among which uv chooses. Never empty.
    pub(super) wheels: Vec<File>,
    pub is_cached: bool,
    /// It goes through the relay, or has come through it before.
    pub is_relayed: bool,
}

impl Incoming {
    pub(super) fn pin(&self) -> String {
        format!("{}==={}", self.name, self.version)
    }

    pub(super) fn url(&self) -> &str {
        &self.wheels[0].urls[0]
    }

    pub fn size(&self) -> u64 {
        self.wheels[0].size.unwrap_or(0)
    }

    fn measure(&mut self, client: &Client) {
        self.wheels[0].measure(client);
    }

    /// The bytes that its download has yet to put into this folder.
    pub fn bytes_to_fetch(&self, folder: &Path) -> u64 {
        let at_hand = self.wheels.iter().map(|wheel| wheel.bytes_in(folder)).max().unwrap_or(0);
        if self.is_relayed && !self.is_cached { self.size().saturating_sub(at_hand) } else { 0 }
    }

    fn read(&self, client: &Client, range: &Range<u64>) -> Option<Vec<u8>> {
        let Some(path) = wheelhouse::local_path(self.url()) else {
            return download::read_range(client, self.url(), range)?.1;
        };
        let (mut file, mut bytes) = (std::fs::File::open(path).ok()?, Vec::new());
        file.seek(SeekFrom::Start(range.start)).and_then(|_| file.read_to_end(&mut bytes)).ok()?;
        Some(bytes)
    }

    /// From the wheel's own table of contents, which costs two small requests.
    fn unpacked_size(&self, client: &Client) -> Option<u64> {
        let tail = |length: u64| self.read(client, &(self.size().saturating_sub(length)..self.size()));
        let end = tail(ZIP_END)?;
        match zip_table_length(&end)? {
            length @ ..=ZIP_END => {
                zip_unpacked_size(&end[end.len().saturating_sub(length.try_into().ok()?)..])
            }
            length @ ..LARGEST_ZIP_TABLE => zip_unpacked_size(&tail(length)?),
            _ => None,
        }
    }
}

/// Each package's room when unpacked. Where that cannot be read, it is no less than the wheel's own size.
pub fn unpacked_sizes(packages: &[Incoming], client: &Client) -> Vec<u64> {
    let of_one = |package: &Incoming| {
        (package.size() > MIB).then(|| package.unpacked_size(client)).flatten().unwrap_or(package.size())
    };
    parallel::map(packages.iter().collect(), of_one)
}

/// Reads `name==1.0`, each followed by `# from INDEX`.
fn indexes(annotated: &str) -> HashMap<String, String> {
    let lines: Vec<&str> = annotated.lines().map(str::trim).collect();
    let pair = |lines: &[&str]| {
        Some((normalize(lines[0].split_once("==")?.0), lines[1].strip_prefix("# from ")?.to_owned()))
    };
    lines.windows(2).filter_map(pair).collect()
}

fn incoming(package: &toml::Value, indexes: &HashMap<String, String>) -> Option<Incoming> {
    let text = |value: &toml::Value, key: &str| value.get(key)?.as_str().map(str::to_owned);
    let file = |wheel: &toml::Value| {
        let url = text(wheel, "url").or_else(|| Some(places::file_url(Path::new(&text(wheel, "path")?))))?;
        let sha256 = wheel.get("hashes").and_then(|hashes| text(hashes, "sha256"));
        let size = wheel.get("size").and_then(toml::Value::as_integer).and_then(|size| size.try_into().ok());
        let file = File::new(&url, sha256.as_deref(), size);
        Some(File { name: text(wheel, "name").unwrap_or(file.name), ..file })
    };
    let wheels: Vec<File> = package.get("wheels")?.as_array()?.iter().filter_map(file).collect();
    let (name, url) = (normalize(&text(package, "name")?), &wheels.first()?.urls[0]);
    let (index, is_remote) = (indexes.get(&name)?, wheelhouse::local_path(url).is_none());
    let is_linked = is_remote && wheelhouse::local_path(index).is_some();
    Some(Incoming {
        version: text(package, "version")?,
        // A link's folder is what a user would give uv as the index.
        index: without_credentials(if is_linked {
            url.split(['?', '#']).next()?.rsplit_once('/')?.0
        } else {
            index
        }),
        name,
        is_linked,
        is_direct: false,
        is_cached: false,
        is_relayed: is_remote,
        wheels,
    })
}

/// The remote addresses that a preview names in place of versions.
fn by_url(changes: &Changes) -> impl Iterator<Item = &str> {
    changes.added.iter().filter_map(|(_, rest)| rest.strip_prefix("@ ")).filter(|url| url.starts_with("http"))
}

impl Uv {
    /// An install of these exact versions and nothing else, which refreshes nothing.
    pub(super) fn exactly(install: &Install, pins: Vec<String>) -> Install {
        Install {
            requirements: pins,
            reinstall: Vec::new(),
            upgrade: false,
            no_dependencies: true,
            ..install.clone()
        }
    }

    /// The resolve has just cached all that this needs, unless a server forbade that.
    fn ask(&self, words: &[&str], interpreter: &Path, install: &Install) -> Result<[Command; 2]> {
        let with = |is_offline: bool| -> Result<Command> {
            let mut command = self.command(words);
            self.add_inputs(&mut command, install)?;
            command.arg("--python").arg(interpreter).env("RUST_LOG", "uv_installer=debug");
            command.args((is_offline && !self.settings.offline).then_some("--offline"));
            if words.contains(&"install") {
                command.arg("--target").arg(self.scratch.path().join("empty"));
            }
            Ok(command)
        };
        Ok([with(true)?, with(false)?])
    }

    fn has_remote_source(&self, install: &Install) -> bool {
        let is_folder = |links: &String| wheelhouse::local_path(links).is_some_and(|path| path.is_dir());
        !(self.settings.no_index
            && install.links.is_empty()
            && self.settings.find_links.iter().all(is_folder))
    }

    /// The size of the wheels, if they all lie in folders here. No uv is started for this.
    pub fn size_if_local(&self, install: &Install, changes: &Changes) -> Option<u64> {
        let is_added = |path: &PathBuf| {
            Wheel::parse(places::file_name(path), "")
                .is_some_and(|wheel| changes.added.contains(&(wheel.name, wheel.version.to_string())))
        };
        let folders = self.settings.find_links.iter().filter_map(|links| wheelhouse::local_path(links));
        let wheels = folders.flat_map(|folder| places::entries(&folder)).filter(is_added);
        (!self.has_remote_source(install) && by_url(changes).next().is_none())
            .then(|| wheels.filter_map(|path| Some(path.metadata().ok()?.len())).sum())
    }

    /// What is missing here, such as a git checkout or a source archive, is left to uv.
    pub fn survey(&self, interpreter: &Path, install: &Install, changes: &Changes) -> Result<Vec<Incoming>> {
        let mut packages = self.listed(interpreter, &self.with_rescued(install), changes)?;
        let direct = parallel::map(by_url(changes).collect(), |url| self.direct_wheel(url, install));
        packages.extend(direct.into_iter().flatten());
        Ok(parallel::map(packages, |package| self.complete(package, interpreter, install)))
    }

    /// The wheels that come from an index, a page or a folder.
    fn listed(&self, interpreter: &Path, install: &Install, changes: &Changes) -> Result<Vec<Incoming>> {
        let from_index = changes.added.iter().filter(|(_, version)| version.parse::<Version>().is_ok());
        let pinned =
            Self::exactly(install, from_index.map(|(name, version)| format!("{name}==={version}")).collect());
        let questions: [&[&str]; 3] = [
            &["pip", "compile", "--no-header", "--format=pylock.toml"],
            &["pip", "compile", "--no-header", "--no-annotate", "--emit-index-annotation"],
            &["pip", "install", "--dry-run"],
        ];
        let commands =
            questions.iter().map(|words| self.ask(words, interpreter, &pinned)).collect::<Result<_>>()?;
        let answers = parallel::map(commands, |ways: [Command; 2]| {
            ways.into_iter().find_map(|mut command| {
                let mut cached = HashSet::new();
                let mut note = |line: &str| {
                    let pin = line.split_once("already cached: ").and_then(|(_, pin)| pin.split_once("=="));
                    cached.extend(pin.map(|(name, _)| normalize(name)));
                };
                let output = Self::run(&mut command, msg!("uv-resolve-failed"), &mut note).ok()?;
                Some((output, cached))
            })
        });
        let [Some((lock, _)), Some((annotated, _)), Some((_, cached))] = &answers[..] else {
            return Ok(Vec::new());
        };
        let (lock, indexes) = (lock.parse::<toml::Table>().unwrap_or_default(), indexes(annotated));
        let listed = lock.get("packages").and_then(toml::Value::as_array).into_iter().flatten();
        let packages = listed.filter_map(|package| incoming(package, &indexes));
        Ok(packages
            .map(|package| Incoming { is_cached: cached.contains(&package.name), ..package })
            .collect())
    }

    fn complete(&self, mut package: Incoming, interpreter: &Path, install: &Install) -> Incoming {
        // A hash that the project itself demands is uv's to check, unless it is the one that we check.
        let is_vouched_for = |wheel: &File| {
            let is_named = |line: &String| wheel.sha256.as_ref().is_some_and(|hash| line.contains(hash));
            install.requirements.iter().any(is_named)
                || !install.requirements.iter().any(|line| line.contains("--hash"))
        };
        package.is_relayed &= !package.is_cached && package.wheels.iter().all(is_vouched_for);
        if package.is_linked && package.is_relayed {
            package.is_cached = self.has_cached(&package, interpreter, install);
        }
        package.is_relayed &= package.is_cached || !self.settings.offline;
        if let Some(path) = wheelhouse::local_path(package.url()) {
            package.wheels[0].size = path.metadata().ok().map(|wheel| wheel.len());
        } else if package.is_relayed && !package.is_cached {
            for wheel in package.wheels.iter_mut().filter(|_| !package.is_direct) {
                wheel.urls.extend(self.network.mirrors.alternatives(
                    &package.index,
                    &package.name,
                    &wheel.urls[0],
                ));
            }
            package.measure(&self.network.client);
        }
        package
    }

    /// Learns the sizes that the index left out of the wheels that are cached.
    pub fn measure(packages: &mut [Incoming], client: &Client) {
        parallel::map(packages.iter_mut().collect(), |package: &mut Incoming| package.measure(client));
    }
}
