//! The small grammars of the network: ranges, `NO_PROXY`, `.netrc`, and the installers' complaints.

use std::net::IpAddr;

use crate::text;
use crate::wheel::Wheel;

/// The first byte and the whole size, from `bytes 0-99/1234`.
pub fn content_range(header: &str) -> Option<(u64, u64)> {
    let (span, size) = header.trim().strip_prefix("bytes")?.split_once('/')?;
    let (first, size) = (span.split_once('-')?.0.trim().parse().ok()?, size.trim().parse().ok()?);
    (first < size).then_some((first, size))
}

/// What shows that two replies are parts of one file. A weak ETag does not: it may stay when the bytes change.
pub fn validator<'a>(etag: Option<&'a str>, last_modified: Option<&'a str>) -> Option<&'a str> {
    etag.filter(|etag| !etag.starts_with("W/")).or(last_modified)
}

fn is_in_block(address: IpAddr, block: &str) -> Option<bool> {
    let (network, length) = block.split_once('/')?;
    let (difference, width) = match (address, network.parse().ok()?) {
        (IpAddr::V4(one), IpAddr::V4(other)) => (u128::from(one.to_bits() ^ other.to_bits()), 32u32),
        (IpAddr::V6(one), IpAddr::V6(other)) => (one.to_bits() ^ other.to_bits(), 128),
        _ => return None,
    };
    Some(difference.checked_shr(width.checked_sub(length.parse().ok()?)?).unwrap_or(0) == 0)
}

/// Whether a list such as `localhost,.lab.test,10.0.0.0/8` keeps this host from the proxy.
pub fn bypasses_proxy(no_proxy: &str, host: &str, port: u16) -> bool {
    let host = host.trim_matches(['[', ']']).to_ascii_lowercase();
    no_proxy.to_ascii_lowercase().split([',', ' ']).filter(|entry| !entry.is_empty()).any(|entry| {
        let name = entry.strip_suffix(&format!(":{port}")).unwrap_or(entry);
        let name = name.trim_start_matches(['*', '.']).trim_matches(['[', ']']);
        entry == "*"
            || host == name
            || host.ends_with(&format!(".{name}"))
            || host.parse().is_ok_and(|address| is_in_block(address, entry) == Some(true))
    })
}

/// The next word, which double quotes may hold together.
fn netrc_word(rest: &mut &str) -> Option<String> {
    let text = rest.trim_start();
    let Some(quoted) = text.strip_prefix('"') else {
        let (word, after) = text.split_at(text.find(char::is_whitespace).unwrap_or(text.len()));
        *rest = after;
        return (!word.is_empty()).then(|| word.to_owned());
    };
    let (mut word, mut characters) = (String::new(), quoted.chars());
    while let Some(character) = characters.next().filter(|&character| character != '"') {
        word.extend(if character == '\\' { characters.next() } else { Some(character) });
    }
    *rest = characters.as_str();
    Some(word)
}

/// The login and password for this host. A `default` entry is passed over: it would follow a redirect anywhere.
pub fn netrc_login(netrc: &str, host: &str) -> Option<(String, String)> {
    let netrc = text::join(netrc.lines().filter(|line| !line.trim_start().starts_with('#')), "\n");
    let mut rest = netrc.as_str();
    let (mut is_ours, mut login, mut password) = (false, String::new(), None);
    while let Some(word) = netrc_word(&mut rest) {
        match word.as_str() {
            "machine" | "default" if is_ours => break,
            "machine" => is_ours = netrc_word(&mut rest)?.eq_ignore_ascii_case(host),
            key @ ("login" | "password" | "account") => match (key, netrc_word(&mut rest)?) {
                ("login", value) if is_ours => login = value,
                ("password", value) if is_ours => password = Some(value),
                _ => {}
            },
            _ => {}
        }
    }
    Some((login, password?))
}

/// Older versions of uv wrap their lines and draw a tree beside them.
fn in_one_line(said: &[String]) -> String {
    text::join(said.iter().flat_map(|line| line.split_whitespace()).filter(|word| *word != "│"), " ")
}

/// How far an index served, from the worst to the best.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Service {
    Unreachable,
    /// It lacks a package, a version or the upload times, which another copy may have.
    Lacking,
    /// Whatever went wrong would go wrong with any index.
    Sound,
}

impl Service {
    /// From the words of a uv that failed.
    pub fn of_uv(said: &[String]) -> Self {
        let said = in_one_line(said);
        let has = |signs: &[&str]| signs.iter().any(|sign| said.contains(sign));
        let has_only_older = said.contains(" only ") && has(&[" is available", " are available"]);
        if has(&["Git operation failed", "build backend returned an error"]) {
            Self::Sound
        } else if has(&["Failed to fetch", "error sending request", "HTTP status", "response body error"]) {
            Self::Unreachable
        } else if has_only_older
            || has(&["is no version of", "are no versions of", "not found in the package registry"])
            || has(&["missing an upload date", "has no publish time"])
        {
            Self::Lacking
        } else {
            Self::Sound
        }
    }
}

/// Whether conda, mamba or micromamba failed for want of a channel's index or of one of its files.
pub fn conda_lost_its_channel(said: &[String]) -> bool {
    let signs = [
        "CondaHTTPError",
        "CondaSSLError",
        "UnavailableInvalidChannel",
        "ConnectionError",
        "Connection broken",
        "Download error",
        "Transfer finalized, status",
        "Failed to download package from",
        "not loaded",
        "Could not load repodata",
    ];
    said.iter().any(|line| signs.iter().any(|sign| line.contains(sign)))
}

/// A download of uv's own that broke off.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BrokenOff {
    /// `name==1.0`, or `name @ URL`.
    pub package: String,
    pub is_source: bool,
}

impl BrokenOff {
    pub fn of_uv(said: &[String]) -> Option<Self> {
        let said = in_one_line(said);
        ["response body error", "network timeout"].iter().find(|sign| said.contains(*sign))?;
        let Some((_, rest)) = said.split_once("Failed to download ") else {
            // It was reading a whole wheel for the metadata at its end.
            let wheel = said.split([' ', '`']).find_map(Wheel::at_url)?;
            return Some(Self { package: format!("{}=={}", wheel.name, wheel.version), is_source: false });
        };
        let (how, rest) = rest.split_once('`')?;
        let (name, rest) = rest.split_once('`')?.0.split_once(['@', '='])?;
        // A line may have been wrapped anywhere.
        let (name, rest) = (name.replace(' ', ""), rest.replace(' ', ""));
        let package =
            if rest.starts_with('=') { format!("{name}={rest}") } else { format!("{name} @ {rest}") };
        Some(Self { package, is_source: how.contains("build") })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_missing_file_is_a_lost_channel_even_without_the_transfers_own_line() {
        let missing = "error libmamba Failed to download package from http://m.test/six.conda (status 404)";
        assert!(conda_lost_its_channel(&[missing.into()]));
        assert!(!conda_lost_its_channel(&["Could not solve for environment specs".into()]));
    }

    #[test]
    fn a_weak_etag_joins_no_parts() {
        assert_eq!(validator(Some("\"1\""), Some("date")), Some("\"1\""));
        assert_eq!(validator(Some("W/\"1\""), Some("date")), Some("date"));
        assert_eq!(validator(Some("W/\"1\""), None), None);
    }

    #[test]
    fn no_proxy_knows_domains_ports_and_blocks() {
        let list = "localhost, .lab.test,box:8080,10.0.0.0/8,::1";
        for (host, port) in
            [("LOCALHOST", 1), ("a.lab.test", 1), ("box", 8080), ("10.9.8.7", 1), ("[::1]", 2)]
        {
            assert!(bypasses_proxy(list, host, port), "{host}");
        }
        for host in ["otherlab.test", "box", "11.0.0.1"] {
            assert!(!bypasses_proxy(list, host, 80), "{host}");
        }
    }

    #[test]
    fn netrc_answers_for_the_named_host_alone() {
        let netrc = "# mine\nmachine a.test login me password machine\nmachine b.test\n login you\n password pw\ndefault login x password y";
        assert_eq!(netrc_login(netrc, "b.test"), Some(("you".into(), "pw".into())));
        assert_eq!(netrc_login(netrc, "a.test"), Some(("me".into(), "machine".into())));
        assert_eq!(netrc_login(netrc, "c.test"), None);
        let quoted = r#"machine a.test login "me" password "two \"words\"" machine b.test"#;
        assert_eq!(netrc_login(quoted, "a.test"), Some(("me".into(), r#"two "words""#.into())));
    }

    #[test]
    fn an_index_is_blamed_only_for_what_another_might_do_better() {
        for (said, service) in [
            ("error: Failed to fetch: `http://m.test/simple/numpy/`", Service::Unreachable),
            ("Because there is no\n │ version of torch==9 and", Service::Lacking),
            ("Because only torch==2.5.1 is available and you require torch>3", Service::Lacking),
            ("Because a==1 depends on b<2 and you require b==2", Service::Sound),
            ("Git operation failed\nFailed to fetch commit", Service::Sound),
        ] {
            assert_eq!(Service::of_uv(&[said.to_owned()]), service, "{said}");
        }
    }

    #[test]
    fn a_download_that_broke_off_is_named() {
        let of = |said: &str| BrokenOff::of_uv(&[said.to_owned()]).map(|cut| (cut.package, cut.is_source));
        let cause = "request or response body error";
        assert_eq!(of(&format!("Failed to download `a==1.0`\n{cause}")), Some(("a==1.0".into(), false)));
        assert_eq!(
            of(&format!("× Failed to download and build `a @\n │ http://m.test/a-\n │ 1.zip?k=v`\n{cause}")),
            Some(("a @ http://m.test/a-1.zip?k=v".into(), true))
        );
        let reading =
            format!("Failed to read metadata: `http://m.test/a-1.0%2Bcpu-py3-none-any.whl`\n{cause}");
        assert_eq!(of(&reading), Some(("a==1.0+cpu".into(), false)));
        assert_eq!(of("Failed to download `a==1.0`\nHash mismatch"), None);
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn a_range_lies_within_its_file(first in 0..99u64, size in 0..99u64) {
            let read = content_range(&format!("bytes {first}-{size}/{size}"));
            prop_assert_eq!(read, (first < size).then_some((first, size)));
        }

        #[test]
        fn a_quoted_password_comes_back_whole(password in "[ -~]{0,12}") {
            let netrc = format!("machine a.test login me password {password:?}\nmachine b.test");
            prop_assert_eq!(netrc_login(&netrc, "a.test"), Some(("me".to_owned(), password)));
        }

        #[test]
        fn a_block_holds_its_own_address(address: std::net::Ipv4Addr, length in 0..40u32) {
            let is_bypassed = bypasses_proxy(&format!("{address}/{length}"), &address.to_string(), 80);
            prop_assert_eq!(is_bypassed, length <= 32);
        }
    }
}
