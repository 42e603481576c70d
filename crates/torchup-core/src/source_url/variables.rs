//! The `${VARIABLES}` in a project's URLs. Their values come back in other programs' errors, in an index's
//! links and in an env's `direct_url.json`, so they are recognised in any text.

use std::fmt;
use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use regex::{Captures, Regex};

use crate::credentials::{restored, without_login};
use crate::requirement::leading_name;
use crate::text::{self, without_credentials};
use crate::version::{Variant, Version};

/// As pip reads one.
static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{([A-Z0-9_]+)\}").expect("a fixed pattern"));

/// A shorter value could stand anywhere by chance.
const SHORTEST_DISTINCT: usize = 8;
const SHORTEST_TOKEN: usize = 16;
const MOST_URLS: usize = 200;

/// A URL as a file has it.
#[derive(Clone, PartialEq, Eq)]
struct Template {
    written: String,
    expanded: String,
    /// Of a line `name @ URL`.
    package: Option<String>,
}

/// Where a value that is not distinct counts: on this host, and between these characters.
#[derive(Clone, PartialEq, Eq)]
struct Setting {
    host: String,
    before: Option<char>,
    after: Option<char>,
}

#[derive(Clone, PartialEq, Eq)]
struct Value {
    name: String,
    text: String,
    setting: Option<Setting>,
    /// False for a token within the value, which the variable cannot stand for.
    is_whole: bool,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct UrlVariables {
    templates: Vec<Template>,
    /// The longest first.
    values: Vec<Value>,
}

impl fmt::Debug for UrlVariables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.values.iter().map(|value| &value.name)).finish()
    }
}

fn ends_word(character: char) -> bool {
    character.is_whitespace() || character == '"'
}

fn is_remote(word: &str) -> bool {
    word.split_once("://").is_some_and(|(scheme, _)| !scheme.ends_with("file"))
}

fn map_urls(text: &str, change: impl Fn(&str) -> String) -> String {
    let map = |piece: &str| {
        let word = piece.trim_end_matches(ends_word);
        if is_remote(word) { change(word) + &piece[word.len()..] } else { piece.to_owned() }
    };
    text.split_inclusive(ends_word).map(map).collect()
}

fn host(url: &str) -> String {
    let url = without_login(&url.replace(' ', "%20"));
    let rest = url.split_once("://").map_or("", |(_, rest)| rest);
    rest.split(|c: char| !c.is_alphanumeric() && !".-_".contains(c)).next().unwrap_or_default().to_lowercase()
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// `${TORCH}+${CUDA}` choose a build. An export must fix that choice, and reports name it anyway.
fn names_a_build(value: &str) -> bool {
    let is_release = matches!(value.matches('.').count(), 1 | 2) && value.parse::<Version>().is_ok();
    is_release || value.parse::<Variant>().is_ok()
}

/// What each variable of `written` would have to be, to give `real`.
fn solve(written: &str, real: &str) -> Option<Vec<(String, String)>> {
    let literals = VARIABLE.split(written).map(|literal| regex::escape(&decoded(literal)));
    let pattern = Regex::new(&format!("^{}$", text::join(literals, "(.+?)"))).ok()?;
    let real = decoded(real);
    let values = pattern.captures(&real)?;
    let pair = |(name, number): (Captures, usize)| (name[1].to_owned(), values[number].to_owned());
    Some(VARIABLE.captures_iter(written).zip(1..).map(pair).collect())
}

/// A URL as an installer records it, and the parameters of its query.
fn address_and_query(url: &str) -> (String, Vec<&str>) {
    let url = url.split('#').next().unwrap_or(url);
    let (address, query) = url.split_once('?').unwrap_or((url, ""));
    let address = without_login(address);
    let address = match address.strip_prefix("git+") {
        Some(repository) => repository.split('@').next().unwrap_or(repository).to_owned(),
        None => address,
    };
    (address, query.split('&').collect())
}

impl Value {
    /// How much of the start of `text` is this value, with any of its bytes percent-encoded.
    fn length_at_start(&self, text: &str) -> Option<usize> {
        let mut length = 0;
        for byte in self.text.bytes() {
            let rest = &text.as_bytes()[length..];
            let is_encoded = rest.starts_with(b"%")
                && rest.get(..3).is_some_and(|code| percent_encoding::percent_decode(code).eq([byte]));
            if is_encoded {
                length += 3;
            } else if rest.first()?.eq_ignore_ascii_case(&byte) {
                length += 1;
            } else {
                return None;
            }
        }
        text.is_char_boundary(length).then_some(length)
    }

    fn length_in(&self, word: &str, at: usize, host: &str) -> Option<usize> {
        let length = self.length_at_start(&word[at..])?;
        let Some(setting) = &self.setting else { return Some(length) };
        let (before, after) = (word[..at].chars().next_back(), word[at + length..].chars().next());
        // A host follows `@` or `/`, as the URL has a login or none.
        let starts = before == setting.before || setting.before == Some('@') && word[..at].ends_with("://");
        let was_last = matches!(setting.after, None | Some('/' | '&' | '#'));
        let ends = after == setting.after || was_last && !after.is_some_and(char::is_alphanumeric);
        (host == setting.host && starts && ends).then_some(length)
    }
}

impl UrlVariables {
    /// Replaces each `${NAME}` that has a value.
    pub fn expand(written: &str, lookup: impl Fn(&str) -> Option<String>) -> String {
        let value = |found: &Captures| lookup(&found[1]).unwrap_or_else(|| found[0].to_owned());
        VARIABLE.replace_all(written, value).into_owned()
    }

    /// The first `${NAME}` that [`Self::expand`] has left for want of a value.
    pub fn first_unexpanded(expanded: &str) -> Option<&str> {
        VARIABLE.find(expanded).map(|found| found.as_str())
    }

    /// Notes the variables of every URL in a file's text.
    pub fn read(&mut self, text: &str, lookup: impl Fn(&str) -> Option<String>) {
        for line in text.lines().filter(|line| line.contains("${") && !line.trim_start().starts_with('#')) {
            let words = line.split(|c| ends_word(c) || c == '\'').filter(|word| VARIABLE.is_match(word));
            for word in words {
                // What stands before the URL may be `name@` or `--index-url=`.
                let scheme_end = word.find("://").or(word.find("${")).unwrap_or(0);
                let written = &word[word[..scheme_end].rfind(['@', '=']).map_or(0, |at| at + 1)..];
                let before = line.split(written).next().unwrap_or_default().trim_end();
                let package = before
                    .ends_with('@')
                    .then(|| leading_name(before.trim_start_matches([' ', '-', '"', '\''])));
                let expanded = Self::expand(written, &lookup);
                let template = Template { written: written.to_owned(), expanded, package };
                let may_be_remote = is_remote(&template.expanded)
                    || template.package.is_some() && template.expanded.starts_with("${");
                if !may_be_remote || self.templates.contains(&template) {
                    continue;
                }
                for found in VARIABLE.captures_iter(written) {
                    // One that has no value is itself percent-encoded on its way through a URL.
                    let value = lookup(&found[1]).unwrap_or_else(|| found[0].to_owned());
                    self.add_value(written, &found[1], &value, &host(&template.expanded));
                }
                if self.templates.len() < MOST_URLS {
                    self.templates.push(template);
                }
            }
        }
    }

    fn add_value(&mut self, written: &str, name: &str, value: &str, host: &str) {
        let value = value.trim();
        if value.is_empty() || names_a_build(value) {
            return;
        }
        let mut add = |text: String, setting: Option<Setting>, is_whole: bool| {
            let value = Value { name: name.to_owned(), text, setting, is_whole };
            if !self.values.contains(&value) {
                self.values.push(value);
            }
        };
        let variable = format!("${{{name}}}");
        for (at, _) in written.match_indices(&variable) {
            let (before, after) =
                (written[..at].chars().next_back(), written[at + variable.len()..].chars().next());
            // A user's name, before its password, is also in the paths of public URLs.
            let is_distinct = value == variable || value.len() >= SHORTEST_DISTINCT && after != Some(':');
            let setting = (!is_distinct).then(|| Setting { host: host.to_owned(), before, after });
            for text in [value.to_owned(), decoded(value), without_credentials(value)] {
                add(text, setting.clone(), true);
            }
        }
        let is_token = |part: &&str| {
            *part != value
                && part.len() >= SHORTEST_TOKEN
                && !part.contains('.')
                && part.contains(|c: char| c.is_ascii_digit())
        };
        for token in value.split(['/', ':', '@', '?', '&', '=']).filter(is_token) {
            add(token.to_owned(), None, false);
        }
        self.values.sort_by_key(|value| std::cmp::Reverse(value.text.len()));
    }

    /// Notes the values that the variables had when a package was installed from `url`. They may have
    /// changed since, or be unset here.
    pub fn recognise(&mut self, package: &str, url: &str) {
        let (address, query) = address_and_query(url);
        for Template { written, package: named, .. } in self.templates.clone() {
            let (own_address, own_query) = address_and_query(&written);
            let has_fixed_ends = own_address.contains("://") && !own_address.ends_with('}');
            if named.map_or(!has_fixed_ends, |named| named != package) {
                continue;
            }
            let is_all_variable = VARIABLE.find(&written).is_some_and(|found| found.len() == written.len());
            let Some(mut values) = solve(&own_address, if is_all_variable { url } else { &address }) else {
                continue;
            };
            for parameter in own_query {
                values.extend(query.iter().find_map(|real| solve(parameter, real)).unwrap_or_default());
            }
            for (name, value) in values {
                self.add_value(&written, &name, &value, &host(url));
            }
        }
    }

    /// The URLs as they were written, less any secret that was written out. [`Self::read`] takes them back.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.templates.iter().map(|Template { written, package, .. }| {
            let url = without_credentials(written);
            package.as_ref().map_or(url.clone(), |package| format!("{package} @ {url}"))
        })
    }

    pub fn extend(&mut self, other: &Self) {
        self.templates.extend(other.templates.iter().cloned());
        for value in &other.values {
            if !self.values.contains(value) {
                self.values.push(value.clone());
            }
        }
        self.values.sort_by_key(|value| std::cmp::Reverse(value.text.len()));
    }

    /// `replacement` says what stands for a value, or `None` to leave it.
    fn replace_values(&self, word: &str, replacement: impl Fn(&Value) -> Option<String>) -> String {
        let (host, mut replaced, mut at) = (host(word), String::new(), 0);
        while let Some(character) = word[at..].chars().next() {
            let found = self
                .values
                .iter()
                .find_map(|value| Some((value.length_in(word, at, &host)?, replacement(value)?)));
            let variable_end = if word[at..].starts_with("${") { word[at..].find('}') } else { None };
            let (length, text) = match (found, variable_end) {
                (Some(found), _) => found,
                (None, Some(end)) => (end + 1, word[at..=at + end].to_owned()),
                (None, None) => (character.len_utf8(), character.to_string()),
            };
            replaced += &text;
            at += length;
        }
        replaced
    }

    fn hide_in_word(&self, word: &str) -> String {
        self.replace_values(word, |value| {
            Some(if value.is_whole { format!("${{{}}}", value.name) } else { "***".into() })
        })
    }

    /// Puts `${NAME}` for its value in every URL of the text. A path that happens to hold the value stays true.
    pub fn hide(&self, text: &str) -> String {
        if self.values.is_empty() { text.to_owned() } else { map_urls(text, |url| self.hide_in_word(url)) }
    }

    /// For another program's words, which may quote a part of a URL.
    pub fn hide_anywhere(&self, text: &str) -> String {
        text.split_inclusive(ends_word).map(|word| self.hide_in_word(word)).collect()
    }

    /// For a file that pip reads: its URLs, which have no credentials, get back the variables that they had.
    pub fn write_into(&self, text: &str) -> String {
        let known: Vec<String> = self.templates.iter().map(|template| template.expanded.clone()).collect();
        map_urls(text, |url| {
            let variable = |value: &Value| value.is_whole.then(|| format!("${{{}}}", value.name));
            without_credentials(&self.replace_values(&restored(url, &known), variable))
        })
    }

    /// The first variable whose value a URL of this text would give away.
    pub fn first_revealed(&self, text: &str) -> Option<&str> {
        let reveals = |value: &&Value| {
            let blanked = |url: &str| self.replace_values(url, |other| (other == *value).then(String::new));
            // A variable with no value is as it was written.
            let is_written = |url: &str| url.contains(&value.text) && VARIABLE.is_match(&value.text);
            text.split(ends_word).any(|word| is_remote(word) && !is_written(word) && blanked(word) != word)
        };
        self.values.iter().find(reveals).map(|value| value.name.as_str())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::source_url::SourceUrl;

    fn variables(file: &str, value: Option<&str>) -> UrlVariables {
        let mut variables = UrlVariables::default();
        variables.read(file, |_| value.map(str::to_owned));
        variables
    }

    #[test]
    fn an_export_gets_each_variable_back() {
        for (line, value, exported) in [
            ("a @ https://h.test/${T}/a.whl", "SEKRET123", "a @ https://h.test/SEKRET123/a.whl"),
            ("a @ https://h.test/${T}/a.whl", "s1", "a @ https://h.test/s1/a.whl"),
            ("a @ https://h.test/a.whl?t=${T}", "s1", "a @ https://h.test/a.whl?t=s1"),
            ("a @ https://h.test/a.whl?token=${T}", "SEKRET123", "a @ https://h.test/a.whl"),
            ("a @ git+https://${T}@h.test/a@v1", "SEKRET123", "a @ git+https://h.test/a@v1"),
            ("-i https://me:${T}@h.test/simple", "pw", "-i https://h.test/simple"),
            ("-i ${T}", "https://me:pw@h.test/simple", "-i https://h.test/simple"),
        ] {
            let variables = variables(line, Some(value));
            assert_eq!(variables.write_into(exported), line);
            assert_eq!(variables.first_revealed(line), None);
            assert_eq!(
                variables.first_revealed(exported).is_some(),
                exported.contains(value) || line == "-i ${T}"
            );
        }
    }

    #[test]
    fn what_only_looks_like_a_value_stays() {
        let others = "/home/jonathan1 file:///jonathan1/x https://o.test/s1/ https://h.test/s12/ https://h.test/cu121/";
        for value in ["jonathan1", "s1", "cu121"] {
            assert_eq!(variables("-f https://h.test/${T}/", Some(value)).hide(others), others);
        }
    }

    #[test]
    fn the_value_of_an_earlier_install_is_recognised() {
        let installed = "https://h.test/OLDSEKRET/a.whl?t=OLDQUERY1";
        for now in [None, Some("NEWSEKRET")] {
            for written in ["https://h.test/${T}/a.whl?t=${Q}", "${T}"] {
                let mut variables = variables(&format!("a @ {written}"), now.filter(|_| written != "${T}"));
                variables.recognise("b", installed);
                assert_eq!(variables.hide(installed), installed);
                variables.recognise("a", installed);
                assert_eq!(variables.write_into(installed), written);
            }
        }
    }

    #[test]
    fn a_token_within_a_value_is_hidden_and_cannot_be_exported() {
        let variables = variables("--index-url=${T}", Some("https://h.test/0123456789abcdef/simple"));
        let link = "https://h.test/0123456789abcdef/files/a.whl";
        assert_eq!(variables.hide(link), "https://h.test/***/files/a.whl");
        assert_eq!(variables.first_revealed(&variables.write_into(link)), Some("T"));
    }

    proptest! {
        #![proptest_config(crate::seeded(128))]

        #[test]
        fn a_url_shows_no_value(value in "Q[Qé+=%{ ]{0,12}Q", place in 0..3usize) {
            let written = ["https://h.test/${T}/a", "https://h.test/a?v=${T}", "https://me:${T}@h.test/a"][place];
            let variables = variables(written, Some(&value));
            let real = url::Url::parse(&written.replace("${T}", &value)).unwrap();
            let url = SourceUrl::new(real.as_str(), &variables);
            prop_assert_eq!((url.to_string(), url.expose()), (written.to_owned(), real.as_str()));
            let debugged = format!("{url:?} {variables:?}");
            prop_assert!(!debugged.contains('Q'));
        }

        #[test]
        fn any_text_is_read(file in "(\\$\\{T\\}|h://|[@=?/% é'a]|%C3){0,10}", value in "[é/%:a]{0,9}") {
            let mut variables = variables(&file, Some(&value));
            let real = file.replace("${T}", &value);
            variables.recognise("a", &real);
            variables.first_revealed(&variables.write_into(&variables.hide_anywhere(&real)));
            prop_assert_eq!(variables.hide("a é"), "a é");
        }
    }
}
