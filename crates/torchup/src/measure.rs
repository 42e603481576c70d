//! What `bench` and `tune` share: the card that they measure on, and the names of what they show.

use std::path::PathBuf;

use serde::Serialize;
use torchup_core::lease::{Count, Request};
use torchup_core::machine::Machine;
use torchup_core::problem::Result;
use torchup_host::lease::{Grant, Order, Wait};

use crate::cards;

#[derive(Debug, clap::Args)]
pub struct MeasureOptions {
    #[arg(long, value_name = "INDEX|UUID", value_delimiter = ',')]
    pub device: Vec<String>,
    #[arg(long, value_name = "SIZE", value_parser = cards::size)]
    pub min_free_memory: Option<u64>,
    #[arg(long, value_name = "TIME", value_parser = cards::wait, num_args = 0..=1, default_missing_value = "forever")]
    wait: Option<Wait>,
    #[arg(long, value_name = "PATH|NAME")]
    pub env: Option<PathBuf>,
}

impl MeasureOptions {
    /// Claims idle cards, so that nobody's job starts on them meanwhile.
    pub fn claim(&self, machine: Machine, count: Count, command: &str) -> Result<Grant> {
        let request =
            Request { count, min_free_memory: self.min_free_memory, named: self.device.clone(), build: None };
        let order =
            Order { request, wait: self.wait.unwrap_or_default(), claim: true, command: command.to_owned() };
        cards::acquire(&order, machine)
    }
}

/// The catalog's text for an enum's value: `prefix`, a dash, and its name in the JSON.
pub fn title(prefix: &str, value: impl Serialize) -> String {
    let value = serde_json::to_value(value).unwrap_or_default();
    let name = value.as_str().unwrap_or_default();
    torchup_core::message::lookup(&format!("{prefix}-{name}")).unwrap_or_else(|| name.to_owned())
}
