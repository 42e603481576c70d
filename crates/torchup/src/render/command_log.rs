//! `-vv`: a line on stderr when a program is started, and one when it ends.

use std::fmt::Debug;

use torchup_host::process::launch::LOG_TARGET;
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use super::{Console, DIM, styled};

pub fn start(console: &Console) {
    let _ = tracing::subscriber::set_global_default(CommandLog(console.clone()));
}

struct CommandLog(Console);

#[derive(Default)]
struct Fields {
    pid: Option<u64>,
    message: String,
}

impl Visit for Fields {
    fn record_u64(&mut self, field: &Field, value: u64) {
        if field.name() == "pid" {
            self.pid = Some(value);
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        if field.name() == "message" {
            self.message = format!("{value:?}");
        }
    }
}

impl Subscriber for CommandLog {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.is_event() && metadata.target() == LOG_TARGET
    }

    fn event(&self, event: &Event) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        let pid = fields.pid.map_or_else(|| "-".to_owned(), |pid| pid.to_string());
        self.0.note(styled(DIM, format_args!("[{pid}] {}", fields.message)));
    }

    // No span is enabled, so these are never called.
    fn new_span(&self, _: &Attributes) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
