//! `toolkit list`: every toolkit and cuDNN, and the toolkit that a build would take.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Serialize;
use torchup_core::message::Message;
use torchup_core::msg;
use torchup_core::problem::Result;
use torchup_core::toolkit::{Cudnn, Toolkit};
use torchup_core::version::MajorMinor;
use torchup_host::toolkit;

use crate::Context;

#[derive(Debug, Serialize, JsonSchema)]
pub struct Listed {
    #[serde(flatten)]
    pub toolkit: Toolkit,
    /// A build in the env would take this one.
    pub picked: bool,
    /// Why a build with it would fail.
    pub faults: Vec<Message>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Report {
    pub env: Option<PathBuf>,
    /// The CUDA that the env's torch was built with.
    pub torch_cuda: Option<MajorMinor>,
    pub toolkits: Vec<Listed>,
    pub cudnn: Vec<Cudnn>,
    #[serde(skip)]
    pub torch_version: Option<String>,
}

pub fn list(context: &Context, name: Option<&Path>) -> Result<Report> {
    let env = super::env_if_any(name)?;
    let env = env.as_ref();
    let (torch, picked) = (env.and_then(toolkit::torch), toolkit::picked(env));
    let (toolkits, cudnn) = toolkit::all(env);
    let listed = |toolkit: Toolkit| Listed {
        picked: picked.as_ref() == Some(&toolkit.home),
        faults: toolkit.faults(torch.as_ref()),
        toolkit,
    };
    let toolkits: Vec<Listed> = toolkits.into_iter().map(listed).collect();
    if let Some(home) = picked
        && !toolkits.iter().any(|one| one.picked)
    {
        context.warn(msg!("toolkit-home-has-no-nvcc", path = home.display()));
    }
    let (torch_version, torch_cuda) = torch.map(|torch| (torch.version.to_string(), torch.cuda)).unzip();
    Ok(Report { env: env.map(|env| env.root.clone()), torch_cuda, toolkits, cudnn, torch_version })
}
