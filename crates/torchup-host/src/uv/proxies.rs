//! Which proxy an address goes through.

use std::process::Command;
use std::sync::{Arc, OnceLock};

use torchup_core::network::bypasses_proxy;
use torchup_core::system_proxy::SystemProxy;

use super::settings::uv_values;
use crate::{places, system};

#[derive(Debug, Clone, Default)]
pub struct Proxies {
    of_pip: Option<String>,
    http: Option<String>,
    https: Option<String>,
    bypassed: Vec<String>,
    /// Read when it is first needed.
    of_system: Arc<OnceLock<Option<SystemProxy>>>,
}

fn either_case(name: &str) -> Option<String> {
    places::variable(name).or_else(|| places::variable(&name.to_ascii_lowercase()))
}

impl Proxies {
    pub(super) fn read(of_pip: Option<String>) -> Self {
        let [http, https] = ["http-proxy", "https-proxy"].map(|key| uv_values(key).into_iter().next());
        Self { of_pip, http, https, bypassed: uv_values("no-proxy"), ..Self::default() }
    }

    pub(super) fn are_in_uv_files(&self) -> bool {
        self.http.is_some() || self.https.is_some()
    }

    /// As in pip, it counts only where nothing else names a proxy.
    fn of_system(&self) -> Option<&SystemProxy> {
        let is_in_variables =
            ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"].into_iter().any(|name| either_case(name).is_some());
        if is_in_variables || self.of_pip.is_some() || self.are_in_uv_files() {
            return None;
        }
        self.of_system.get_or_init(system::proxy).as_ref()
    }

    pub(crate) fn for_address(&self, scheme: &str, host: &str, port: u16) -> Option<String> {
        let no_proxy = either_case("NO_PROXY");
        if no_proxy.iter().chain(&self.bypassed).any(|list| bypasses_proxy(list, host, port)) {
            return None;
        }
        let (variable, of_uv) =
            if scheme == "http" { ("HTTP_PROXY", &self.http) } else { ("HTTPS_PROXY", &self.https) };
        let proxy = either_case(variable).or_else(|| of_uv.clone()).or_else(|| self.of_pip.clone());
        proxy
            .or_else(|| either_case("ALL_PROXY"))
            .or_else(|| self.of_system()?.for_address(scheme, host, port))
    }

    /// Tells uv pip's proxy or the system's, so that it takes the same way as we do. `addresses` are the sources.
    pub(super) fn apply(&self, command: &mut Command, addresses: &[String]) {
        for name in ["HTTP_PROXY", "HTTPS_PROXY"].into_iter().filter(|name| either_case(name).is_none()) {
            command.envs(self.of_pip.as_ref().map(|proxy| (name, proxy)));
        }
        let Some(of_system) = self.of_system() else { return };
        command.envs(of_system.http.as_ref().map(|proxy| ("HTTP_PROXY", proxy)));
        command.envs(of_system.https.as_ref().map(|proxy| ("HTTPS_PROXY", proxy)));
        let host = |address: &String| Some(url::Url::parse(address).ok()?.host_str()?.to_owned());
        let hosts: Vec<String> = addresses.iter().filter_map(host).collect();
        let lists = either_case("NO_PROXY").into_iter().chain([of_system.no_proxy(&hosts)]);
        command.env("NO_PROXY", torchup_core::text::join(lists, ","));
    }
}
