//! Plain HTTP through a proxy, as pip and uv send it: a request with the whole address in its first line.
//! ureq would ask for a tunnel, which Squid and most others allow only to port 443.

use ureq::config::Config;
use ureq::http::Uri;
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, NextTimeout, TcpConnector, Transport,
};
use ureq::{Agent, Error, Proxy};

#[derive(Debug, Clone)]
struct Through(Proxy);

impl Resolver for Through {
    fn resolve(&self, _: &Uri, config: &Config, timeout: NextTimeout) -> Result<ResolvedSocketAddrs, Error> {
        let address = format!("http://{}:{}", self.0.host(), self.0.port());
        let address = address.parse().map_err(|_| Error::InvalidProxyUrl)?;
        DefaultResolver::default().resolve(&address, config, timeout)
    }
}

impl<In: Transport> Connector<In> for Through {
    type Out = Forwarded<In>;

    fn connect(&self, details: &ConnectionDetails, chained: Option<In>) -> Result<Option<Self::Out>, Error> {
        let origin = format!("http://{}", details.uri.authority().map_or("", |host| host.as_str()));
        let password = self.0.password().unwrap_or_default();
        let login = self.0.username().map(|name| super::basic(name.as_bytes(), password.as_bytes()));
        let login = login.map(|login| format!("Proxy-Authorization: {login}\r\n")).unwrap_or_default();
        Ok(chained.map(|inner| Forwarded { inner, origin, login }))
    }
}

#[derive(Debug)]
struct Forwarded<T> {
    inner: T,
    origin: String,
    /// A whole header line, or nothing.
    login: String,
}

impl<T: Transport> Transport for Forwarded<T> {
    fn buffers(&mut self) -> &mut dyn Buffers {
        self.inner.buffers()
    }

    /// We send nothing but the heads of GET requests.
    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), Error> {
        let output = self.inner.buffers().output();
        let request = std::str::from_utf8(&output[..amount]).ok().and_then(|head| head.strip_prefix("GET "));
        let Some((path, headers)) = request.and_then(|request| request.split_once("\r\n")) else {
            return self.inner.transmit_output(amount, timeout);
        };
        let head = format!("GET {}{path}\r\n{}{headers}", self.origin, self.login);
        let room = output.get_mut(..head.len()).ok_or_else(|| Error::BadUri(self.origin.clone()))?;
        room.copy_from_slice(head.as_bytes());
        self.inner.transmit_output(head.len(), timeout)
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, Error> {
        self.inner.await_input(timeout)
    }

    fn is_open(&mut self) -> bool {
        self.inner.is_open()
    }
}

pub(super) fn agent(config: Config, proxy: Proxy) -> Agent {
    let through = Through(proxy);
    Agent::with_parts(config, ().chain(TcpConnector::default()).chain(through.clone()), through)
}
