//! A wheel from an installed package: the very files that were proven, with nothing to compile again.

use std::collections::BTreeSet;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use torchup_core::env::{Distribution, Env};
use torchup_core::msg;
use torchup_core::problem::{Problem, Result};
use torchup_core::text;
use zip::write::SimpleFileOptions;

use super::read;
use crate::env::{packages, scripts_folder};
use crate::places;

/// What the installer, and not the wheel, put into `.dist-info`.
const OF_INSTALLER: [&str; 6] =
    ["INSTALLER", "REQUESTED", "RECORD", "direct_url.json", "uv_cache.json", "uv_build.json"];

pub(crate) fn tags(package: &Distribution) -> Vec<String> {
    let wheel = read(&package.dist_info.join("WHEEL"));
    wheel.lines().filter_map(|line| Some(line.strip_prefix("Tag:")?.trim().to_owned())).collect()
}

/// The scripts that an installer makes for the package.
pub(super) fn launchers(package: &Distribution) -> Vec<String> {
    let entry_points = read(&package.dist_info.join("entry_points.txt"));
    entry_points.lines().filter_map(|line| Some(line.split_once('=')?.0.trim().to_owned())).collect()
}

/// The file's path in the wheel; `None` for what an installer makes anew.
fn member(env: &Env, package: &Distribution, launchers: &[String], file: &Path) -> Option<String> {
    let slashed = |path: &Path| text::join(path.iter().map(|part| part.to_string_lossy()), "/");
    let name = places::file_name(file);
    if let Ok(inside) = file.strip_prefix(package.dist_info.parent()?) {
        let is_made = file.parent() == Some(&package.dist_info) && OF_INSTALLER.contains(&name)
            || inside.iter().any(|part| part == "__pycache__");
        return (!is_made).then(|| slashed(inside));
    }
    let data = places::file_name(&package.dist_info).replace(".dist-info", ".data");
    if let Ok(script) = file.strip_prefix(scripts_folder(&env.root)) {
        let is_launcher =
            launchers.iter().any(|own| own == name.trim_end_matches(".exe")) || name.starts_with("pip3");
        return (!is_launcher).then(|| format!("{data}/scripts/{}", slashed(script)));
    }
    Some(format!("{data}/data/{}", slashed(file.strip_prefix(&env.root).ok()?)))
}

/// A script's first line names this env's Python, directly or by way of `sh`.
pub(super) fn portable_script(script: Vec<u8>) -> Vec<u8> {
    let Ok(text) = std::str::from_utf8(&script) else { return script };
    let body = match text.strip_prefix("#!/bin/sh\n'''exec'") {
        Some(rest) => rest.split_once("' '''\n"),
        None => {
            text.split_once('\n').filter(|(first, _)| first.starts_with("#!") && first.contains("python"))
        }
    };
    body.map(|(_, body)| format!("#!python\n{body}").into_bytes()).unwrap_or(script)
}

pub fn wheel(env: &Env, package: &Distribution, folder: &Path) -> Result<PathBuf> {
    let (tags, info) = (tags(package), places::file_name(&package.dist_info));
    let field = |at: usize| {
        text::join(tags.iter().filter_map(|tag| tag.split('-').nth(at)).collect::<BTreeSet<_>>(), ".")
    };
    let (files, name) = (packages::files(package), info.trim_end_matches(".dist-info"));
    if tags.is_empty() || files.is_empty() || tags.iter().any(|tag| tag.contains(['/', '\\'])) {
        return Err(
            Problem::failed(msg!("bundle-cannot-repack", name = package.name)).refer(msg!("hint-doctor"))
        );
    }
    let path = folder.join(format!("{name}-{}-{}-{}.whl", field(0), field(1), field(2)));
    let launchers = launchers(package);

    crate::owned::write_whole(&path, |staged| {
        let mut archive = zip::ZipWriter::new(BufWriter::new(staged));
        let (mut record, options) = (String::new(), SimpleFileOptions::default().compression_level(Some(1)));
        for file in files.into_iter().collect::<BTreeSet<_>>() {
            let Some(member) = member(env, package, &launchers, &file) else { continue };
            let mut source = fs_err::File::open(&file)?;
            let mode = if places::is_executable(&file) { 0o755 } else { 0o644 };
            let options = options.unix_permissions(mode).large_file(source.metadata()?.len() > 3 * text::GIB);
            archive.start_file(&member, options).map_err(std::io::Error::from)?;
            if file.starts_with(scripts_folder(&env.root)) {
                archive.write_all(&portable_script(fs_err::read(&file)?))?;
            } else {
                std::io::copy(&mut source, &mut archive)?;
            }
            record.extend(["\"", &member.replace('"', "\"\""), "\",,\n"]);
        }
        archive.start_file(format!("{info}/RECORD"), options).map_err(std::io::Error::from)?;
        archive.write_all(format!("{record}{info}/RECORD,,\n").as_bytes())?;
        archive.finish().map_err(std::io::Error::from)?.flush()
    })?;
    Ok(path)
}
