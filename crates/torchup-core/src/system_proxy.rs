//! The proxy in the system settings of Windows and macOS.

use crate::network::bypasses_proxy;
use crate::text;

/// Windows writes this for every name without a dot.
const PLAIN_NAMES: &str = "<local>";
/// Neither system sends these to a proxy.
const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.0/8", "::1"];

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SystemProxy {
    pub http: Option<String>,
    pub https: Option<String>,
    /// As the system writes them: `*.lab.test`, `10.*`, `169.254/16`.
    exceptions: Vec<String>,
}

fn as_url(address: &str) -> Option<String> {
    match address.trim() {
        "" => None,
        url if url.contains("://") => Some(url.to_owned()),
        address => Some(format!("http://{address}")),
    }
}

/// `10.*` and `169.254/16` as whole address blocks.
fn as_block(exception: &str) -> Option<String> {
    let (start, length) = match exception.split_once('/') {
        Some((start, length)) => (start, Some(length.parse().ok()?)),
        None => (exception.strip_suffix(".*")?.trim_end_matches(".*"), None),
    };
    let mut fields: Vec<u8> = start.split('.').map(|field| field.parse().ok()).collect::<Option<_>>()?;
    let length: usize = length.unwrap_or(fields.len() * 8);
    fields.resize(4, 0);
    Some(format!("{}/{length}", text::join(fields, ".")))
}

impl SystemProxy {
    /// From the registry's `ProxyServer`, which is one address or `http=a:1;https=b:2`, and its `ProxyOverride`.
    pub fn of_windows(server: &str, exceptions: &str) -> Self {
        let for_scheme = |scheme: &str| {
            if !server.contains('=') {
                return as_url(server);
            }
            let mut entries = server.split(';').filter_map(|entry| entry.split_once('='));
            as_url(entries.find(|(name, _)| name.trim().eq_ignore_ascii_case(scheme))?.1)
        };
        let exceptions = exceptions.split(';').map(str::trim).filter(|entry| !entry.is_empty());
        Self {
            http: for_scheme("http"),
            https: for_scheme("https"),
            exceptions: exceptions.map(str::to_owned).collect(),
        }
    }

    /// From what `scutil --proxy` prints.
    pub fn of_macos(printed: &str) -> Self {
        // The settings of single interfaces follow the global ones.
        let global = printed.split("__SCOPED__").next().unwrap_or_default();
        let entries = || global.lines().filter_map(|line| line.trim().split_once(" : "));
        let value = |key: &str| entries().find(|(name, _)| *name == key).map(|(_, value)| value);
        let for_scheme = |scheme: &str| {
            if value(&format!("{scheme}Enable"))? != "1" {
                return None;
            }
            let port = value(&format!("{scheme}Port")).map(|port| format!(":{port}")).unwrap_or_default();
            as_url(&format!("{}{port}", value(&format!("{scheme}Proxy"))?))
        };
        // The items of the one array have numbers for keys.
        let items = entries().filter(|(key, _)| key.parse::<u32>().is_ok());
        let mut exceptions: Vec<String> = items.map(|(_, exception)| exception.to_owned()).collect();
        if value("ExcludeSimpleHostnames") == Some("1") {
            exceptions.push(PLAIN_NAMES.to_owned());
        }
        Self { http: for_scheme("HTTP"), https: for_scheme("HTTPS"), exceptions }
    }

    /// The exceptions as a value of `NO_PROXY`. That cannot say "every plain name", so it names those of `hosts`.
    pub fn no_proxy(&self, hosts: &[String]) -> String {
        let mut entries = Vec::from(LOOPBACK.map(str::to_owned));
        for exception in &self.exceptions {
            if exception == PLAIN_NAMES {
                entries.extend(hosts.iter().filter(|host| !host.contains(['.', ':'])).cloned());
            } else {
                let domain = || exception.strip_prefix("*.").unwrap_or(exception).to_owned();
                entries.push(as_block(exception).unwrap_or_else(domain));
            }
        }
        entries.join(",")
    }

    pub fn for_address(&self, scheme: &str, host: &str, port: u16) -> Option<String> {
        if bypasses_proxy(&self.no_proxy(&[host.to_owned()]), host, port) {
            return None;
        }
        if scheme == "http" { self.http.clone() } else { self.https.clone() }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn bypassed(proxy: &SystemProxy) -> String {
        let hosts = ["index.test", "files.lab.test", "nexus", "10.1.2.3", "11.1.2.3", "127.0.0.1"];
        text::list(hosts.into_iter().filter(|host| proxy.for_address("https", host, 443).is_none()))
    }

    #[test]
    fn the_registry_names_one_proxy_or_one_for_each_scheme() {
        let one = SystemProxy::of_windows("gate.test:8080", "*.lab.test; 10.*;<local>");
        assert_eq!(one.for_address("http", "index.test", 80).unwrap(), "http://gate.test:8080");
        assert_eq!(bypassed(&one), "files.lab.test, nexus, 10.1.2.3, 127.0.0.1");

        let each = SystemProxy::of_windows("ftp=f.test:21;https=s.test:3128", "");
        assert_eq!((each.http.as_deref(), each.https.as_deref()), (None, Some("http://s.test:3128")));
        assert_eq!(bypassed(&each), "127.0.0.1");
    }

    #[test]
    fn a_proxy_of_macos_counts_only_when_it_is_enabled() {
        let proxy = SystemProxy::of_macos(
            "<dictionary> {\n  ExceptionsList : <array> {\n    0 : *.lab.test\n    1 : 10.1/16\n  }\n  \
             HTTPEnable : 0\n  HTTPProxy : old.test\n  HTTPSEnable : 1\n  HTTPSPort : 3128\n  HTTPSProxy : gate.test\n}",
        );
        assert_eq!((proxy.http.as_deref(), proxy.https.as_deref()), (None, Some("http://gate.test:3128")));
        assert_eq!(bypassed(&proxy), "files.lab.test, 10.1.2.3, 127.0.0.1");
    }

    proptest! {
        #![proptest_config(crate::seeded(128))]

        #[test]
        fn loopback_never_goes_to_a_proxy(settings in "(https=|<local>|[;.*/:1aé ]){0,12}") {
            prop_assert_eq!(SystemProxy::of_windows(&settings, &settings).for_address("https", "localhost", 1), None);
        }
    }
}
