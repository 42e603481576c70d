//! PEP 508 requirements. The only module that knows which library parses them.

use std::collections::HashSet;
use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use pep508_rs::{ExtraName, MarkerEnvironment, MarkerEnvironmentBuilder, VersionOrUrl};
use regex::Regex;

use crate::machine::Platform;
use crate::python::PythonVersion;
use crate::source_url::{SourceUrl, UrlVariables};
use crate::version::{VersionSpecifier, show_specifiers};

/// A package name as PEP 503 compares it.
pub fn normalize(name: &str) -> String {
    let parts = name.split(['-', '_', '.']).filter(|part| !part.is_empty());
    crate::text::join(parts, "-").to_ascii_lowercase()
}

pub fn is_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || "-_.".contains(character)
}

/// The normalised name that a requirements line starts with.
pub fn leading_name(line: &str) -> String {
    normalize(line.split(|c| !is_in_name(c)).next().unwrap_or_default())
}

/// The marker parser recurses, so nesting is bounded by bounding the brackets.
const MOST_BRACKETS: usize = 32;
const MOST_TESTS: usize = 512;
/// The library's time can double with each different test of `extra` or by `in`.
const MOST_OPEN_TESTS: usize = 24;

fn is_too_intricate(marker: &str) -> bool {
    static OPEN_TEST: LazyLock<Regex> = LazyLock::new(|| {
        let (value, name) = (r#"(?:'[^']*'|"[^"]*")"#, "[a-z_.]+");
        let among = r"[ \t]*(?:not[ \t]+)?in[ \t]*";
        let tests =
            format!("extra[ \t=!]*{value}|{value}[ \t=!]*extra|{name}{among}{value}|{value}{among}{name}");
        Regex::new(&tests).expect("a fixed pattern")
    });
    let tests = marker.matches(['\'', '"']).count() / 2;
    let open = || OPEN_TEST.find_iter(marker).map(|test| test.as_str()).collect::<HashSet<_>>().len();
    tests > MOST_TESTS || tests > MOST_OPEN_TESTS && open() > MOST_OPEN_TESTS
}

/// Its `Display` is the line that an installer reads, with the real URL.
#[derive(Clone, PartialEq, Eq)]
pub struct Requirement(pep508_rs::Requirement<url::Url>, Option<SourceUrl>);

impl fmt::Debug for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f, self.url().map(ToString::to_string).as_deref())
    }
}

/// What environment markers are evaluated against.
pub struct Markers(MarkerEnvironment);

impl Markers {
    pub fn new(platform: Platform, python: PythonVersion) -> Self {
        let (os_name, sys_platform, platform_system, platform_machine) = match platform {
            Platform::LinuxX86_64 => ("posix", "linux", "Linux", "x86_64"),
            Platform::LinuxAarch64 => ("posix", "linux", "Linux", "aarch64"),
            Platform::WindowsX86_64 => ("nt", "win32", "Windows", "AMD64"),
            Platform::MacosArm64 => ("posix", "darwin", "Darwin", "arm64"),
        };
        let short = format!("3.{}", python.minor);
        // Markers that name a patch release exclude early ones, so assume a late one.
        let full = format!("{short}.20");
        let builder = MarkerEnvironmentBuilder {
            implementation_name: "cpython",
            implementation_version: &full,
            os_name,
            platform_machine,
            platform_python_implementation: "CPython",
            platform_release: "",
            platform_system,
            platform_version: "",
            python_full_version: &full,
            python_version: &short,
            sys_platform,
        };
        Self(builder.try_into().expect("3.N and 3.N.20 are valid versions"))
    }
}

impl Requirement {
    /// For text that torchup itself has put together, from known names and parsed versions.
    pub fn own(text: &str) -> Self {
        text.parse().expect("a requirement of our own is well formed")
    }

    /// The normalised name.
    pub fn name(&self) -> &str {
        self.0.name.as_ref()
    }

    pub fn extras(&self) -> Vec<String> {
        self.0.extras.iter().map(ToString::to_string).collect()
    }

    pub fn specifiers(&self) -> &[VersionSpecifier] {
        match &self.0.version_or_url {
            Some(VersionOrUrl::VersionSpecifier(specifiers)) => specifiers,
            _ => &[],
        }
    }

    pub fn url(&self) -> Option<&SourceUrl> {
        self.1.as_ref()
    }

    /// Has its URL show these variables, and not their values.
    pub fn with_variables(self, variables: &UrlVariables) -> Self {
        let url = match &self.0.version_or_url {
            Some(VersionOrUrl::Url(url)) => Some(SourceUrl::new(url.as_str(), variables)),
            _ => None,
        };
        Self(self.0, url)
    }

    fn write(&self, f: &mut fmt::Formatter<'_>, url: Option<&str>) -> fmt::Result {
        f.write_str(self.name())?;
        if !self.0.extras.is_empty() {
            write!(f, "[{}]", self.extras().join(","))?;
        }
        match url {
            Some(url) => write!(f, " @ {url}")?,
            None => f.write_str(&show_specifiers(self.specifiers()))?,
        }
        self.marker().map_or(Ok(()), |marker| write!(f, " ; {marker}"))
    }

    pub fn marker(&self) -> Option<String> {
        if self.0.marker.is_false() {
            Some("python_version < '0'".to_owned())
        } else {
            self.0.marker.try_to_string()
        }
    }

    pub fn applies(&self, markers: &Markers) -> bool {
        self.applies_with_extras(markers, &[])
    }

    pub fn applies_with_extras(&self, markers: &Markers, extras: &[String]) -> bool {
        let extras: Vec<ExtraName> = extras.iter().filter_map(|extra| extra.parse().ok()).collect();
        self.0.evaluate_markers(&markers.0, &extras)
    }
}

impl FromStr for Requirement {
    /// The parser's own words.
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = &crate::text::with_plain_spaces(text);
        if text.matches('(').count() > MOST_BRACKETS {
            return Err(crate::msg!("requirement-too-nested", limit = MOST_BRACKETS).to_string());
        }
        // The library panics on a name or an extra that ends in a separator.
        let head = text.split(['@', ';', '<', '>', '=', '!', '~', '(']).next().unwrap_or_default();
        let mut names = head.split(|c| !is_in_name(c));
        if let Some(name) = names.find(|name| name.ends_with(['-', '_', '.'])) {
            return Err(crate::msg!("requirement-bad-name", name = name).to_string());
        }
        if let Some(other) = head.chars().find(|c| !c.is_ascii()) {
            return Err(crate::msg!("requirement-bad-name", name = other).to_string());
        }
        if crate::credentials::has_unescaped_login(text) {
            return Err(crate::msg!("url-login-unescaped").to_string());
        }
        // It panics on other than ASCII too, anywhere but in a URL.
        let marker = text.split_once(';').map_or("", |(_, marker)| marker);
        let outside_url = if text[head.len()..].starts_with('@') { marker } else { text };
        if let Some(other) = outside_url.chars().find(|c| !c.is_ascii() && !c.is_whitespace()) {
            return Err(crate::msg!("requirement-not-ascii", character = other).to_string());
        }
        if is_too_intricate(marker) {
            let reason = crate::msg!("requirement-too-intricate", tests = MOST_TESTS, open = MOST_OPEN_TESTS);
            return Err(reason.to_string());
        }
        text.replace(char::is_whitespace, " ")
            .parse()
            .map(|parsed| Self(parsed, None).with_variables(&UrlVariables::default()))
            .map_err(|error: pep508_rs::Pep508Error<url::Url>| error.message.to_string())
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f, self.url().map(SourceUrl::expose))
    }
}

crate::stored_as_text!(Requirement);
