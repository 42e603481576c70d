//! The steps that several commands share: observe, choose, install, prove.

pub mod cards;
pub mod choose;
pub mod cluster;
pub mod conda;
pub mod download;
pub mod examine;
pub mod export;
pub mod imports;
pub mod install;
pub mod locked;
pub mod measure;
pub mod original;
pub mod other_gpus;
pub mod prove;
pub mod resolve;
pub mod retry;
pub mod sharing;
pub mod situation;
pub mod toolkit;
