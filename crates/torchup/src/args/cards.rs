//! The arguments that choose cards.

use std::path::PathBuf;
use std::time::Duration;

use torchup_core::lease::{Count, amounts};
use torchup_host::lease::Wait;
use torchup_ops::cards::CardOptions;

use super::options::parsed;

pub fn duration(text: &str) -> Result<Duration, String> {
    amounts::duration(text).map_err(|message| message.to_string())
}

pub fn size(text: &str) -> Result<u64, String> {
    amounts::size(text).map_err(|message| message.to_string())
}

fn wait(text: &str) -> Result<Wait, String> {
    if text == "forever" { Ok(Wait::Forever) } else { duration(text).map(Wait::For) }
}

// Those of `pick` and `run`.
#[derive(Debug, Clone, clap::Args)]
pub struct CardArgs {
    #[arg(long, value_name = "N|all", value_parser = parsed::<Count>)]
    gpus: Option<Count>,
    #[arg(long, value_name = "SIZE", value_parser = size)]
    min_free_memory: Option<u64>,
    #[arg(long, value_name = "TIME", value_parser = wait, num_args = 0..=1, default_missing_value = "forever")]
    wait: Option<Wait>,
    #[arg(long, value_name = "INDEX|UUID", value_delimiter = ',')]
    device: Vec<String>,
    #[arg(long)]
    uuid: bool,
    #[arg(long, value_name = "PATH|NAME")]
    env: Option<PathBuf>,
}

impl CardArgs {
    pub fn options(&self) -> CardOptions {
        let Self { gpus, min_free_memory, wait, device, uuid, env } = self.clone();
        CardOptions {
            count: gpus,
            min_free_memory,
            wait: wait.unwrap_or_default(),
            devices: device,
            as_uuids: uuid,
            env,
        }
    }
}

// Those of `bench` and `tune`.
#[derive(Debug, Clone, clap::Args)]
pub struct MeasureArgs {
    #[arg(long, value_name = "INDEX|UUID", value_delimiter = ',')]
    device: Vec<String>,
    #[arg(long, value_name = "SIZE", value_parser = size)]
    min_free_memory: Option<u64>,
    #[arg(long, value_name = "TIME", value_parser = wait, num_args = 0..=1, default_missing_value = "forever")]
    wait: Option<Wait>,
    #[arg(long, value_name = "PATH|NAME")]
    env: Option<PathBuf>,
}

impl MeasureArgs {
    pub fn options(&self) -> CardOptions {
        let Self { device, min_free_memory, wait, env } = self.clone();
        CardOptions {
            min_free_memory,
            wait: wait.unwrap_or_default(),
            devices: device,
            env,
            ..CardOptions::default()
        }
    }
}
