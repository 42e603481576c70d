//! Whether an index or a page of links answers at all, before uv is sent there.

use std::time::Duration;

use torchup_core::problem::Result;
use torchup_core::python::PythonVersion;
use torchup_core::requirement::Requirement;
use torchup_core::resolve::{Builds, Query, Resolver, Terms};
use torchup_core::sources::{Location, SourceSet};

use super::Uv;
use super::resolver::Versions;
use super::settings::Settings;
use crate::net::http::Client;
use crate::parallel;

const ANSWER_LIMIT: Duration = Duration::from_secs(15);
/// One page that fails says too little of the rest.
const ASKED_FOR: [&str; 2] = ["torch", "pip"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Trouble {
    Dead(String),
    /// It wants a login that we do not have.
    Denied,
}

impl Settings {
    fn trouble_of(&self, location: &Location, client: &Client) -> Option<Trouble> {
        let url = location.url.expose();
        let is_page = location.is_flat() || self.sources.find_links.contains(location);
        let of_page = |page: &str| match client.get(page, &[("Accept", "text/html")], Some(ANSWER_LIMIT)) {
            Ok(response) if response.status == 401 => Some(Trouble::Denied),
            Ok(response) if response.status >= 500 || is_page && matches!(response.status, 404 | 410) => {
                Some(Trouble::Dead(format!("HTTP {}", response.status)))
            }
            // A certificate that does not check out is the user's to mend, and uv will say so.
            Err(reason) if !reason.to_lowercase().contains("certificate") => Some(Trouble::Dead(reason)),
            _ => None,
        };
        if is_page {
            return of_page(url);
        }
        let of_package = |name: &str| of_page(&format!("{}/{name}/", url.trim_end_matches('/')));
        let troubles: Option<Vec<Trouble>> =
            parallel::map(ASKED_FOR.to_vec(), of_package).into_iter().collect();
        troubles?.pop()
    }

    /// Those of these indexes and pages that are in trouble. Offline, none is asked.
    pub fn troubles(&self, mut locations: Vec<&Location>, client: &Client) -> Vec<(Location, Trouble)> {
        locations.retain(|location| !self.offline && location.url.expose().starts_with("http"));
        let of_one = |location: &Location| Some((location.clone(), self.trouble_of(location, client)?));
        parallel::map(locations, of_one).into_iter().flatten().collect()
    }
}

impl Uv {
    /// Whether this index refuses uv too, which may have a login from a keyring.
    pub fn is_denied_by(&self, index: &Location) -> Result<bool> {
        let SourceSet { logins, trusted_hosts, uv_settings, .. } = self.settings.sources.clone();
        let default_index = Some(index.clone());
        let sources = SourceSet { default_index, logins, trusted_hosts, uv_settings, ..SourceSet::default() };
        let settings = Settings { sources, indexes: Vec::new(), ..self.settings.clone() };
        let alone = Self::with_storage(self.program.clone(), settings, &self.storage, &self.network)?;
        let terms = Terms { builds: Builds::Refused, ..Terms::default() };
        let query = Query::new([Requirement::own(ASKED_FOR[0])], terms).alone();
        let outcome = Versions(&alone).resolve(&query, PythonVersion::new(12));
        Ok(outcome.is_err_and(|error| torchup_core::resolve::answers::is_denied(&error.problem.details)))
    }
}
