//! The secrets that a URL can hold: a login before its host, and a token in its query.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

const SECRET_NAMES: [&str; 6] = ["key", "sig", "auth", "jwt", "pwd", "pass"];
const SECRET_PARTS: [&str; 9] =
    ["token", "secret", "passw", "signature", "credential", "authoriz", "apikey", "accesskey", "authkey"];

fn is_secret(parameter: &str) -> bool {
    let Some((name, _)) = parameter.split_once('=') else { return false };
    let name = name.to_ascii_lowercase().replace(['-', '_'], "");
    SECRET_NAMES.contains(&name.as_str()) || SECRET_PARTS.iter().any(|part| name.contains(part))
}

/// Removes `user:password@` from every URL in the text.
pub fn without_login(text: &str) -> String {
    let mut clean = String::with_capacity(text.len());
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("://") {
        clean.push_str(before);
        clean.push_str("://");
        let authority = after.find(|c: char| c == '/' || c.is_whitespace()).unwrap_or(after.len());
        rest = after[..authority].rfind('@').map_or(after, |at| &after[at + 1..]);
    }
    clean + rest
}

/// Removes `?token=...` and its like from every URL in the text.
pub fn without_tokens(text: &str) -> String {
    let clean = |word: &str| {
        let (address, rest) = word.split_once('?').filter(|(address, _)| address.contains("://"))?;
        let (query, end) = rest
            .split_at(rest.find(|c: char| c.is_whitespace() || "#`\"'<>)".contains(c)).unwrap_or(rest.len()));
        let kept: Vec<&str> = query.split('&').filter(|parameter| !is_secret(parameter)).collect();
        Some(format!("{address}{}{}{end}", if kept.is_empty() { "" } else { "?" }, kept.join("&")))
    };
    let words = text.split_inclusive(|c: char| c.is_whitespace() || c == '"');
    words.map(|word| clean(word).unwrap_or_else(|| word.to_owned())).collect()
}

/// The URL with the login that the variables `{prefix}{NAME}_USERNAME` and `_PASSWORD` give its index.
pub fn with_named_login(
    url: &str,
    prefix: &str,
    name: &str,
    variable: impl Fn(&str) -> Option<String>,
) -> Option<String> {
    let name = name.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let [login, password] = ["USERNAME", "PASSWORD"].map(|part| variable(&format!("{prefix}{name}_{part}")));
    login.as_ref().or(password.as_ref())?;
    let [login, password] = [login, password]
        .map(|part| utf8_percent_encode(&part.unwrap_or_default(), NON_ALPHANUMERIC).to_string());
    Some(without_login(url).replacen("://", &format!("://{login}:{password}@"), 1))
}

/// A URL as its scheme, its login, and its host and port.
fn parts(url: &str) -> Option<(&str, Option<&str>, &str)> {
    let (scheme, rest) = url.split_once("://")?;
    let authority = rest.split('/').next()?;
    let (login, host) = authority.rsplit_once('@').map_or((None, authority), |(a, b)| (Some(a), b));
    Some((scheme.trim_start_matches("git+"), login, host))
}

pub fn is_same_origin(one: &str, other: &str) -> bool {
    parts(one).zip(parts(other)).is_some_and(|(a, b)| (a.0, a.2) == (b.0, b.2))
}

/// The URL up to its query, with no login.
pub fn bare(url: &str) -> String {
    without_login(url.split(['?', '#']).next().unwrap_or(url))
}

/// Gives an exported URL its secrets back, from the `known` ones. A login goes to its own scheme, host
/// and port alone, and a token to its own file.
pub fn restored(url: &str, known: &[String]) -> String {
    let (address, fragment) = url.split_at(url.find('#').unwrap_or(url.len()));
    let known = known.iter().filter_map(|other| other.split('#').next());
    let mut same_origin: Vec<&str> = known.filter(|other| is_same_origin(other, url)).collect();
    // A host may have a login for each of its indexes.
    let shared = |other: &str| bare(other).bytes().zip(bare(url).bytes()).take_while(|(a, b)| a == b).count();
    same_origin.sort_by_key(|other| std::cmp::Reverse(shared(other)));
    let is_it = |other: &&&str| without_tokens(&without_login(other)) == without_login(address);
    let address = same_origin.iter().find(is_it).filter(|other| other.contains('?')).unwrap_or(&address);
    let own = parts(url).and_then(|parts| parts.1);
    match own.or_else(|| same_origin.iter().find_map(|other| parts(other)?.1)) {
        Some(login) => without_login(address).replacen("://", &format!("://{login}@"), 1) + fragment,
        None => format!("{address}{fragment}"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::text::without_credentials;

    #[test]
    fn tokens_go_and_the_rest_of_a_query_stays() {
        for (text, expected) in [
            ("at (https://h.test/a.whl?token=x) or so", "at (https://h.test/a.whl) or so"),
            ("http://h.test/a?v=1&X-Amz-Signature=x#sha256=0", "http://h.test/a?v=1#sha256=0"),
            ("`http://h.test/a?private_token=x&ref=main`", "`http://h.test/a?ref=main`"),
            (
                "why?key=1 http://h.test/?monkey=1 http://h.test/?",
                "why?key=1 http://h.test/?monkey=1 http://h.test/?",
            ),
        ] {
            assert_eq!(without_tokens(text), expected);
        }
    }

    #[test]
    fn a_secret_is_given_back_only_where_it_belongs() {
        let known =
            ["https://a:1@h.test/one/simple", "https://b:2@h.test/two/simple", "http://f.test/x?key=3"];
        for (url, expected) in [
            ("https://h.test/two/files/x.whl#sha256=0", "https://b:2@h.test/two/files/x.whl#sha256=0"),
            ("git+https://h.test/one/x@v1", "git+https://a:1@h.test/one/x@v1"),
            ("https://own:9@h.test/x", "https://own:9@h.test/x"),
            ("http://f.test/x#sha256=0", "http://f.test/x?key=3#sha256=0"),
        ] {
            assert_eq!(restored(url, &known.map(String::from)), expected);
        }
        for other in
            ["http://h.test/one", "https://h.test:8/one", "https://h.test.evil.test/", "http://f.test/y"]
        {
            assert_eq!(restored(other, &known.map(String::from)), other);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(128))]

        #[test]
        fn what_is_taken_out_can_be_put_back(
            login in "(Q[a-z]{1,5}:Q[a-z@]{0,5}@)?",
            path in "[a-z/.%+]{0,12}",
            query in "(\\?(v=1&)?(token|sig|api_key)=Q[a-z%=]{0,6}(&w=2)?)?",
            fragment in "(#sha256=[0-9]{3})?",
        ) {
            let url = format!("https://{login}h.test/{path}{query}{fragment}");
            let public = without_credentials(&url);
            prop_assert!(!public.contains('Q'), "{}", public);
            prop_assert_eq!(restored(&public, std::slice::from_ref(&url)), url);
        }

        #[test]
        fn any_text_is_read(text in "(://|[?&#@=/ é]|key){0,12}") {
            let public = without_credentials(&text);
            prop_assert!(public.len() <= text.len());
            prop_assert_eq!(restored(&public, &[]), public);
        }
    }
}
