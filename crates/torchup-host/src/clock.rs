//! The time, as stored and as shown.

use jiff::Timestamp;
use jiff::tz::TimeZone;

/// RFC 3339, in UTC, to the second.
pub fn now() -> String {
    format!("{:.0}", Timestamp::now())
}

/// A stored time, in the local zone.
pub fn local(stored: &str) -> String {
    let shown =
        |time: Timestamp| time.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M").to_string();
    stored.parse().map_or_else(|_| stored.to_owned(), shown)
}

/// The moment that a value of uv's `exclude-newer` means: a time, the end of a local day, or a span before `now`.
fn cutoff_time(value: &str, now: Timestamp) -> Option<Timestamp> {
    if let Ok(time) = value.parse() {
        return Some(time);
    }
    if let Ok(day) = value.parse::<jiff::civil::Date>() {
        return Some(day.tomorrow().ok()?.to_zoned_datetime(TimeZone::system()).ok()?.timestamp());
    }
    let span = value.parse::<jiff::Span>().ok()?.abs();
    Some(now.to_zoned_datetime(TimeZone::UTC).checked_sub(span).ok()?.timestamp())
}

/// Whether uv's `exclude-newer` excludes a file of this upload time. uv itself reports a value that means nothing.
pub fn is_past_cutoff(uploaded: &str, cutoff: &str) -> bool {
    let times = uploaded.parse::<Timestamp>().ok().zip(cutoff_time(cutoff, Timestamp::now()));
    times.is_some_and(|(uploaded, cutoff)| uploaded >= cutoff)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cutoff_is_a_time_a_day_or_a_span() {
        let now = "2026-03-10T12:00:00Z".parse().unwrap();
        for value in ["2026-03-03T12:00:00Z", "7 days", "1 week", "P7D", "168 hours", "7 days ago"] {
            assert_eq!(cutoff_time(value, now).unwrap().to_string(), "2026-03-03T12:00:00Z", "{value}");
        }
        assert!(is_past_cutoff("2026-03-05T00:00:00Z", "2026-03-03"));
        assert!(
            !is_past_cutoff("2026-03-03T09:00:00Z", "2026-03-03")
                && !is_past_cutoff("2026-03-05T00:00:00Z", "false")
        );
    }
}
