//! The installed files that name an env or its project: scripts, and what editable installs leave.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use regex::{Captures, Regex};
use sha2::{Digest, Sha256};
use torchup_core::problem::Result;

use super::{Move, is_same_folder, launcher, read_small};
use crate::env::scripts_folder;
use crate::owned::{self, Installer, Inventory, Record};
use crate::{places, store};

static PYTHON_STRING: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"'((?:[^'\\\n]|\\.)*)'|"((?:[^"\\\n]|\\.)*)""#).expect("the pattern is a constant")
});

fn repaired_script(script: &[u8], file: &Path, moved: &Move) -> Option<Vec<u8>> {
    let named = launcher::root_named_in(script)?;
    // After two moves, a script may name a third place. A system's Python is the package's own choice.
    let is_an_env = named == moved.old
        || named.join("pyvenv.cfg").exists()
        || !named.exists()
        || super::LAUNCHERS.iter().any(|name| file.file_stem() == Some(name.as_ref()));
    if is_an_env && !is_same_folder(&named, moved.new) {
        launcher::retargeted(script, moved.new)
    } else {
        None
    }
}

/// A `.pth` or `.egg-link` file has a folder on each line.
fn repaired_folders(content: &str, moved: &Move) -> String {
    let repair = |line: &str| {
        let folder = line.trim_end_matches(['\r', '\n']);
        match moved.place_of(Path::new(folder)) {
            Some(place) => format!("{}{}", place.display(), &line[folder.len()..]),
            None => line.to_owned(),
        }
    };
    content.split_inclusive('\n').map(repair).collect()
}

/// An import hook has the project's folders as Python strings.
fn repaired_finder(content: &str, moved: &Move) -> String {
    let repair = |found: &Captures| {
        let literal = found.get(1).or(found.get(2)).map_or("", |text| text.as_str());
        let path = literal.replace(r"\'", "'").replace(r"\\", r"\");
        match moved.place_of(Path::new(&path)) {
            Some(place) => serde_json::Value::from(place.to_string_lossy()).to_string(),
            None => found[0].to_owned(),
        }
    };
    PYTHON_STRING.replace_all(content, repair).into_owned()
}

fn repaired_origin(content: &str, moved: &Move) -> Option<String> {
    let mut origin: serde_json::Value = serde_json::from_str(content).ok()?;
    let path = url::Url::parse(origin.get("url")?.as_str()?)
        .ok()
        .filter(|url| url.scheme() == "file")?
        .to_file_path()
        .ok()?;
    origin["url"] = places::file_url(&moved.place_of(&path)?).into();
    Some(origin.to_string())
}

/// `None` if the file needs no change.
fn repaired(root: &Path, file: &Path, moved: &Move) -> Option<Vec<u8>> {
    let (path, name) = (root.join(file), places::file_name(file));
    let read = || if path.is_symlink() { None } else { read_small(&path) };
    if path.parent() == Some(&scripts_folder(root)) {
        return repaired_script(&read()?, file, moved);
    }
    let in_site_packages = file.parent().is_some_and(|folder| folder.ends_with("site-packages"));
    let repair: fn(&str, &Move) -> Option<String> = match file.extension()?.to_str()? {
        "pth" | "egg-link" if in_site_packages => |content, moved| Some(repaired_folders(content, moved)),
        "py" if in_site_packages && name.starts_with('_') => {
            |content, moved| Some(repaired_finder(content, moved))
        }
        "json" if name == "direct_url.json" && owned::is_record(file) => repaired_origin,
        _ => return None,
    };
    let content = String::from_utf8(read()?).ok()?;
    repair(&content, moved).filter(|changed| *changed != content).map(String::into_bytes)
}

/// `changed` has the new hash and size of each file, as a RECORD's line ends.
fn update_record(root: &Path, record: &Record, changed: &HashMap<&PathBuf, String>) -> Result<()> {
    let path = root.join(&record.path);
    let Ok(content) = String::from_utf8(fs_err::read(&path)?) else { return Ok(()) };
    let update = |line: &str| {
        let ending = &line[line.trim_end().len()..];
        let file = record.file_in_line(root, line.trim_end());
        match (line.rsplitn(3, ',').nth(2), file.and_then(|file| changed.get(&file))) {
            (Some(listed), Some(facts)) => format!("{listed},{facts}{ending}"),
            _ => line.to_owned(),
        }
    };
    store::replace(&path, content.split_inclusive('\n').map(update).collect::<String>())
}

pub fn repair(inventory: &Inventory, moved: &Move) -> Result<()> {
    let (root, mut changed) = (&inventory.root, HashMap::new());
    for file in &inventory.listing.files {
        if let Some(content) = repaired(root, file, moved)
            && inventory.claim(file).is_some()
        {
            store::replace(&root.join(file), &content)?;
            let hash = URL_SAFE_NO_PAD.encode(Sha256::digest(&content));
            changed.insert(file, format!("sha256={hash},{}", content.len()));
        }
    }
    for record in &inventory.records {
        let is_wheel = matches!(record.installer, Installer::Wheel(_)) && record.path.ends_with("RECORD");
        if is_wheel
            && inventory.claim(&record.path).is_some()
            && record.files.iter().any(|file| changed.contains_key(file))
        {
            update_record(root, record, &changed)?;
        }
    }
    Ok(())
}
