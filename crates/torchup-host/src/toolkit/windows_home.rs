//! An env's own toolkit on Windows, laid out as NVIDIA's installer does it. A symbolic link needs an
//! administrator there, so it is made of the packages' own files.

use std::path::{Path, PathBuf};

use torchup_core::env::Env;
use torchup_core::problem::Result;

use super::home::duplicate;
use super::{msvc, wheel_folders};
use crate::env::activation::Value;
use crate::owned::OwnedPath;
use crate::{env, places, store};

const SANITIZER: &str = "compute-sanitizer";
const NVCC_PROFILE: &str = r#"
TOP = $(_HERE_)/..
CICC_PATH = $(TOP)/nvvm/bin
NVVMIR_LIBRARY_DIR = $(TOP)/nvvm/libdevice
PATH += $(CICC_PATH);$(_HERE_);
INCLUDES += "-I$(TOP)/include" "-I$(TOP)/include/cccl" $(_SPACE_)
LIBRARIES =+ $(_SPACE_) "/LIBPATH:$(TOP)/lib/x64"
"#;

/// Links the files of a folder that `is_wanted` picks. The first to supply a name keeps it.
fn merge_files(from: &Path, into: &Path, is_wanted: impl Fn(&str) -> bool) -> Result<()> {
    for file in places::entries(from) {
        let (name, link) = (places::file_name(&file), into.join(places::file_name(&file)));
        if is_wanted(&name.to_ascii_lowercase()) && file.is_file() && !link.exists() {
            duplicate(&file, &link)?;
        }
    }
    Ok(())
}

/// Moves into `into` whatever it lacks.
fn merge_tree(env: &Env, from: &Path, into: &Path) -> Result<()> {
    if from.exists() && !into.exists() {
        return Ok(OwnedPath::in_state_folder(&env.root, from).map_or(Ok(()), |part| part.move_to(into))?);
    }
    places::entries(from)
        .iter()
        .try_for_each(|entry| merge_tree(env, entry, &into.join(places::file_name(entry))))
}

fn has_extension(name: &str, extension: &str) -> bool {
    Path::new(name).extension().is_some_and(|own| own == extension)
}

fn is_cudas_dll(name: &str) -> bool {
    has_extension(name, "dll") && ["cu", "nv"].iter().any(|start| name.starts_with(start))
}

/// Fills `home` from the sets of packages, and returns the variables that the env needs.
pub fn lay_out(env: &Env, sets: &[PathBuf], home: &Path) -> Result<Vec<(String, Value)>> {
    let bin = home.join("bin");
    // Users' own programs find these on PATH. They are torch's own, so they shadow nothing.
    if let Some(site) = &env.site_packages {
        merge_files(&site.join("torch").join("lib"), &bin, is_cudas_dll)?;
    }
    let of_wheels = sets.iter().filter_map(|set| env::at(set)).flat_map(|set| wheel_folders(&set));
    for part in of_wheels.chain(sets.iter().map(|set| set.join("Library"))) {
        for folder in ["bin", r"bin\x64", r"bin\x86_64"] {
            merge_files(&part.join(folder), &bin, |name| has_extension(name, "exe") || is_cudas_dll(name))?;
        }
        for folder in ["lib", r"lib\x64"] {
            merge_files(&part.join(folder), &home.join(r"lib\x64"), |name| has_extension(name, "lib"))?;
        }
        // conda keeps Thrust and CUB apart.
        merge_tree(env, &part.join(r"include\targets\x64"), &home.join("include"))?;
        for folder in [r"bin\crt", "nvvm", "include", SANITIZER] {
            merge_tree(env, &part.join(folder), &home.join(folder))?;
        }
    }
    for set in sets {
        merge_files(&env::scripts_folder(set), &bin, |name| name == "ninja.exe")?;
        // All that is needed has been taken, and the packages' paths are long.
        OwnedPath::in_state_folder(&env.root, set).map_or(Ok(()), OwnedPath::remove)?;
    }
    store::replace(&bin.join("nvcc.profile"), NVCC_PROFILE)?;
    if home.join(SANITIZER).exists() {
        store::replace(
            &bin.join(format!("{SANITIZER}.bat")),
            format!("@\"%~dp0..\\{SANITIZER}\\{SANITIZER}.exe\" %*\r\n"),
        )?;
    }

    // nvcc looks for the compiler on PATH alone, before it reads its profile.
    let compiler = msvc::find(Some(env)).and_then(|cl| Some(cl.parent()?.to_owned()));
    let path =
        torchup_core::text::join([&bin].into_iter().chain(&compiler).map(|folder| folder.display()), ";");
    let plain =
        |name: &str| (name.to_owned(), Value { text: home.to_string_lossy().into_owned(), separator: None });
    Ok(vec![
        plain("CUDA_HOME"),
        plain("CUDA_PATH"),
        ("PATH".to_owned(), Value { text: path, separator: Some(';') }),
    ])
}
