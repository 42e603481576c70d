//! The env's own path in the activation scripts that venv, virtualenv and uv write.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;
use torchup_core::problem::Result;
use torchup_core::shell::Shell;

use super::{read_small, read_text};
use crate::env::scripts_folder;
use crate::{places, store};

static IN_BATCH: LazyLock<Regex> = LazyLock::new(|| {
    let source =
        r#"(?m)^@?(?:for %%i in \("([^"\r\n]+)"\) do @set "VIRTUAL_ENV=|set "?VIRTUAL_ENV=([^"\r\n]+))"#;
    Regex::new(source).expect("the pattern is a constant")
});

fn root_in_posix(script: &str) -> Option<PathBuf> {
    script.lines().find_map(|line| {
        let value = line.trim().trim_start_matches("export ").strip_prefix("VIRTUAL_ENV=")?;
        // Old releases of venv put any path between double quotes, with no escapes.
        let unescaped = value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        let path = match unescaped {
            Some(path) if path.contains('$') => return None,
            Some(path) => path.to_owned(),
            None if value.starts_with('$') => return None,
            None => shlex::split(value)?.into_iter().next()?,
        };
        path.starts_with('/').then(|| path.into())
    })
}

fn root_in_batch(script: &str) -> Option<PathBuf> {
    let found = IN_BATCH.captures(script)?;
    let path = found.get(1).or(found.get(2))?.as_str();
    (!path.contains("%~")).then(|| path.replace("%%", "%").into())
}

pub fn root_named_in(root: &Path) -> Option<PathBuf> {
    if cfg!(windows) {
        root_in_batch(&read_text(&scripts_folder(root).join("activate.bat"))?)
    } else {
        root_in_posix(&read_text(&scripts_folder(root).join("activate"))?)
    }
}

/// The ways in which a script may have a path as one word.
fn spellings(path: &str) -> Vec<String> {
    let mut words =
        vec![format!("'{}'", path.replace('\'', r#"'"'"'"#)), format!("r#'{path}'#"), format!("\"{path}\"")];
    words.extend([Shell::Posix, Shell::Fish, Shell::Csh, Shell::PowerShell].map(|shell| shell.literal(path)));
    words.extend([serde_json::Value::from(path).to_string(), path.to_owned()]);
    words
}

/// Replaces whole words, so that a longer path which starts or ends the same way stays as it is.
fn replace_words(script: &str, words: &[String], new: &str) -> String {
    let is_edge = |next: Option<char>| next.is_none_or(|c| c.is_whitespace() || "=();".contains(c));
    let (mut result, mut rest) = (String::new(), script);
    while let Some(first) = rest.chars().next() {
        let after = words
            .iter()
            .filter_map(|word| rest.strip_prefix(word.as_str()))
            .find(|after| is_edge(after.chars().next()));
        match after {
            Some(after) if is_edge(result.chars().next_back()) => {
                result.push_str(new);
                rest = after;
            }
            _ => {
                result.push(first);
                rest = &rest[first.len_utf8()..];
            }
        }
    }
    result
}

fn retargeted(name: &str, script: &str, old: &str, new: &str) -> Option<String> {
    let word = match name.to_ascii_lowercase().as_str() {
        "activate" => Shell::Posix.literal(new),
        "activate.fish" => Shell::Fish.literal(new),
        "activate.csh" => Shell::Csh.literal(new),
        "activate.ps1" => Shell::PowerShell.literal(new),
        "activate.nu" | "activate.xsh" | "activate_this.py" => serde_json::Value::from(new).to_string(),
        "activate.bat" => {
            let found = IN_BATCH.captures(script)?;
            let path = found.get(1).or(found.get(2)).filter(|path| !path.as_str().contains("%~"))?;
            return Some([&script[..path.start()], &new.replace('%', "%%"), &script[path.end()..]].concat());
        }
        _ => return None,
    };
    Some(replace_words(script, &spellings(old), &word))
}

/// Makes the scripts of the venv in `root` name `new` in place of `old`.
pub fn retarget(root: &Path, old: &Path, new: &Path) -> Result<()> {
    for path in places::entries(&scripts_folder(root)) {
        let name = places::file_name(&path);
        if !name.to_ascii_lowercase().starts_with("activate") || path.is_symlink() {
            continue;
        }
        // One in a legacy encoding could not be written back as it was.
        let Some(script) = read_small(&path).and_then(|bytes| String::from_utf8(bytes).ok()) else {
            continue;
        };
        let changed = retargeted(name, &script, &old.to_string_lossy(), &new.to_string_lossy());
        if let Some(changed) = changed.filter(|changed| *changed != script) {
            store::replace(&path, changed)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn each_makers_script_names_its_env() {
        for script in [
            "VIRTUAL_ENV=\"/a b/it's\"\nexport VIRTUAL_ENV",
            r#"VIRTUAL_ENV='/a b/it'"'"'s'"#,
            "    VIRTUAL_ENV=$(cygpath \"/a b/it's\")\n    export VIRTUAL_ENV=\"/a b/it's\"",
        ] {
            assert_eq!(root_in_posix(script).unwrap(), Path::new("/a b/it's"), "{script}");
            let moved = retargeted("activate", script, "/a b/it's", "/c").unwrap();
            assert!(root_in_posix(&moved).unwrap() == Path::new("/c") && !moved.contains("/a b"), "{moved}");
        }
        assert_eq!(root_in_posix(r#"VIRTUAL_ENV=''"$(dirname -- "$SCRIPT_PATH")"''"#), None);
        for script in [
            "set VIRTUAL_ENV=C:\\a b\r\n",
            "set \"VIRTUAL_ENV=C:\\a b\"\r\n",
            "@for %%i in (\"C:\\a b\") do @set \"VIRTUAL_ENV=%%~fi\"\r\n",
        ] {
            assert_eq!(root_in_batch(script).unwrap(), Path::new(r"C:\a b"));
            let moved = retargeted("activate.bat", script, r"C:\a b", r"D:\100%").unwrap();
            assert_eq!(root_in_batch(&moved).unwrap(), Path::new(r"D:\100%"));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn any_path_stays_text(old in "/[a-c/ '\"$测]{1,8}", new in "/[a-c/ '\"$`\\\\测]{1,8}") {
            let script = format!("VIRTUAL_ENV={}\nOTHER={}\n", Shell::Posix.literal(&old), Shell::Posix.literal(&format!("x{}", old.replace([' ', '\'', '"'], "_"))));
            let moved = retargeted("activate", &script, &old, &new).unwrap();
            prop_assert_eq!(root_in_posix(&moved), Some(PathBuf::from(new)));
            prop_assert_eq!(moved.lines().last(), script.lines().last());
        }
    }
}
