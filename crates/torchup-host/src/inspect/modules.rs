//! torch, its companions and NumPy: which copy Python would import, and what build that is.

use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use torchup_core::catalog::COMPANIONS;
use torchup_core::check::env::{Contents, Module};
use torchup_core::env::{Distribution, Env, assigned, variant_in_version_py};
use torchup_core::python::PythonVersion;
use torchup_core::requirement::Requirement;
use torchup_core::select::admits;

use super::records::{Packages, requirements};
use super::{Layout, in_parallel, read, real};
use crate::places;

fn on_torch(env: &Env, package: &Distribution) -> Option<Requirement> {
    requirements(env, package, &["torch"], &[]).into_iter().find(|need| need.name() == "torch")
}

fn lacks(env: &Env, package: &Distribution, packages: &Packages) -> Vec<Requirement> {
    // Each with the file that shows it to be there under another name, as in pillow-simd.
    let imported: &[(&str, &str)] = match package.name.as_str() {
        "torch" => &[("typing-extensions", "typing_extensions.py")],
        "torchvision" => &[("numpy", "numpy"), ("pillow", "PIL")],
        _ => &[],
    };
    let is_absent = |need: &Requirement| {
        let is_nowhere =
            |file: &str| packages.values().all(|other| !other.dist_info.with_file_name(file).exists());
        imported
            .iter()
            .any(|(name, file)| *name == need.name() && !packages.contains_key(*name) && is_nowhere(file))
    };
    requirements(env, package, &["typing", "numpy", "pillow"], &[]).into_iter().filter(is_absent).collect()
}

/// Its own files are believed before its record, which another installer may have left behind.
fn module(env: &Env, name: &str, folder: PathBuf, packages: &Packages) -> Module {
    let source = read(&folder.join("version.py"));
    let record = packages.get(name).filter(|record| record.dist_info.parent() == folder.parent());
    let stated = ["__version__", "version"].into_iter().find_map(|key| assigned(&source, key)?.parse().ok());
    let modified = record.and_then(|record| record.dist_info.metadata().ok()?.modified().ok());
    let has_strict_check = |file: &str| read(&folder.join(file)).contains("ta_version != t_version");
    Module {
        version: stated.or_else(|| Some(record?.version.clone())),
        variant: variant_in_version_py(name, &source),
        installed_at: modified.and_then(|time| Some(time.duration_since(UNIX_EPOCH).ok()?.as_secs())),
        requires: match record {
            Some(record) if COMPANIONS.contains(&name) => on_torch(env, record),
            _ => None,
        },
        lacks: record.map(|record| lacks(env, record, packages)).unwrap_or_default(),
        checks_cuda_minor: name == "torchaudio"
            && ["_extension/utils.py", "_extension.py"].into_iter().any(has_strict_check),
        folder,
    }
}

/// `torch._C`, once for each Python that it is there for.
pub fn compiled_cores(torch: &Path) -> Vec<(PathBuf, PythonVersion)> {
    let with_version = |path: PathBuf| {
        let tag =
            places::file_name(&path).strip_prefix("_C.cp")?.trim_start_matches("ython-").split('-').next()?;
        let version = format!("3.{}", tag.strip_prefix('3')?.trim_end_matches('m')).parse().ok()?;
        Some((path, version))
    };
    places::entries(torch).into_iter().filter_map(with_version).collect()
}

pub fn observe(env: &Env, layout: &Layout, packages: &Packages, contents: &mut Contents) {
    for (name, origin) in &layout.origins {
        let folder = match origin.parent() {
            Some(package) if origin.ends_with("__init__.py") => package,
            _ => origin,
        };
        let own = env.site_packages.as_ref().map(|site| real(&site.join(name)));
        if let Some(own) = own.filter(|own| own != folder && own.join("__init__.py").is_file()) {
            contents.hidden.insert(name.clone(), module(env, name, own, packages));
        }
        contents.modules.insert(name.clone(), module(env, name, folder.to_owned(), packages));
    }
    let Some(torch) = contents.modules.get("torch") else { return };
    contents.built_for = compiled_cores(&torch.folder).into_iter().map(|(_, version)| version).collect();
    let rejects_torch = |module: &Module| {
        module
            .requires
            .as_ref()
            .zip(torch.version.as_ref())
            .is_some_and(|(need, version)| !admits(need.specifiers(), version))
    };
    // Reading every package's metadata is worth it only when there is a culprit to find.
    if contents.modules.values().any(rejects_torch) {
        let others: Vec<&Distribution> =
            packages.values().filter(|package| !COMPANIONS.contains(&package.name.as_str())).collect();
        let pins = in_parallel(&others, |package| Some((package.name.clone(), on_torch(env, package)?)));
        contents.torch_pins =
            pins.into_iter().flatten().filter(|(_, pin)| !pin.specifiers().is_empty()).collect();
    }
}
