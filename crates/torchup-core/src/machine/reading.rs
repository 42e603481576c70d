//! A probe's answer. Unknown is never zero.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The code that NVML and CUDA give a failure with no known cause.
pub(super) const UNKNOWN_ERROR: i32 = 999;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Reading<T> {
    Value(T),
    #[default]
    NotAsked,
    /// This card or driver has no such reading.
    Unsupported,
    Denied,
    /// The driver's raw code.
    Failed(i32),
    TimedOut,
}

impl<T> Reading<T> {
    pub fn value(&self) -> Option<&T> {
        if let Self::Value(value) = self { Some(value) } else { None }
    }

    pub fn get(&self) -> Option<T>
    where
        T: Copy,
    {
        self.value().copied()
    }

    /// The reading exists, and we could not get it.
    pub fn is_fault(&self) -> bool {
        matches!(self, Self::Denied | Self::Failed(_) | Self::TimedOut)
    }

    pub fn and_then<U>(self, next: impl FnOnce(T) -> Reading<U>) -> Reading<U> {
        match self {
            Self::Value(value) => next(value),
            Self::NotAsked => Reading::NotAsked,
            Self::Unsupported => Reading::Unsupported,
            Self::Denied => Reading::Denied,
            Self::Failed(code) => Reading::Failed(code),
            Self::TimedOut => Reading::TimedOut,
        }
    }

    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Reading<U> {
        self.and_then(|value| Reading::Value(convert(value)))
    }

    /// Falls back to an older way of asking, unless this one gave a value.
    pub fn or_else(self, older: impl FnOnce() -> Self) -> Self {
        match self {
            Self::Value(_) => self,
            _ => match older() {
                Self::Unsupported => self,
                answer => answer,
            },
        }
    }
}

impl<T> From<Option<T>> for Reading<T> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Unsupported, Self::Value)
    }
}
