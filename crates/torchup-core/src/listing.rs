//! What a server says when it is asked for a list of files.

use std::fmt;

#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub enum Listing<T> {
    Found(T),
    Absent,
    /// With the HTTP status.
    Denied(u16),
    /// With the reason.
    Unreachable(String),
}

/// Why it is not known what a server has.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum NoAnswer {
    Denied(u16),
    Unreachable(String),
}

/// A filter answers so to every request, and an object store to one for a page that it lacks.
pub const FORBIDDEN: u16 = 403;

impl<T> Listing<T> {
    /// For any status but 200.
    pub fn of_status(status: u16) -> Self {
        match status {
            404 | 410 => Self::Absent,
            401 | FORBIDDEN | 407 | 451 => Self::Denied(status),
            _ => Self::Unreachable(format!("HTTP {status}")),
        }
    }

    /// `None` if the server has said that it has no such list.
    pub fn answer(self) -> Result<Option<T>, NoAnswer> {
        match self {
            Self::Found(list) => Ok(Some(list)),
            Self::Absent => Ok(None),
            Self::Denied(status) => Err(NoAnswer::Denied(status)),
            Self::Unreachable(reason) => Err(NoAnswer::Unreachable(reason)),
        }
    }

    /// For a caller that learns from another page whether it is welcome on this server.
    pub fn absent_if_forbidden(self) -> Self {
        match self {
            Self::Denied(FORBIDDEN) => Self::Absent,
            other => other,
        }
    }

    pub fn is_found(&self) -> bool {
        matches!(self, Self::Found(_))
    }
}

impl<T> From<NoAnswer> for Listing<T> {
    fn from(failure: NoAnswer) -> Self {
        match failure {
            NoAnswer::Denied(status) => Self::Denied(status),
            NoAnswer::Unreachable(reason) => Self::Unreachable(reason),
        }
    }
}

impl fmt::Display for NoAnswer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Denied(status) => write!(f, "HTTP {status}"),
            Self::Unreachable(reason) => f.write_str(reason),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_page_that_is_missing_is_absent() {
        for status in (100..600).filter(|status| ![200, 404, 410].contains(status)) {
            let failure = Listing::<()>::of_status(status).answer().unwrap_err();
            assert_eq!(failure.to_string(), format!("HTTP {status}"));
        }
        assert_eq!(Listing::<()>::of_status(404).answer(), Ok(None));
        assert_eq!(Listing::<()>::of_status(401).absent_if_forbidden(), Listing::Denied(401));
    }
}
