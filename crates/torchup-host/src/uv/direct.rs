//! Files that a requirement names by URL, and downloads of uv's own that broke off.

use std::path::PathBuf;
use std::sync::{MutexGuard, PoisonError};

use base64::Engine;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use torchup_core::credentials::without_login;
use torchup_core::env::Distribution;
use torchup_core::export::lock;
use torchup_core::lock::Locked;
use torchup_core::network::BrokenOff;
use torchup_core::problem::{Problem, Result};
use torchup_core::requirement::Requirement;
use torchup_core::resolve::{Query, RequirementLine};
use torchup_core::text::without_credentials;
use torchup_core::wheel::Wheel;

use super::resolver::Python;
use super::{Incoming, Uv};
use crate::download::{self, File};
use crate::{places, store};

const FORMAT: u32 = 1;

/// The ETag or the date that a file with no hash had when it was last asked for.
#[derive(Serialize, Deserialize)]
struct Seen {
    version: String,
}

/// A file that we fetched after uv had failed to.
#[derive(Debug, Clone)]
pub(super) struct Rescued {
    package: String,
    paths: Vec<PathBuf>,
    /// The name and the URL, where a requirement gave that.
    direct: Option<(String, String)>,
}

/// uv shows a URL with its password masked, so the whole of it comes from our own line.
/// `None` if a hash is demanded that is not ours to check.
fn file_at(shown: &str, query: &Query) -> Option<File> {
    let plain = without_credentials(shown);
    let own = query.requirements.iter().find_map(|line| {
        let url = line.url()?.expose().to_owned();
        (without_credentials(&url) == plain).then_some((url, line.hashes()))
    });
    let (url, demanded) = own.unwrap_or((without_login(shown), &[]));
    let in_url = File::new(&url, None, None).sha256;
    let file = File::new(&url, in_url.as_deref().or_else(|| demanded.first()?.strip_prefix("sha256:")), None);
    let is_ours = |hash: &String| hash.strip_prefix("sha256:") == file.sha256.as_deref();
    let has_other_fragment = url.contains('#') && in_url.is_none();
    (url.starts_with("http") && !has_other_fragment && demanded.iter().all(is_ours)).then_some(file)
}

/// Writes `direct_url.json` (PEP 610) as if the installer had fetched the package from there.
pub(super) fn record_origin(package: &Distribution, url: &str) -> Result<()> {
    let hashes =
        File::new(url, None, None).sha256.map(|hash| serde_json::json!({"hashes": {"sha256": hash}}));
    let origin = serde_json::json!({
        "url": without_login(url.split('#').next().unwrap_or(url)),
        "archive_info": hashes.unwrap_or_else(|| serde_json::json!({})),
    });
    let (origin, record) = (origin.to_string(), package.dist_info.join("RECORD"));
    let name = format!("{}/direct_url.json", places::file_name(&package.dist_info));
    let hash = base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(Sha256::digest(&origin));
    let listed = fs_err::read_to_string(&record)?;
    let others = torchup_core::text::join(listed.lines().filter(|line| !line.starts_with(&name)), "\n");
    store::replace(&record, format!("{others}\n{name},sha256={hash},{}\n", origin.len()))?;
    store::replace(&package.dist_info.join("direct_url.json"), origin)
}

impl Uv {
    /// What tells this file from others that have had its address.
    fn edition(&self, file: &mut File) -> Option<String> {
        if file.sha256.is_some() {
            return file.sha256.clone();
        }
        let name = format!("{}.json", store::sha256(without_credentials(&file.urls[0])));
        let path = self.own_folder("links").ok()?.join(name);
        if self.settings.offline {
            return store::read::<Seen>(&path, FORMAT).ok()?.map(|seen| seen.version);
        }
        let (size, version) = download::identify(&self.network.client, &file.urls[0])?;
        let seen = Seen { version: format!("{size} {}", version?) };
        let _ = store::write(&path, FORMAT, &seen);
        file.size = Some(size);
        Some(seen.version)
    }

    /// The wheel of a package that is locked to a URL.
    pub(super) fn direct_wheel(&self, shown: &str, query: &Query) -> Option<Incoming> {
        let mut file = file_at(shown, query)?;
        let wheel = Wheel::parse(&file.name, "")?;
        let (address, edition) = (without_credentials(&file.urls[0]), self.edition(&mut file)?);
        let folder = address.split(['?', '#']).next()?.rsplit_once('/')?.0;
        Some(Incoming {
            name: wheel.name,
            version: wheel.version.to_string(),
            index: format!("{folder}/{}", store::sha256(format!("{address} {edition}"))),
            is_direct: true,
            wheels: vec![file],
            is_cached: false,
            is_delivered: false,
        })
    }

    fn rescued(&self) -> MutexGuard<'_, Vec<Rescued>> {
        self.rescued.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Fetches the file whose download broke off in `problem`. Returns whether another try is worthwhile.
    /// uv needs a source archive while it resolves, which is before we can know of it.
    pub(super) fn rescue(
        &self,
        problem: &Problem,
        interpreter: &std::path::Path,
        query: &Query,
        on_line: &mut dyn FnMut(&str),
    ) -> Result<bool> {
        let is_new = |cut: &BrokenOff| self.rescued().iter().all(|done| done.package != cut.package);
        let Some(cut) = BrokenOff::of_uv(&problem.details).filter(is_new) else { return Ok(false) };
        let (files, direct) = if let Some((name, shown)) = cut.package.split_once(" @ ") {
            let Some(file) = file_at(shown, query) else { return Ok(false) };
            (vec![file.clone()], Some((name.to_owned(), file.urls[0].clone())))
        } else {
            let Ok(pin) = cut.package.replacen("==", "===", 1).parse::<Requirement>() else {
                return Ok(false);
            };
            let alone = Query::new([pin], query.terms.clone()).alone();
            let found = self.files(&alone, Python::At(interpreter)).unwrap_or_default();
            let is_cut = |file: &&lock::File| file.wheel().is_none() == cut.is_source;
            (found.iter().flat_map(Locked::files).filter(is_cut).map(File::from).collect(), None)
        };
        let Some(first) = files.first() else { return Ok(false) };
        let folder = self.own_folder("downloads")?.join(store::sha256(without_credentials(&first.urls[0])));
        let paths =
            download::fetch(&files, &folder, &self.network, &mut |status| on_line(&status.to_string()))?;
        self.rescued().push(Rescued { package: cut.package, paths, direct });
        Ok(true)
    }

    /// The same install, from the files that were rescued.
    pub(super) fn with_rescued(&self, query: &Query) -> Query {
        let mut query = query.clone();
        for Rescued { paths, direct, .. } in self.rescued().iter() {
            match direct {
                Some((_, url)) => {
                    for line in &mut query.requirements {
                        if let RequirementLine::Package { requirement, .. } = line
                            && let Ok(local) =
                                requirement.to_string().replacen(url, &places::file_url(&paths[0]), 1).parse()
                        {
                            *requirement = local;
                        }
                    }
                }
                None => query.terms.folders.extend(paths[0].parent().map(PathBuf::from)),
            }
        }
        query
    }

    /// Gives each package that was installed from our copy its own URL back.
    pub(super) fn record_rescued(&self, interpreter: &std::path::Path, added: &[Locked]) -> Result<()> {
        let rescued = self.rescued().clone();
        let direct = rescued.into_iter().filter_map(|rescued| rescued.direct);
        for (name, url) in direct.filter(|(name, _)| added.iter().any(|other| other.name == *name)) {
            let env = interpreter.ancestors().skip(1).take(2).find_map(crate::env::at);
            let installed =
                env.iter().flat_map(crate::env::packages::list).find(|package| package.name == name);
            installed.iter().try_for_each(|package| record_origin(package, &url))?;
        }
        Ok(())
    }
}
