//! An env's own toolkit, in `.torchup/toolkit`.
//!
//! Neither conda's packages nor NVIDIA's wheels have the layout that builds expect, so `cuda/` is made of
//! links into them. Its libraries are links to torch's own, and it is never put on a library path, so it
//! can shadow nothing.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use torchup_core::env::Env;
use torchup_core::problem::Result;
use torchup_core::shell::Shell;
use torchup_core::toolkit::Supplier;
use torchup_core::version::MajorMinor;

use super::{include_folders, wheel_folders};
use crate::env::activation::{self, Value};
use crate::owned::OwnedPath;
use crate::{env, places, store};

const FORMAT: u32 = 1;
const PROGRAMS: [&str; 10] = [
    "ptxas",
    "nvlink",
    "fatbinary",
    "cudafe++",
    "bin2c",
    "crt",
    "__nvcc_device_query",
    "cuobjdump",
    "nvdisasm",
    "ninja",
];
/// Of a conda env's own libraries and headers, those that are CUDA's.
const CUDA_NAMES: [&str; 3] = ["libcudnn", "cudnn", "nccl"];
/// `LD_RUN_PATH` lets a program find `libcudart` with no `LD_LIBRARY_PATH`.
const NVCC_PROFILE: &str = r#"
TOP = $(_HERE_)/..
CICC_PATH = $(TOP)/nvvm/bin
NVVMIR_LIBRARY_DIR = $(TOP)/nvvm/libdevice
PATH += $(TOP)/compiler:$(CICC_PATH):$(_HERE_):
LD_RUN_PATH = $(TOP)/lib64
INCLUDES += "-I$(TOP)/include" $(_SPACE_)
LIBRARIES =+ $(_SPACE_) "-L$(TOP)/lib64/stubs" "-L$(TOP)/lib64"
"#;
/// CUDA 13 moved Thrust and CUB into a folder of their own.
const CCCL_PROFILE: &str = "SYSTEM_INCLUDES += \"-isystem\" \"$(TOP)/include/cccl\" $(_SPACE_)\n";

/// `toolkit.json`, written last.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Installed {
    /// torch's CUDA at the time.
    pub for_cuda: MajorMinor,
    pub from: Supplier,
    pub with_compiler: bool,
}

fn folder(env: &Env) -> PathBuf {
    env::state_folder(&env.root).join("toolkit")
}

/// Its `CUDA_HOME`.
pub fn path(env: &Env) -> PathBuf {
    folder(env).join("cuda")
}

/// Where one set of packages goes.
pub fn packages(env: &Env, name: &str) -> PathBuf {
    folder(env).join("packages").join(name)
}

pub fn installed(env: &Env) -> Result<Option<Installed>> {
    store::read(&folder(env).join("toolkit.json"), FORMAT)
}

/// Its links break when torch's packages go, and on Windows its PATH when Visual Studio is updated.
pub fn is_whole(env: &Env) -> bool {
    if cfg!(windows) {
        path(env).join(r"lib\x64\cudart.lib").exists() && super::on_path(Some(env), "cl".as_ref()).is_some()
    } else {
        path(env).join("lib64/libcudart.so").exists()
    }
}

/// Only within a transaction.
pub fn clear(env: &Env) -> Result<()> {
    OwnedPath::in_state_folder(&env.root, &folder(env)).map_or(Ok(()), OwnedPath::remove)?;
    activation::unset_within(env, &folder(env))
}

/// The folders in which torch's own CUDA packages keep `include` and `lib`.
fn runtime_folders(env: &Env) -> Vec<PathBuf> {
    [wheel_folders(env), places::entries(&env.root.join("targets"))].concat()
}

/// Whether torch came with this header. Its wheels do; conda's build does not.
pub fn has_header(env: &Env, name: &str) -> bool {
    runtime_folders(env).iter().chain([&env.root]).any(|folder| folder.join("include").join(name).exists())
}

/// The first to supply a name keeps it.
fn link(target: &Path, link: &Path) -> Result<()> {
    if target.exists() && link.symlink_metadata().is_err() {
        fs_err::create_dir_all(link.with_file_name(""))?;
        #[cfg(unix)]
        fs_err::os::unix::fs::symlink(target, link)?;
        #[cfg(not(unix))]
        fs_err::hard_link(target, link)?;
    }
    Ok(())
}

/// For a program that looks for its files beside itself, which a symbolic link would lead elsewhere.
pub(super) fn duplicate(from: &Path, to: &Path) -> Result<()> {
    let from = fs_err::canonicalize(from)?;
    fs_err::create_dir_all(to.with_file_name(""))?;
    Ok(std::fs::hard_link(&from, to).or_else(|_| fs_err::copy(&from, to).map(drop))?)
}

fn script(path: &Path, program: &Path, rest: &str) -> Result<()> {
    store::replace(
        path,
        format!("#!/bin/sh\nexec {} {rest}\n", Shell::Posix.literal(&program.to_string_lossy())),
    )?;
    #[cfg(unix)]
    fs_err::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
    Ok(())
}

/// The wheels have only `libcudart.so.12`, and `-lcudart` looks for `libcudart.so`.
fn link_library(file: &Path, into: &Path) -> Result<()> {
    let name = places::file_name(file);
    if name.starts_with("lib") || name == "stubs" {
        link(file, &into.join(name))?;
    }
    name.split_once(".so.").map_or(Ok(()), |(stem, _)| link(file, &into.join(format!("{stem}.so"))))
}

fn link_sanitizer(parts: &[PathBuf], home: &Path) -> Result<()> {
    let name = "compute-sanitizer";
    let found = parts.iter().map(|part| part.join(name).join(name)).find(|path| path.exists());
    found.map_or(Ok(()), |real| script(&super::program(home, name), &real, "\"$@\""))
}

/// conda's GCC does not look in `/usr/include`, where Debian's Python keeps a header, and its own
/// `-rpath` would silence `LD_RUN_PATH`.
fn link_compiler(parts: &[PathBuf], home: &Path) -> Result<Vec<(&'static str, PathBuf)>> {
    let mut variables = Vec::new();
    for (variable, name) in [("CC", "gcc"), ("CXX", "g++")] {
        let file = format!("{}-conda-linux-gnu-{name}", std::env::consts::ARCH);
        if let Some(real) = parts.iter().map(|part| super::program(part, &file)).find(|path| path.exists()) {
            let wrapper = home.join("compiler").join(name);
            script(
                &wrapper,
                &real,
                r#""$@" -idirafter /usr/include ${LD_RUN_PATH:+"-Wl,-rpath,$LD_RUN_PATH"}"#,
            )?;
            variables.push((variable, wrapper));
        }
    }
    Ok(variables)
}

/// Lays out `cuda/` from the packages that have been installed, and gives the env its variables.
pub fn assemble(env: &Env, record: &Installed) -> Result<()> {
    let home = path(env);
    let sets = places::entries(&folder(env).join("packages"));
    if cfg!(windows) {
        activation::set(env, super::windows_home::lay_out(env, &sets, &home)?)?;
        return store::write(&folder(env).join("toolkit.json"), FORMAT, record);
    }
    let of_wheels = sets.iter().filter_map(|set| env::at(set)).flat_map(|set| wheel_folders(&set));
    let parts: Vec<PathBuf> = of_wheels.chain(sets.iter().cloned()).collect();
    let compiler = parts.iter().find(|part| super::program(part, "nvcc").exists());
    let compiler = compiler.ok_or_else(|| std::io::Error::new(std::io::ErrorKind::NotFound, "nvcc"))?;

    duplicate(&super::program(compiler, "nvcc"), &super::program(&home, "nvcc"))?;
    link(&compiler.join("nvvm"), &home.join("nvvm"))?;
    for (part, name) in parts.iter().flat_map(|part| PROGRAMS.map(|name| (part, name))) {
        link(&super::program(part, name), &super::program(&home, name))?;
    }
    link_sanitizer(&parts, &home)?;

    // nvcc's own headers come first, since they must match it; and torch's own libraries, since they are loaded.
    let own = include_folders(compiler).into_iter().find(|include| include.join("cuda_runtime.h").exists());
    let own: Vec<PathBuf> = own.map(|include| include.with_file_name("")).into_iter().collect();
    let within = |folders: &[PathBuf], name: &str| -> Vec<PathBuf> {
        folders.iter().flat_map(|folder| places::entries(&folder.join(name))).collect()
    };
    let of_conda = |name: &str| {
        let mut files = within(&[env.root.clone(), compiler.clone()], name);
        files.retain(|file| CUDA_NAMES.iter().any(|start| places::file_name(file).starts_with(start)));
        files
    };
    let runtime = runtime_folders(env);
    for header in [within(&own, "include"), within(&runtime, "include"), of_conda("include")].concat() {
        link(&header, &home.join("include").join(places::file_name(&header)))?;
    }
    for library in [within(&runtime, "lib"), within(&own, "lib"), of_conda("lib")].concat() {
        link_library(&library, &home.join("lib64"))?;
    }
    link(&home.join("lib64"), &home.join("lib"))?;
    let cccl = if home.join("include/cccl").exists() { CCCL_PROFILE } else { "" };
    store::replace(&home.join("bin/nvcc.profile"), format!("{NVCC_PROFILE}{cccl}"))?;

    let value = |path: &Path, separator| Value { text: path.to_string_lossy().into_owned(), separator };
    let plain = link_compiler(&parts, &home)?.into_iter().chain([("CUDA_HOME", home.clone())]);
    let plain = plain.map(|(name, path)| (name.to_owned(), value(&path, None)));
    activation::set(env, plain.chain([("PATH".to_owned(), value(&home.join("bin"), Some(':')))]))?;
    store::write(&folder(env).join("toolkit.json"), FORMAT, record)
}
