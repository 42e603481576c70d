//! torchup: gets PyTorch running on a GPU, and proves it.

mod args;
mod cards;
mod command_log;
mod commands;
#[cfg(test)]
mod manual;
mod measure;
mod messages;
mod render;
mod sharing;
mod watch;

use std::ffi::OsString;
use std::process::ExitCode;

use torchup_host::driver::child;

fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().collect();
    if let [_, first, task] = &arguments[..]
        && first == child::ARGUMENT
    {
        child::serve(&task.to_string_lossy());
        return ExitCode::SUCCESS;
    }
    if torchup_host::job::serve_hidden(&arguments) {
        return ExitCode::SUCCESS;
    }
    if let Some(worked) = torchup_host::slurm::step::serve_hidden(&arguments) {
        return ExitCode::from(u8::from(!worked));
    }
    let exit = args::parse(&arguments)
        .map_or_else(|exit| exit, |cli| cli.run().unwrap_or_else(|problem| render::fail(&problem)));
    torchup_host::process::start_no_more();
    ExitCode::from(render::last_word(exit).code())
}
