//! The secrets that a URL can hold: a login before its host, and a token in its query.

use std::sync::LazyLock;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use regex::Regex;

const SECRET_NAMES: [&str; 10] =
    ["key", "sig", "sign", "auth", "jwt", "pwd", "pass", "code", "sas", "ticket"];
const SECRET_PARTS: [&str; 10] = [
    "token",
    "secret",
    "passw",
    "signature",
    "credential",
    "authoriz",
    "apikey",
    "accesskey",
    "authkey",
    "hmac",
];

/// A name with a top-level domain, an address, or `localhost`, up to the end of an authority.
static PLAIN_HOST: LazyLock<Regex> = LazyLock::new(|| {
    let host = r"(?:[\w-]+\.)+[a-zA-Z]{2,}|\d+(?:\.\d+){3}|\[[0-9a-fA-F:]+\]|localhost|\$\{\w+\}";
    Regex::new(&format!(r"(?-u)^(?:{host})(?::\d+)?(?:[/?#]|[`'\x22),.:;>]*(?:\s|$))"))
        .expect("a fixed pattern")
});

/// `${NAME}` stands for a secret, and is none itself.
fn is_variable(text: &str) -> bool {
    let name = text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
    name.is_some_and(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'))
}

fn is_secret(parameter: &str) -> bool {
    let Some((name, value)) = parameter.split_once('=') else { return false };
    if value.is_empty() || is_variable(value) {
        return false;
    }
    let name = name.to_ascii_lowercase().replace(['-', '_'], "");
    SECRET_NAMES.contains(&name.as_str()) || SECRET_PARTS.iter().any(|part| name.contains(part))
}

/// Where the `@` after the login is, as a parser of URLs finds it. `rest` follows `://`.
fn end_of_login(rest: &str) -> Option<usize> {
    let authority = rest.find(|c: char| c == '/' || c.is_whitespace()).unwrap_or(rest.len());
    rest[..authority].rfind('@')
}

/// The same for a login as people paste it, with `/`, `@`, `#`, `?` or a space in it and nothing escaped.
fn end_of_pasted_login(rest: &str) -> Option<usize> {
    static NEXT_URL: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i-u)\n|(?:https?|ssh|git|file|ftp|socks\w*)://").expect("a fixed pattern")
    });
    if !rest.contains('@') {
        return None;
    }
    let line = NEXT_URL.split(rest).next()?;
    let word = line.split(char::is_whitespace).next()?;
    let head = word.split(['/', '?', '#']).next()?;
    if word.starts_with('/') {
        return None;
    }
    let strict = end_of_login(word);
    if strict.is_none() && PLAIN_HOST.is_match(word) {
        return None;
    }
    // What follows a colon is a port or a password.
    let has_password = head.split_once(':').is_some_and(|(_, after)| after.parse::<u16>().is_err());
    let searched = if has_password && !word.contains('@') { line } else { word };
    let mut signs = searched.match_indices('@').map(|(at, _)| at).filter(|&at| Some(at) >= strict);
    let before_host = signs.find(|&at| {
        let after = &searched[at + 1..];
        // `repo@v1.rc` ends a git URL, and has neither a path nor a port.
        let is_sure = Some(at) == strict || has_password && strict.is_none() || after.contains(['/', ':']);
        is_sure && PLAIN_HOST.is_match(after)
    });
    before_host.or(strict).or_else(|| if has_password { word.rfind('@') } else { None })
}

/// `find_end` is given each URL's text before and after its `://`.
fn cut_logins(text: &str, find_end: impl Fn(&str, &str) -> Option<usize>) -> String {
    let mut clean = String::with_capacity(text.len());
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("://") {
        clean.push_str(before);
        clean.push_str("://");
        rest = find_end(before, after).map_or(after, |at| &after[at + 1..]);
    }
    clean + rest
}

/// Removes `user:password@` from every URL in the text.
pub fn without_login(text: &str) -> String {
    cut_logins(text, |_, rest| end_of_login(rest))
}

/// For text that is shown or shared: also finds the login of a URL that is not well formed. A login stays
/// if it is no secret: SSH's `git@`, or one whose password is a `${VARIABLE}`.
pub fn without_secret_login(text: &str) -> String {
    cut_logins(text, |scheme, rest| {
        let end = end_of_pasted_login(rest)?;
        let login = &rest[..end];
        let password = login.split_once(':').map_or(login, |(_, password)| password);
        let is_public = is_variable(password) || login == "git" && scheme.ends_with("ssh");
        if is_public { None } else { Some(end) }
    })
}

/// Whether a program would take a part of this URL's password for its host or its path.
pub fn has_unescaped_login(url: &str) -> bool {
    let Some((_, rest)) = url.split_once("://") else { return false };
    end_of_pasted_login(rest).is_some_and(|end| rest[..end].contains(['/', '?', '#']))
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

/// Removes conda's `/t/TOKEN` from behind the host of every URL in the text.
pub fn without_channel_tokens(text: &str) -> String {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)(https?://[\w.:\[\]-]+(?:/conda)?)/t/[a-zA-Z-]*[0-9][a-zA-Z0-9-]*/")
            .expect("a fixed pattern")
    });
    if text.contains("/t/") { TOKEN.replace_all(text, "$1/").into_owned() } else { text.to_owned() }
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
    let authority = rest.split(|c: char| c == '/' || c.is_whitespace()).next()?;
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
    fn a_channels_token_goes() {
        assert_eq!(without_credentials("https://h.test/t/ab-12-cd/lab/noarch"), "https://h.test/lab/noarch");
        for text in ["https://h.test/t/torch/a.whl", "https://h.test/source/t/t5/a.zip"] {
            assert_eq!(without_credentials(text), text);
        }
    }

    #[test]
    fn a_login_goes_however_it_is_written() {
        for login in [
            "me:a/b", "me:/b", "me:12/b", "me:a@b", "me:a@b/c", "me:a#b", "me:a?b", "me:a%b", "me:a b", "ab",
            "a/b+c=",
        ] {
            for host in ["h.test", "127.0.0.1:1", "[::1]:8", "localhost"] {
                let text = format!("see `https://{login}@{host}/a@v1`, or me@mail.test");
                assert_eq!(without_credentials(&text), format!("see `https://{host}/a@v1`, or me@mail.test"));
            }
        }
        assert_eq!(without_credentials("http://me:a/b@nexus/simple"), "http://nexus/simple");
    }

    #[test]
    fn what_is_no_secret_stays() {
        for text in [
            "git+https://h.test/org/repo.git@v1.0",
            "git+https://gitlab:8080/org/repo@v1.rc",
            "git+ssh://git@h.test/repo@main",
            "https://h.test/users/me@mail.test/simple",
            "file:///home/me@corp.test/wheels",
            "https://me:${TOKEN}@h.test/a?token=${TOKEN}",
            "https://h.test: write to me@mail.test",
        ] {
            assert_eq!(without_credentials(text), text);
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
        fn no_pasted_password_survives(password in "[Q/@#?%:+=&]{1,12}", path in "[a-z/@]{0,8}") {
            let public = without_credentials(&format!("GET https://me:{password}@h.test/{path} failed"));
            prop_assert_eq!(public, format!("GET https://h.test/{path} failed"));
        }

        #[test]
        fn any_text_is_read(text in "(://|[?&#@=/ é]|key){0,12}") {
            let public = without_credentials(&text);
            prop_assert!(public.len() <= text.len());
            prop_assert_eq!(restored(&public, &[]), public);
        }
    }
}
