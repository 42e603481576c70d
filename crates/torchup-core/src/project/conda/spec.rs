//! Conda's match specs, such as `pytorch::pytorch=2.0.0=py3.9_cuda11.7_0`.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use regex::Regex;

use super::ChannelKind;
use crate::conda::version;
use crate::message::Message;
use crate::version::{VersionSpecifier, VersionSpecifiers};
use crate::{msg, text};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CondaSpec {
    /// Of `channel::name`.
    pub channel: Option<String>,
    /// In lower case. It never starts with a dash.
    pub name: String,
    /// In conda's syntax and with no spaces: `==1.2.3`, `1.2.*`, `>=1,<2`. Empty for any.
    pub version: String,
    pub build: Option<String>,
}

fn is_made_of(text: &str, others: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
}

/// `=1.2` is a series, unless a build follows. A bare `1.2` is exact.
fn normal_version(version: &str, has_build: bool) -> String {
    let bare = version.trim_start_matches('=');
    if bare.trim_matches('*').is_empty() {
        String::new()
    } else if bare.contains(['<', '>', '!', '~', ',', '|', '*']) {
        if version.starts_with("==") && !bare.contains('*') { version } else { bare }.to_owned()
    } else if version.len() == bare.len() + 1 && !has_build {
        format!("{bare}.*")
    } else {
        format!("=={bare}")
    }
}

impl FromStr for CondaSpec {
    type Err = Message;

    fn from_str(written: &str) -> Result<Self, Message> {
        static SPACED: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?-u)([<>=!~])\s+|\s*([,|])\s*").expect("a fixed pattern"));
        static KEYWORD: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"([a-z0-9_]+) *= *(?:'([^']*)'|"([^"]*)"|([^,\] ]+))"#).expect("a fixed pattern")
        });
        let wrong = || msg!("value-not-like", value = text::printable(written), example = "numpy=1.26");
        let (spec, keywords) = written.trim().split_once('[').unwrap_or((written.trim(), ""));
        let (mut channel, spec) = spec.rsplit_once("::").map_or((None, spec), |(at, spec)| (Some(at), spec));
        let (name, rest) =
            spec.split_at(spec.find([' ', '\t', '=', '<', '>', '!', '~']).unwrap_or(spec.len()));
        let rest =
            if rest.contains([' ', '\t']) { SPACED.replace_all(rest.trim(), "$1$2") } else { rest.into() };
        let starts_build = |&(at, _): &(usize, &str)| {
            at > 0
                && !rest[..at].ends_with(['<', '>', '=', '!', '~', ',', '|'])
                && !rest[at + 1..].starts_with('=')
        };
        let split = rest.match_indices([' ', '\t', '=']).find(starts_build).map(|(at, _)| at);
        let (mut version, mut build) =
            split.map_or((&*rest, None), |at| (&rest[..at], Some(rest[at + 1..].trim())));
        if !keywords.is_empty() {
            for found in KEYWORD.captures_iter(keywords) {
                let value = found.iter().skip(2).flatten().next().map_or("", |value| value.as_str());
                match &found[1] {
                    "version" => version = value,
                    "build" => build = Some(value),
                    "channel" => channel = Some(value),
                    // These narrow the build alone.
                    "build_number" | "subdir" => {}
                    other => return Err(msg!("conda-spec-keyword", keyword = other)),
                }
            }
        }
        let version = normal_version(&version.replace(' ', ""), build.is_some());
        let is_sound = name.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
            && is_made_of(name, "-_.")
            && is_made_of(&version, "._+!*<>=~,|()")
            && build.is_none_or(|build| is_made_of(build, "._+*"))
            && channel.is_none_or(|channel| !channel.starts_with('-') && is_made_of(channel, "-_./:@%~"));
        is_sound
            .then(|| Self {
                channel: channel.map(str::to_owned),
                name: name.to_ascii_lowercase(),
                version,
                build: build.filter(|build| !["", "*"].contains(build)).map(str::to_owned),
            })
            .ok_or_else(wrong)
    }
}

impl CondaSpec {
    /// The same limits in PEP 440, if it can say them. It has no alternatives, so the last one is taken.
    pub fn specifiers(&self) -> Option<VersionSpecifiers> {
        let clause = |clause: &str| -> Option<VersionSpecifier> {
            let bare = clause.trim_start_matches(['<', '>', '=', '!', '~']);
            let (operator, stem) = (&clause[..clause.len() - bare.len()], bare.trim_end_matches(['*', '.']));
            let is_series = bare.ends_with('*') || operator == "=";
            let operator = if operator.len() < 2 && !operator.contains(['<', '>']) { "==" } else { operator };
            let star = if is_series && ["==", "!="].contains(&operator) { ".*" } else { "" };
            format!("{operator}{stem}{star}").parse().or_else(|_| format!("{operator}{stem}").parse()).ok()
        };
        let last = self.version.rsplit('|').next().unwrap_or_default();
        last.split(',').filter(|limit| !limit.is_empty()).map(clause).collect()
    }

    pub fn channel_kind(&self) -> Option<ChannelKind> {
        self.channel.as_deref().map(ChannelKind::of)
    }

    /// A whole build string, as an export writes it.
    pub fn exact_build(&self) -> Option<&str> {
        self.build.as_deref().filter(|build| !build.contains('*'))
    }

    /// `conda list --export` marks what pip installed.
    pub fn is_from_pip(&self) -> bool {
        self.build.as_deref() == Some("pypi_0")
    }

    pub fn admits(&self, version: &str, build: &str) -> bool {
        let fits = |pattern: &String| {
            let pattern = format!("^{}$", regex::escape(pattern).replace(r"\*", ".*"));
            Regex::new(&pattern).is_ok_and(|pattern| pattern.is_match(build))
        };
        version::meets(version, &self.version) && self.build.as_ref().is_none_or(fits)
    }

    /// For a spec that names one release: the spec that any patch release of it meets.
    pub fn any_patch(&self) -> Option<Self> {
        let release = self.version.trim_start_matches('=');
        let [major, minor, ..] = release.split('.').collect::<Vec<_>>()[..] else { return None };
        let version = format!("{major}.{minor}.*");
        // In 0.0.18, the last field is all that there is.
        let is_release =
            !release.contains(['<', '>', '~', ',', '|', '=']) && !minor.contains('*') && version != "0.0.*";
        (is_release && version != self.version).then(|| Self { version, build: None, ..self.clone() })
    }

    /// For conda's command line.
    pub fn with_build(&self) -> String {
        let Some(build) = &self.build else { return self.to_string() };
        let name = Self { version: String::new(), ..self.clone() };
        match self.version.trim_start_matches('=') {
            "" => format!("{name}=*={build}"),
            range if range.contains(['<', '>', '~', ',', '|', '=']) => {
                format!("{name}[version='{}',build='{build}']", self.version)
            }
            release => format!("{name}={release}={build}"),
        }
    }
}

/// Without the build string, which holds on one platform only.
impl fmt::Display for CondaSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let joint =
            if self.version.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '*') { "=" } else { "" };
        self.channel.iter().try_for_each(|channel| write!(f, "{channel}::"))?;
        write!(f, "{}{joint}{}", self.name, self.version)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::version::show_specifiers;

    #[test]
    fn every_spelling_is_read() {
        for (written, shown, build, pep_440) in [
            ("NumPy", "numpy", None, ""),
            ("numpy=1.19", "numpy=1.19.*", None, "==1.19.*"),
            ("numpy = 1.19", "numpy=1.19.*", None, "==1.19.*"),
            ("numpy==1.19.2", "numpy==1.19.2", None, "==1.19.2"),
            ("python >= 3.8, <3.11", "python>=3.8,<3.11", None, ">=3.8,<3.11"),
            ("pip=20.0.2=py36_3", "pip==20.0.2", Some("py36_3"), "==20.0.2"),
            ("pytorch::pytorch 2.0* *cuda*", "pytorch::pytorch=2.0*", Some("*cuda*"), "==2.0.*"),
            ("pytorch=*=cuda*", "pytorch", Some("cuda*"), ""),
            ("blas[version='>=1,<2', build=mkl]", "blas>=1,<2", Some("mkl"), ">=1,<2"),
            ("scipy=1.7|1.8", "scipy=1.7|1.8", None, "==1.8"),
            ("corp[channel=lab]", "lab::corp", None, ""),
        ] {
            let spec: CondaSpec = written.parse().unwrap();
            assert_eq!((spec.to_string().as_str(), spec.build.as_deref()), (shown, build), "{written}");
            assert_eq!(show_specifiers(spec.specifiers().unwrap().iter()), pep_440, "{written}");
            assert_eq!(spec.with_build().parse(), Ok(spec));
        }
        for written in ["", "--prefix=/x", "numpy; rm", "a=1=b c", "a[md5=0123]"] {
            assert!(written.parse::<CondaSpec>().is_err(), "{written}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn a_spec_is_one_word_and_never_an_option(written in r"[-a-c1-3 =<>.*,|:\[\]'é]{0,16}") {
            if let Ok(spec) = written.parse::<CondaSpec>() {
                let shown = spec.to_string();
                prop_assert!(!shown.starts_with('-') && !shown.contains(' '));
                spec.specifiers();
                let is_met = spec.admits("1.2", "a");
                prop_assert!(!is_met || spec.any_patch().is_none_or(|wider| wider.admits("1.2", "a")));
            }
        }
    }
}
