//! CUDA toolkits: whether one can build for a torch, and which packages make one up.

pub mod msvc;
pub mod system;

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::catalog::Catalog;
use crate::message::Message;
use crate::msg;
use crate::version::{MajorMinor, Version};

/// conda-forge has no nvcc before this, and NVIDIA's wheels have none before the next.
pub const FIRST_ON_CONDA: u32 = 12;
pub const FIRST_IN_WHEELS: u32 = 13;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Toolkit {
    /// What `CUDA_HOME` would be.
    pub home: PathBuf,
    /// `None` if its nvcc does not run.
    pub cuda: Option<MajorMinor>,
    /// The newest major version of GCC that it accepts.
    pub max_gcc: Option<u32>,
    /// On Windows, the newest `_MSC_VER` that it accepts.
    pub max_msvc: Option<u32>,
    /// The compiler that its nvcc would call.
    pub compiler: Option<Compiler>,
}

/// A toolkit to install into an env.
#[derive(Debug, Clone)]
pub struct ToolkitRequest {
    pub torch: Torch,
    /// The CUDA to install, which is torch's unless the compiler needs a later one.
    pub cuda: MajorMinor,
    pub from: Supplier,
    /// Where there is no conda, and the user wants none.
    pub may_take_wheels: bool,
    pub with_compiler: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Compiler {
    pub path: PathBuf,
    /// The major version, if it is GCC.
    pub gcc: Option<u32>,
    /// `_MSC_VER`, if it is Microsoft's. No third kind is judged.
    pub msvc: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Cudnn {
    pub path: PathBuf,
    pub version: String,
}

/// The torch that extensions are built for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Torch {
    pub version: Version,
    pub cuda: MajorMinor,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Supplier {
    Conda,
    Wheels,
}

/// From the output of `nvcc --version`.
pub fn nvcc_release(output: &str) -> Option<MajorMinor> {
    output.split_once("release ")?.1.split(',').next()?.parse().ok()
}

/// From `crt/host_config.h`, which is where nvcc's own refusal comes from.
pub fn max_gcc(host_config: Option<&str>, cuda: Option<MajorMinor>) -> Option<u32> {
    let stated = |line: &str| line.strip_prefix("#if __GNUC__ > ")?.trim().parse().ok();
    let of_catalog = || Some(Catalog::embedded().driver_row(cuda?)?.max_gcc);
    host_config.and_then(|header| header.lines().find_map(stated)).or_else(of_catalog)
}

/// From `cudnn_version.h`, or from `cudnn.h` before cuDNN 8.
pub fn cudnn_version(header: &str) -> Option<String> {
    let number = |name: &str| {
        header.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["#define", defined, value] if defined == name => value.parse::<u32>().ok(),
            _ => None,
        })
    };
    Some(format!("{}.{}.{}", number("CUDNN_MAJOR")?, number("CUDNN_MINOR")?, number("CUDNN_PATCHLEVEL")?))
}

impl Torch {
    /// Its headers need C++17 from 2.1 on, and C++20 from 2.16 on.
    pub fn min_gcc(&self) -> u32 {
        let reaches = |minor| self.version.only_release() >= Version::new([2, minor]);
        [(16, 11), (1, 9)].into_iter().find(|&(minor, _)| reaches(minor)).map_or(5, |(_, gcc)| gcc)
    }

    /// The GCC to install beside nvcc. What a newer one builds may need a newer libstdc++ than the system's.
    pub fn best_gcc(&self) -> u32 {
        let usual = if self.cuda.major >= 13 { 12 } else { 11 };
        usual.max(self.min_gcc())
    }

    pub fn accepts(&self, compiler: Option<&Compiler>) -> bool {
        let newest = max_gcc(None, Some(self.cuda)).unwrap_or(u32::MAX);
        compiler.and_then(|compiler| compiler.gcc).is_some_and(|gcc| (self.min_gcc()..=newest).contains(&gcc))
    }
}

impl Toolkit {
    /// Why a build with it would fail. Another minor version of CUDA only draws a warning from torch.
    pub fn faults(&self, torch: Option<&Torch>) -> Vec<Message> {
        let Some(cuda) = self.cuda else { return vec![msg!("toolkit-fault-broken")] };
        let other_major = torch.filter(|torch| torch.cuda.major != cuda.major);
        let mut faults: Vec<Message> = other_major
            .map(|torch| msg!("toolkit-fault-major", cuda = cuda, torch = torch.cuda))
            .into_iter()
            .collect();
        let Some(compiler) = &self.compiler else {
            faults.push(msg!("toolkit-fault-no-compiler"));
            return faults;
        };
        if let Some(gcc) = compiler.gcc {
            let (newest, oldest) = (self.max_gcc.filter(|&max| gcc > max), torch.map(Torch::min_gcc));
            faults.extend(newest.map(|max| msg!("toolkit-fault-gcc-new", gcc = gcc, max = max)));
            faults.extend(
                oldest
                    .filter(|&min| gcc < min)
                    .map(|min| msg!("toolkit-fault-gcc-old", gcc = gcc, min = min)),
            );
        }
        if let Some(version) = compiler.msvc {
            let (shown, newest) = (msvc::shown(version), self.max_msvc.filter(|&max| version > max));
            faults.extend(
                newest.map(|max| msg!("toolkit-fault-msvc-new", msvc = shown, max = msvc::shown(max))),
            );
            faults.extend((version < msvc::OLDEST).then(|| msg!("toolkit-fault-msvc-old", msvc = shown)));
        }
        faults
    }
}

/// Specs for `cuda-version`, best first: torch's own, then the nearest newer, then any of its major.
pub fn conda_versions(cuda: MajorMinor) -> [String; 3] {
    let (major, next) = (cuda.major, MajorMinor::new(cuda.major, cuda.minor + 1));
    [format!("cuda-version={cuda}"), format!("cuda-version={next}"), format!("cuda-version={major}")]
}

/// `exact` is the release of `cuda-toolkit` that torch pins. Asked for alone, nvcc would come with a
/// newer nvvm, whose PTX its own ptxas rejects. The disassemblers are published for later minors only.
/// The sanitizer is left out: its wheel lacks the launcher programs, and on a card it never attaches.
/// `libraries` are those whose headers torch did not bring, as `cublas`.
pub fn wheels(cuda: MajorMinor, exact: Option<&Version>, libraries: &[&str]) -> Vec<String> {
    let release = exact.map_or_else(|| format!("{cuda}.*"), ToString::to_string);
    vec![
        format!(
            "cuda-toolkit[{}]=={release}",
            [&["nvcc", "crt", "nvvm", "cccl", "cudart"], libraries].concat().join(",")
        ),
        format!("nvidia-cuda-nvdisasm=={}.*", cuda.major),
        format!("nvidia-cuda-cuobjdump=={}.*", cuda.major),
        "ninja".to_owned(),
    ]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_toolkit_is_judged_against_torch_and_the_compiler() {
        let torch = Torch { version: "2.7.1".parse().unwrap(), cuda: MajorMinor::new(12, 6) };
        let faults = |cuda: &str, gcc: Option<u32>| {
            let cuda = nvcc_release(&format!("Cuda compilation tools, release {cuda}, V{cuda}.85"));
            let compiler = gcc.map(|gcc| Compiler { path: "gcc".into(), gcc: Some(gcc), msvc: None });
            let toolkit = Toolkit {
                home: PathBuf::new(),
                cuda,
                max_gcc: max_gcc(None, cuda),
                max_msvc: None,
                compiler,
            };
            crate::text::list(toolkit.faults(Some(&torch)).iter().map(|fault| &fault.id))
        };
        assert_eq!(faults("12.4", Some(12)), "");
        assert_eq!(faults("13.0", Some(12)), "toolkit-fault-major");
        assert_eq!(faults("12.6", Some(14)), "toolkit-fault-gcc-new");
        assert_eq!(faults("12.6", Some(7)), "toolkit-fault-gcc-old");
        assert_eq!(faults("12.6", None), "toolkit-fault-no-compiler");
        assert_eq!(faults("?", None), "toolkit-fault-broken");
    }

    proptest! {
        #![proptest_config(crate::seeded(128))]

        #[test]
        fn headers_are_read_among_any_other_lines(noise in r"[a-z#_ >.\n]{0,40}", number in 0..99_u32) {
            let header = format!("{noise}\n#if __GNUC__ > {number}\r\n#define CUDNN_MAJOR {number}\n\
                                  #define CUDNN_MINOR 1\n#define  CUDNN_PATCHLEVEL\t0\n");
            prop_assert_eq!(max_gcc(Some(&header), None), Some(number));
            prop_assert_eq!(cudnn_version(&header), Some(format!("{number}.1.0")));
            prop_assert_eq!(cudnn_version(&noise), None);
        }
    }
}
