//! Sizes, times and counts as people type them.

use std::time::Duration;

use bytesize::ByteSize;

use super::Count;
use crate::message::Message;
use crate::msg;

const LARGEST_SIZE: u64 = bytesize::EB;
const LONGEST_SECONDS: f64 = 366.0 * 86400.0;

fn number_and_rest(text: &str) -> Option<(f64, &str)> {
    let (number, rest) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    Some((number.parse().ok()?, rest.trim_start()))
}

/// `10GiB`, `10G`, `500 MB`. Card makers' GB is a GiB, so it is one here. A bare number is refused.
pub fn size(text: &str) -> Result<u64, Message> {
    let lower = text.trim().to_ascii_lowercase();
    let amount = lower.strip_suffix("ib").or_else(|| lower.strip_suffix('b')).unwrap_or(&lower);
    match format!("{amount}iB").parse() {
        Ok(ByteSize(bytes @ ..LARGEST_SIZE)) => Ok(bytes),
        _ => Err(msg!("value-not-like", value = text, example = "10GiB")),
    }
}

/// `30s`, `1.5h`, `1h30m`, `2d`, up to a year. A bare number is seconds. `jiff` reads no fraction of a day, as in `1.5d`.
pub fn duration(text: &str) -> Result<Duration, Message> {
    let read = || {
        let (mut rest, mut seconds) = (text.trim(), 0.0);
        loop {
            let (number, after) = number_and_rest(rest)?;
            let (unit, after) =
                after.split_at(after.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(after.len()));
            seconds += number
                * match unit {
                    "" if rest == text.trim() && after.is_empty() => 1.0,
                    "ms" => 0.001,
                    "s" | "sec" => 1.0,
                    "m" | "min" => 60.0,
                    "h" => 3600.0,
                    "d" => 86400.0,
                    _ => return None,
                };
            rest = after.trim_start();
            if rest.is_empty() {
                return (seconds <= LONGEST_SECONDS).then(|| Duration::from_secs_f64(seconds));
            }
        }
    };
    read().ok_or_else(|| msg!("value-not-like", value = text, example = "30s, 5m, 1h30m"))
}

/// The two largest units, in a form that [`duration`] reads.
pub fn show_duration(time: Duration) -> String {
    match time.as_secs() {
        0..10 => format!("{:.1}s", time.as_secs_f64()).replace(".0", ""),
        seconds @ 10..60 => format!("{seconds}s"),
        seconds @ 60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ 3600..86400 => format!("{}h{:02}m", seconds / 3600, seconds % 3600 / 60),
        seconds => format!("{}d{:02}h", seconds / 86400, seconds % 86400 / 3600),
    }
}

impl std::str::FromStr for Count {
    type Err = Message;

    fn from_str(text: &str) -> Result<Self, Message> {
        match text.trim().parse() {
            Ok(count @ 1..) => Ok(Self::Exactly(count)),
            _ if text == "all" => Ok(Self::All),
            _ => Err(msg!("pick-count-wrong", value = text)),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::text::{GIB, MIB};

    #[test]
    fn the_usual_spellings() {
        assert_eq!(
            ["10GiB", "10g", "1.5 GB", "500MiB"].map(|text| size(text).unwrap()),
            [10 * GIB, 10 * GIB, 1536 * MIB, 500 * MIB]
        );
        assert!(["10", "10B", "", "-1G", "GiB", "1e99T"].iter().all(|text| size(text).is_err()));
        assert_eq!(
            ["90", "1h30m", "1.5m", "1.5d"].map(|text| duration(text).unwrap().as_secs()),
            [90, 5400, 90, 129_600]
        );
        assert!(["", "m", "1h30", "-5s", "999d", "1:30"].iter().all(|text| duration(text).is_err()));
    }

    proptest! {
        #![proptest_config(crate::seeded(200))]

        #[test]
        fn nothing_panics_and_what_is_shown_reads_back(text in "[0-9.a-z 秒]{0,12}", seconds in 0..3600_u64) {
            let _ = (size(&text), duration(&text));
            prop_assert_eq!(duration(&show_duration(Duration::from_secs(seconds))).unwrap().as_secs(), seconds);
        }
    }
}
