//! pip's settings, as pip reads them: Python's INI files, and `PIP_*` variables over those.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::msg;
use crate::problem::{Problem, Result};
use crate::project::{Origin, malformed};

/// Our own constraints, which an env's activation and its pip.conf name, are what `setup` is there to change.
const OUR_CONSTRAINTS: &str = "/.torchup/constraints.txt";
const DEFAULT_SECTION: &str = "DEFAULT";

#[derive(Clone, Default, PartialEq, Eq)]
pub struct PipConfig {
    /// By section and key.
    files: BTreeMap<(String, String), String>,
    variables: BTreeMap<String, String>,
}

fn plain_key(written: &str) -> String {
    written.trim().to_lowercase().replace('_', "-").trim_start_matches("--").to_owned()
}

pub(super) fn without_our_constraints(files: &str) -> String {
    crate::text::join(files.split_whitespace().filter(|file| !file.ends_with(OUR_CONSTRAINTS)), " ")
}

/// A line that is indented further than its key continues the value. Comments take whole lines.
fn parse(file: &Path, content: &str) -> Result<Vec<(String, String, String)>> {
    let (mut entries, mut seen): (Vec<(String, String, String)>, _) = (Vec::new(), BTreeSet::new());
    let (mut section, mut key_indent) = (None, None);
    for (written, line) in content.lines().zip(1..) {
        let refuse = |reason| {
            let mut problem = malformed(&Origin::Line { file: file.to_owned(), line }, written, reason);
            problem.hints = vec![msg!("settings-mend-hint")];
            Err(problem)
        };
        let (code, indent) = (written.trim(), written.chars().take_while(|c| c.is_whitespace()).count());
        if code.is_empty() || code.starts_with(['#', ';']) {
            continue;
        }
        if let Some((.., value)) = entries.last_mut()
            && key_indent.is_some_and(|key_indent| indent > key_indent)
        {
            value.extend(["\n", code]);
        } else if let Some((name, _)) = code.strip_prefix('[').and_then(|rest| rest.rsplit_once(']')) {
            (section, key_indent) = (Some(name), None);
        } else {
            let Some(section) = section else { return refuse(msg!("pip-config-no-section")) };
            let Some((key, value)) = code.split_once(['=', ':']) else {
                return refuse(msg!("pip-config-no-value"));
            };
            if !seen.insert((section, key.trim().to_lowercase())) {
                return refuse(msg!("pip-config-twice"));
            }
            entries.push((section.to_owned(), plain_key(key), value.trim().to_owned()));
            key_indent = Some(indent);
        }
    }
    Ok(entries)
}

impl PipConfig {
    /// A later file wins.
    pub fn add_file(&mut self, file: &Path, content: &str) -> Result<()> {
        let entries = parse(file, content)?;
        let (defaults, own): (Vec<_>, Vec<_>) =
            entries.into_iter().partition(|(section, ..)| section == DEFAULT_SECTION);
        let sections: BTreeSet<String> = own.iter().map(|(section, ..)| section.clone()).collect();
        let inherited = sections.iter().flat_map(|section| {
            defaults.iter().map(move |(_, key, value)| (section.clone(), key.clone(), value.clone()))
        });
        for (section, key, value) in inherited.chain(own) {
            let is_only_ours = !value.is_empty() && without_our_constraints(&value).is_empty();
            if !is_only_ours {
                self.files.insert((section, key), value.trim().to_owned());
            }
        }
        Ok(())
    }

    /// Any variable may be given. Only pip's own count.
    pub fn add_variable(&mut self, name: &str, value: &str) {
        if let Some(key) = name.strip_prefix("PIP_")
            && !without_our_constraints(value).is_empty()
        {
            self.variables.insert(plain_key(key), value.to_owned());
        }
    }

    /// What `pip install` would take for this option. An empty value is none.
    pub fn get(&self, key: &str) -> Option<String> {
        let in_files =
            ["install", "global"].map(|section| self.files.get(&(section.to_owned(), key.to_owned())));
        let values = [self.variables.get(key)].into_iter().chain(in_files).flatten();
        values.into_iter().find(|value| !value.is_empty()).cloned()
    }

    pub(super) fn words(&self, key: &str) -> Vec<String> {
        self.get(key).unwrap_or_default().split_whitespace().map(str::to_owned).collect()
    }

    /// pip stops at any other value, such as one with a comment after it.
    pub fn is_on(&self, key: &str) -> Result<bool> {
        match self.get(key).map(|value| value.to_lowercase()).as_deref() {
            None | Some("0" | "false" | "f" | "no" | "n" | "off") => Ok(false),
            Some(value) if crate::text::is_on(value) => Ok(true),
            Some(value) => {
                let problem = Problem::bad_input(msg!("pip-config-not-flag", key = key, value = value));
                Err(problem.hint(msg!("pip-config-flag-hint")))
            }
        }
    }
}
