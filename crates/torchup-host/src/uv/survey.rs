//! How large the wheels of a lock are, and which of them uv has cached.

use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;

use torchup_core::lock::{Locked, Source};
use torchup_core::problem::Result;
use torchup_core::resolve::{Query, RequirementLine};
use torchup_core::space::{zip_table_length, zip_unpacked_size};
use torchup_core::text::{MIB, without_credentials};

use super::Uv;
use crate::download::{self, File};
use crate::net::http::Client;
use crate::{parallel, wheelhouse};

const ZIP_END: u64 = 66 << 10;
const LARGEST_ZIP_TABLE: u64 = 16 * MIB;

/// A package that arrives as a wheel from an index, a page or a folder.
#[derive(Debug, Clone)]
pub struct Incoming {
    pub name: String,
    pub version: String,
    /// What uv files it under in its cache.
    pub(super) index: String,
    /// A requirement names it by its URL.
    pub(super) is_direct: bool,
    /// Those that fit the env, among which uv chooses. Never empty.
    pub(super) wheels: Vec<File>,
    pub is_cached: bool,
    /// We see to it that this very file is installed, and that its download finishes. Otherwise uv is given its version.
    pub is_delivered: bool,
}

impl Incoming {
    fn new(package: &Locked) -> Option<Self> {
        let wheels: Vec<File> = package.wheels().iter().map(File::from).collect();
        let url = &wheels.first()?.urls[0];
        let index = match &package.source {
            Source::Index(index) => index,
            // A link's folder is what a user would give uv as the index.
            Source::Link => url.split(['?', '#']).next()?.rsplit_once('/')?.0,
            Source::Url(_) | Source::Unknown => return None,
        };
        Some(Self {
            name: package.name.clone(),
            version: package.version.as_ref()?.to_string(),
            index: without_credentials(index),
            is_direct: false,
            is_cached: false,
            is_delivered: false,
            wheels,
        })
    }

    pub(super) fn url(&self) -> &str {
        &self.wheels[0].urls[0]
    }

    pub(super) fn is_remote(&self) -> bool {
        wheelhouse::local_path(self.url()).is_none()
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
        if self.is_delivered && !self.is_cached { self.size().saturating_sub(at_hand) } else { 0 }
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

/// The size of the packages, if they are all files on this machine.
pub fn size_if_local(packages: &[&Locked]) -> Option<u64> {
    let size = |package: &&Locked| {
        let location = match &package.source {
            Source::Url(url) => url,
            _ => package.files().next()?.location(),
        };
        Some(wheelhouse::local_path(location)?.metadata().ok()?.len())
    };
    packages.iter().map(size).sum()
}

impl Uv {
    /// `install` is the exact install of these packages. What is missing from the result, such as a git
    /// checkout or a source archive, is left to uv.
    pub fn survey(&self, interpreter: &Path, packages: &[&Locked], install: &Query) -> Result<Vec<Incoming>> {
        let wheel_of = |package: &Locked| match &package.source {
            Source::Url(url) => self.direct_wheel(url, install),
            _ => Incoming::new(package),
        };
        let incoming: Vec<Incoming> =
            parallel::map(packages.to_vec(), wheel_of).into_iter().flatten().collect();
        let cached = self.cached(&Vec::from_iter(&incoming), interpreter, &install.terms)?;
        let complete = |package: Incoming| {
            self.complete(Incoming { is_cached: cached.contains(&package.name), ..package }, install)
        };
        Ok(parallel::map(incoming, complete))
    }

    fn complete(&self, mut package: Incoming, install: &Query) -> Incoming {
        // A hash that the project itself demands is uv's to check, unless it is the one that we check.
        let demanded = install.line_of(&package.name).map(RequirementLine::hashes).unwrap_or_default();
        let is_vouched_for = |wheel: &File| {
            demanded.is_empty()
                || wheel.sha256.as_ref().is_some_and(|hash| demanded.contains(&format!("sha256:{hash}")))
        };
        package.is_delivered = package.is_remote()
            && package.wheels.iter().all(is_vouched_for)
            && (package.is_cached || !self.settings.offline);
        if let Some(path) = wheelhouse::local_path(package.url()) {
            package.wheels[0].size = path.metadata().ok().map(|wheel| wheel.len());
        } else if package.is_delivered && !package.is_cached {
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
