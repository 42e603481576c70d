//! Decisions about conda envs: their names, their channels, what conda is asked for, and its builds of torch.

mod blame;
pub mod builds;
pub mod condarc;
pub mod request;
pub(crate) mod version;

use serde::Deserialize;

pub use blame::is_unsolved;

use crate::machine::Platform;
use crate::message::Message;
use crate::project::conda::CondaFile;
use crate::{msg, text};

pub const CONDA_FORGE: &str = "conda-forge";
/// conda's torch, with the packages that choose its build or are built against it.
pub const TORCH_PACKAGES: [&str; 11] = [
    "pytorch",
    "libtorch",
    "torchvision",
    "torchaudio",
    "pytorch-cpu",
    "pytorch-gpu",
    "pytorch-mutex",
    "pytorch-cuda",
    "cpuonly",
    "torchtriton",
    "triton",
];
const LONGEST_NAME: usize = 64;

/// A package in a channel, or in an env.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
pub struct Package {
    pub name: String,
    pub version: String,
    pub build: String,
    #[serde(default)]
    pub depends: Vec<String>,
}

impl Package {
    /// The spec that only this build meets. A version alone is met by the CPU build too.
    pub fn exact_spec(&self) -> String {
        format!("{}={}={}", self.name, self.version, self.build)
    }
}

/// conda's name for a platform.
pub fn subdir(platform: Platform) -> &'static str {
    match platform {
        Platform::LinuxX86_64 => "linux-64",
        Platform::LinuxAarch64 => "linux-aarch64",
        Platform::WindowsX86_64 => "win-64",
        Platform::MacosArm64 => "osx-arm64",
    }
}

/// The nearest name that conda accepts, that is one folder, and that no shell needs quoted.
fn tidy_name(wish: &str) -> String {
    let words = wish.split(|c: char| !c.is_alphanumeric() && !"-_.+".contains(c));
    let joined: String =
        text::join(words.filter(|word| !word.is_empty()), "-").chars().take(LONGEST_NAME).collect();
    let name = joined.trim_matches(['-', '.']);
    if ["base", "root"].contains(&name) { "" } else { name }.to_owned()
}

/// Reads a value of `--name`.
pub fn env_name(given: &str) -> Result<String, Message> {
    let name = Some(tidy_name(given)).filter(|name| name == given && !name.is_empty());
    name.ok_or_else(|| msg!("conda-name-wrong", name = text::printable(given)))
}

/// The conda file's own name for the env, or else the folder's.
pub fn default_name(file: Option<&CondaFile>, folder_name: &str) -> String {
    let wishes = file.and_then(|file| file.name.as_deref()).into_iter().chain([folder_name]);
    wishes.map(tidy_name).find(|name| !name.is_empty()).unwrap_or_else(|| "torch".to_owned())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_file_names_the_env_unless_it_names_base() {
        let named = |name: &str| CondaFile { name: Some(name.into()), ..CondaFile::default() };
        assert_eq!(default_name(Some(&named("ldm")), "repo"), "ldm");
        assert_eq!(default_name(Some(&named("base")), "my repo (2)"), "my-repo-2");
        assert_eq!(default_name(Some(&named("../../etc")), "repo"), "etc");
        assert_eq!(default_name(None, "目标检测"), "目标检测");
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn any_folder_gives_a_name_that_would_be_accepted(folder in r"[-./\\ :#a-b_é]{0,80}|base") {
            let name = default_name(None, &folder);
            prop_assert_eq!(env_name(&name), Ok(name.clone()));
            prop_assert!(!name.starts_with(['-', '.']) && !name.contains(['/', '\\', ' ', ':', '#']));
        }
    }
}
