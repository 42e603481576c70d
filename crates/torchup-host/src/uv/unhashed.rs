//! Files on pages that give no hashes. uv would download each whole wheel to list it, and could not resume.

use std::collections::HashMap;

use torchup_core::export::lock::File;
use torchup_core::listing::Listing;
use torchup_core::lock::{Artifact, Locked};
use torchup_core::python::PythonVersion;
use torchup_core::resolve::Terms;
use torchup_core::resolve::links::file_at;
use torchup_core::sources::Format;
use torchup_core::wheel::{Wheel, wheels_on_page};

use super::Uv;
use crate::{parallel, system};

impl Uv {
    /// Reads the pages of these packages, and returns those whose wheels have no hash there, with the wheels.
    /// `indexes` has each one's index or page of links.
    pub(super) fn unhashed(
        &self,
        packages: Vec<&Locked>,
        indexes: &HashMap<String, String>,
        terms: &Terms,
        python: PythonVersion,
    ) -> Vec<Locked> {
        let Some(platform) = terms.platform.map(|(platform, _)| platform).or_else(system::platform) else {
            return Vec::new();
        };
        let listed = |package: &Locked| {
            if self.settings.sources.formats.of(&package.name) == Some(Format::Source) {
                return None;
            }
            let index = indexes.get(&package.name).filter(|index| index.starts_with("http"))?;
            let on_page = |url: &String| {
                let Listing::Found(html) = self.network.client.page(url) else { return None };
                let mut wheels = wheels_on_page(&html, url);
                wheels.retain(|wheel| {
                    wheel.name == package.name && Some(&wheel.version) == package.version.as_ref()
                });
                wheels.retain(|wheel| wheel.fits_python(python) && wheel.fits_platform(platform));
                (!wheels.is_empty()).then_some(wheels)
            };
            let project_url = format!("{}/{}/", index.trim_end_matches('/'), package.name);
            let wheels: Vec<Wheel> = on_page(&project_url).or_else(|| on_page(index))?;
            let wheels: Vec<File> = wheels.iter().map(|wheel| file_at(&wheel.location)).collect();
            let lacks_hash = wheels.iter().any(|file| file.hashes.sha256.is_none());
            lacks_hash
                .then(|| Locked { artifact: Artifact::Files { wheels, sdist: None }, ..package.clone() })
        };
        parallel::map(packages, listed).into_iter().flatten().collect()
    }
}
