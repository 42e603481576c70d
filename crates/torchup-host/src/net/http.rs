//! HTTP, with the user's proxies, certificates and credentials. A credential goes only to its own origin.

mod forward;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use base64::Engine;
use torchup_core::listing::Listing;
use torchup_core::network::netrc_login;
use torchup_core::text::{self};
use ureq::tls::{ClientCert, RootCerts, TlsConfig};
use ureq::{Agent, Body, Proxy, ProxyProtocol};
use url::{Origin, Url};

use super::roots::{self, read_pem};
use crate::places;
use crate::uv::settings::Settings;

const CONNECT_LIMIT: Duration = Duration::from_secs(8);
const PAGE_LIMIT: Duration = Duration::from_mins(2);
const LARGEST_PAGE: u64 = 16 << 20;
const MOST_REDIRECTS: usize = 10;
const KEPT_CONNECTIONS: usize = 64;

/// The proxy, whether the address is plain HTTP, and whether the certificate goes unchecked.
type Route = (Option<String>, bool, bool);

/// Clones share the connections and the logins.
#[derive(Clone)]
pub struct Client {
    settings: Arc<Settings>,
    agents: Arc<Mutex<HashMap<Route, Agent>>>,
    logins: Arc<Mutex<HashMap<Origin, String>>>,
}

pub(crate) fn basic(login: &[u8], password: &[u8]) -> String {
    format!("Basic {}", base64::engine::general_purpose::STANDARD.encode([login, b":", password].concat()))
}

impl Client {
    /// Takes logins from the addresses in `settings`, and from `more_addresses`.
    pub fn new(settings: &Settings, more_addresses: &[String]) -> Self {
        let client =
            Self { settings: Arc::new(settings.clone()), agents: Arc::default(), logins: Arc::default() };
        let addresses = [&settings.sources.addresses(), more_addresses].concat();
        for url in addresses.iter().filter_map(|address| Url::parse(address).ok()) {
            client.remember_login(&url);
        }
        client
    }

    fn remember_login(&self, url: &Url) {
        if !url.username().is_empty() || url.password().is_some() {
            let plain = |part: &str| percent_encoding::percent_decode_str(part).collect::<Vec<u8>>();
            let header = basic(&plain(url.username()), &plain(url.password().unwrap_or_default()));
            self.logins.lock().unwrap_or_else(PoisonError::into_inner).insert(url.origin(), header);
        }
    }

    fn login(&self, url: &Url) -> Option<String> {
        self.remember_login(url);
        let known = self.logins.lock().unwrap_or_else(PoisonError::into_inner).get(&url.origin()).cloned();
        known.or_else(|| {
            let in_home = [".netrc", "_netrc"].map(|name| Some(places::home()?.join(name)));
            let mut files = places::path_variable("NETRC").into_iter().chain(in_home.into_iter().flatten());
            let netrc = text::decode(&files.find_map(|file| std::fs::read(file).ok())?);
            let (login, password) = netrc_login(&netrc, url.host_str()?)?;
            Some(basic(login.as_bytes(), password.as_bytes()))
        })
    }

    /// Reading the roots takes a while, so plain HTTP goes without them.
    fn tls(&self, is_needed: bool, is_unchecked: bool) -> TlsConfig {
        let roots = if is_needed { roots::trusted(&self.settings) } else { None };
        let own =
            places::path_variable("SSL_CLIENT_CERT").or_else(|| self.settings.client_certificate.clone());
        let own = own.map(|file| read_pem(&file));
        TlsConfig::builder()
            .root_certs(roots.map_or(RootCerts::PlatformVerifier, |roots| RootCerts::new_with_certs(&roots)))
            .client_cert(own.and_then(|(chain, key)| Some(ClientCert::new_with_certs(&chain, key?))))
            .disable_verification(is_unchecked)
            .build()
    }

    fn agent(&self, url: &Url) -> Result<Agent, ureq::Error> {
        let (host, port) = (url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or(0));
        let proxy = self.settings.proxies.for_address(url.scheme(), host, port);
        let is_unchecked = self.settings.sources.trusted_hosts.iter().any(|trusted| {
            let trusted = trusted.rsplit("://").next().unwrap_or(trusted).trim_end_matches('/');
            trusted == host || trusted == format!("{host}:{port}")
        });
        let mut agents = self.agents.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (proxy, url.scheme() == "http", is_unchecked);
        if let Some(agent) = agents.get(&key) {
            return Ok(agent.clone());
        }
        let stall = self.settings.stall_limit();
        let proxy = key.0.as_deref().map(Proxy::new).transpose()?;
        let forwarder = proxy.clone().filter(|proxy| key.1 && proxy.protocol() == ProxyProtocol::Http);
        let config = Agent::config_builder()
            .tls_config(self.tls(!key.1 || key.0.is_some(), is_unchecked))
            .proxy(proxy.filter(|_| forwarder.is_none()))
            .http_status_as_error(false)
            .max_redirects(0)
            .max_idle_connections(KEPT_CONNECTIONS)
            .max_idle_connections_per_host(KEPT_CONNECTIONS)
            .timeout_resolve(Some(CONNECT_LIMIT))
            .timeout_connect(Some(CONNECT_LIMIT))
            .timeout_per_read(Some(stall))
            .timeout_per_write(Some(stall))
            .user_agent(concat!("torchup/", env!("CARGO_PKG_VERSION")))
            .build();
        let agent = match forwarder {
            Some(proxy) => forward::agent(config, proxy),
            None => config.into(),
        };
        agents.insert(key, agent.clone());
        Ok(agent)
    }
}

pub struct Response {
    pub status: u16,
    /// After redirects, and without credentials.
    pub url: String,
    inner: ureq::http::Response<Body>,
}

impl Response {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.inner.headers().get(name)?.to_str().ok()
    }

    pub fn into_reader(self) -> impl std::io::Read + Send {
        self.inner.into_body().into_reader()
    }
}

impl Client {
    /// Follows redirects. Any status is an answer; the error is why none came.
    pub fn get(
        &self,
        address: &str,
        headers: &[(&str, &str)],
        limit: Option<Duration>,
    ) -> Result<Response, String> {
        if torchup_core::credentials::has_unescaped_login(address) {
            return Err(torchup_core::msg!("url-login-unescaped").to_string());
        }
        let mut url = Url::parse(address).map_err(|error| error.to_string())?;
        if self.settings.offline {
            return Err("--offline".to_owned());
        }
        for _ in 0..=MOST_REDIRECTS {
            let login = self.login(&url);
            let _ = (url.set_username(""), url.set_password(None), url.set_fragment(None));
            let call = |agent: Agent| {
                let headers =
                    headers.iter().copied().chain(login.as_deref().map(|login| ("Authorization", login)));
                let request = agent.get(url.as_str()).config().timeout_global(limit).build();
                headers.fold(request, |request, (name, value)| request.header(name, value)).call()
            };
            let inner = self.agent(&url).and_then(call).map_err(|error| error.to_string())?;
            let response = Response { status: inner.status().as_u16(), url: url.to_string(), inner };
            match response.header("location").filter(|_| matches!(response.status, 301..=303 | 307 | 308)) {
                Some(location) => url = url.join(location).map_err(|error| error.to_string())?,
                None => return Ok(response),
            }
        }
        Err(ureq::Error::TooManyRedirects.to_string())
    }

    /// A page's text.
    pub fn page(&self, url: &str) -> Listing<String> {
        self.page_within(url, PAGE_LIMIT)
    }

    pub fn page_within(&self, url: &str, limit: Duration) -> Listing<String> {
        match self.get(url, &[("Accept", "text/html")], Some(limit)) {
            Ok(mut response) if response.status == 200 => {
                let body = response.inner.body_mut().with_config().limit(LARGEST_PAGE).lossy_utf8(true);
                body.read_to_string()
                    .map_or_else(|error| Listing::Unreachable(error.to_string()), Listing::Found)
            }
            Ok(response) => Listing::of_status(response.status),
            Err(reason) => Listing::Unreachable(reason),
        }
    }
}
