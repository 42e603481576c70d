//! The order of each command's steps. What to do is decided in core, and done through host. Nothing here
//! parses arguments or prints: whatever the user should hear goes to the [`Notifier`].

#![forbid(unsafe_code)]

mod apply;
pub mod cards_here;
mod change;
pub mod choose;
pub mod cluster;
mod context;
pub mod examine;
pub mod export;
pub mod fix;
pub mod imports;
mod install;
pub mod options;
pub mod placement;
pub mod plan;
pub mod prove;
pub mod request;
pub mod setup;
pub mod sources;
pub mod toolkit;
pub mod verify;

pub use apply::Missing;
pub use change::record_or_warning;
pub use context::{Context, Event, Notifier, Outcome, Progress, Refusal};
