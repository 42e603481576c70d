//! `torchup toolkit list`: every toolkit and cuDNN, and the toolkit that a build would take.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Serialize;
use torchup_core::env::Env;
use torchup_core::message::Message;
use torchup_core::problem::Exit;
use torchup_core::toolkit::{Cudnn, Toolkit, msvc};
use torchup_core::version::MajorMinor;
use torchup_core::{msg, text};
use torchup_host::{places, toolkit};

use crate::render;

#[derive(Debug, Serialize, JsonSchema)]
pub struct Listed {
    #[serde(flatten)]
    toolkit: Toolkit,
    /// A build in the env would take this one.
    picked: bool,
    /// Why a build with it would fail.
    faults: Vec<Message>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Report {
    env: Option<PathBuf>,
    /// The CUDA that the env's torch was built with.
    torch_cuda: Option<MajorMinor>,
    toolkits: Vec<Listed>,
    cudnn: Vec<Cudnn>,
}

/// `CUDA 12.6 in /usr/local/cuda, with GCC 12`.
pub fn summary(toolkit: &Toolkit) -> Message {
    let compiler = match &toolkit.compiler {
        Some(compiler) => {
            let named = compiler.gcc.map(|gcc| format!("GCC {gcc}")).or(compiler.msvc.map(msvc::shown));
            named.unwrap_or_else(|| compiler.path.display().to_string())
        }
        None => "-".to_owned(),
    };
    let cuda = toolkit.cuda.map_or_else(|| "?".to_owned(), |cuda| cuda.to_string());
    msg!(
        "toolkit-summary",
        cuda = cuda,
        path = places::for_display(&toolkit.home).display(),
        compiler = compiler
    )
}

pub fn run(env: Option<&Env>) -> Exit {
    let (torch, picked) = (env.and_then(toolkit::torch), toolkit::picked(env));
    let (toolkits, cudnn) = toolkit::all(env);
    let listed = |toolkit: Toolkit| Listed {
        picked: picked.as_ref() == Some(&toolkit.home),
        faults: toolkit.faults(torch.as_ref()),
        toolkit,
    };
    let toolkits: Vec<Listed> = toolkits.into_iter().map(listed).collect();

    render::row(
        "torch",
        env.zip(torch.as_ref()).map_or_else(
            || msg!("toolkit-no-torch-row"),
            |(env, torch)| {
                let path = places::for_display(&env.root);
                msg!("toolkit-torch-row", version = torch.version, cuda = torch.cuda, path = path.display())
            },
        ),
    );
    for one in &toolkits {
        let mark = one.picked.then(|| format!("  {}", render::styled(render::BOLD, msg!("toolkit-picked"))));
        render::row("nvcc", format_args!("{}{}", summary(&one.toolkit), mark.unwrap_or_default()));
        match torch.as_ref().map(|torch| Some(torch.cuda) == one.toolkit.cuda) {
            _ if !one.faults.is_empty() => {
                render::subrow(render::styled(render::BAD, text::join(&one.faults, "; ")));
            }
            Some(true) => render::subrow(render::styled(render::GOOD, msg!("toolkit-suits"))),
            Some(false) => render::subrow(render::styled(render::GOOD, msg!("toolkit-suits-other-minor"))),
            None => {}
        }
    }
    if toolkits.is_empty() {
        render::row("nvcc", msg!("toolkit-none"));
    }
    for one in &cudnn {
        render::row("cuDNN", format_args!("{}  {}", one.version, places::for_display(&one.path).display()));
    }
    if let Some(home) = picked.filter(|_| toolkits.iter().all(|one| !one.picked)) {
        render::warn(msg!("toolkit-home-has-no-nvcc", path = home.display()));
    }
    render::out("");
    render::out(msg!("toolkit-not-needed"));
    if torch.is_some() && !toolkits.iter().any(|one| one.picked && one.faults.is_empty()) {
        render::out(msg!("toolkit-install-hint"));
    }
    let (env, torch_cuda) = (env.map(|env| env.root.clone()), torch.map(|torch| torch.cuda));
    render::finish(&Report { env, torch_cuda, toolkits, cudnn }, None)
}
