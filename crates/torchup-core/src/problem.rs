//! The one error type: what went wrong, the evidence, and the next step.

use std::fmt;

use schemars::JsonSchema;
use serde::Serialize;

use crate::message::Message;

pub type Result<T, E = Problem> = std::result::Result<T, E>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Done,
    Failed,
    BadInput,
    NothingFits,
    /// A job's own code, or 128 plus a signal.
    Code(u8),
}

impl Exit {
    pub const INTERRUPTED: Self = Self::Code(130);

    pub fn code(self) -> u8 {
        match self {
            Self::Done => 0,
            Self::Failed => 1,
            Self::BadInput => 2,
            Self::NothingFits => 3,
            Self::Code(code) => code,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Problem {
    #[serde(skip)]
    pub exit: Exit,
    pub message: Message,
    /// Lines of evidence, such as another program's own words.
    pub details: Vec<String>,
    pub hints: Vec<Message>,
    /// The hint that sends the user to the doctor, and that a diagnosis makes needless.
    #[serde(skip)]
    pub referral: Option<Box<Message>>,
}

impl Problem {
    pub fn new(exit: Exit, message: Message) -> Self {
        Self { exit, message, details: Vec::new(), hints: Vec::new(), referral: None }
    }

    pub fn failed(message: Message) -> Self {
        Self::new(Exit::Failed, message)
    }

    pub fn bad_input(message: Message) -> Self {
        Self::new(Exit::BadInput, message)
    }

    pub fn nothing_fits(message: Message) -> Self {
        Self::new(Exit::NothingFits, message)
    }

    pub fn hint(mut self, hint: Message) -> Self {
        self.hints.push(hint);
        self
    }

    /// For a problem whose cause the doctor can find.
    pub fn refer(mut self, hint: Message) -> Self {
        self.referral = Some(Box::new(hint.clone()));
        self.hint(hint)
    }

    /// A guess, for a problem that does not know its own next step.
    pub fn or_hint(self, hint: Message) -> Self {
        if self.hints.is_empty() { self.hint(hint) } else { self }
    }

    pub fn detail(mut self, detail: impl fmt::Display) -> Self {
        self.details.extend(detail.to_string().lines().map(str::to_owned));
        self
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.message.fmt(f)
    }
}

impl std::error::Error for Problem {}

impl From<std::io::Error> for Problem {
    fn from(error: std::io::Error) -> Self {
        use std::io::ErrorKind;
        let problem = Self::failed(crate::msg!("io-failed", reason = error));
        match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => problem.hint(crate::msg!("io-hint-space")),
            ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => {
                problem.hint(crate::msg!("io-hint-permission"))
            }
            _ => problem,
        }
    }
}
