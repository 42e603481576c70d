//! When torchup takes a download over from uv. To be able to resume, each wheel is written to disk and hashed
//! while uv unpacks it. That pays only on a link that is slow or breaks.

use std::mem::take;
use std::time::Duration;

use crate::text::MIB;

/// Less than this is not worth a trial of the link: resuming it costs next to nothing.
const SMALL_DOWNLOAD: u64 = 24 * MIB;
const LARGEST_SAMPLE: u64 = 8 * MIB;
/// On a sound link the sample is fetched twice, so it is no more than one part in this many.
const SAMPLE_SHARE: u64 = 16;
/// Bytes a second on one connection. Below it, several connections may gain much, and the cores have time to spare.
const FAST: u64 = 32 * MIB;
/// A download that cannot resume may last this long.
const LONGEST_UNRESUMABLE: Duration = Duration::from_mins(2);
/// TCP needs some round trips to reach its speed. The first byte takes about a third as many.
const RAMP_PER_LATENCY: u32 = 3;
const SHORTEST_RAMP: Duration = Duration::from_millis(100);
const LONGEST_RAMP: Duration = Duration::from_secs(1);
/// One slow spell may be a hiccup of the link or of the disk.
const SLOW_SPELLS: u32 = 2;

fn time_for(bytes: u64, bytes_per_second: u64) -> Duration {
    Duration::from_millis(bytes.saturating_mul(1000) / bytes_per_second)
}

/// A timed read of the largest wheel's first bytes, on one connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Trial {
    pub bytes: u64,
    bytes_per_second: u64,
}

impl Trial {
    /// For wheels of `total` bytes. `None` if they are too small for one.
    pub fn new(total: u64, largest: u64) -> Option<Self> {
        let bytes = (total / SAMPLE_SHARE).min(LARGEST_SAMPLE).min(largest);
        let bytes_per_second = FAST.max(total / LONGEST_UNRESUMABLE.as_secs());
        (total >= SMALL_DOWNLOAD).then_some(Self { bytes, bytes_per_second })
    }

    /// `latency` is the wait for the reply's head, and `elapsed` the time since.
    pub fn is_on_time(self, received: u64, latency: Duration, elapsed: Duration) -> bool {
        let ramp = (latency * RAMP_PER_LATENCY).clamp(SHORTEST_RAMP, LONGEST_RAMP);
        elapsed <= ramp + time_for(received, self.bytes_per_second)
    }
}

/// What uv has done since it was last looked at. It tells no count of bytes, so its unpacked files stand for one.
#[derive(Debug, Clone, Copy)]
pub struct Spell {
    pub length: Duration,
    /// The size of the wheels that it has yet to finish.
    pub unfinished: u64,
    /// What it has unpacked of those, in all and in this spell.
    pub unpacked: u64,
    pub gained: u64,
}

impl Spell {
    fn is_slow(self) -> bool {
        // CUDA's libraries unpack to about twice their wheels, and some to more.
        let left = self.unfinished.saturating_mul(2).saturating_sub(self.unpacked).max(self.unfinished / 4);
        u128::from(left) * self.length.as_millis() > u128::from(self.gained) * LONGEST_UNRESUMABLE.as_millis()
    }
}

/// Follows a download of uv's own.
#[derive(Debug, Default)]
pub struct Watch {
    slow_spells: u32,
    /// In this spell, how often uv was seen waiting for the link, and how often at work.
    seen_waiting: u32,
    seen_working: u32,
    begun: Vec<String>,
    finished: Vec<String>,
    has_begun_again: bool,
}

impl Watch {
    /// Takes a line of uv's. Returns the package whose download it says has ended. uv names only those over 1 MiB.
    pub fn hear<'a>(&mut self, line: &'a str) -> Option<&'a str> {
        let mut words = line.split_whitespace();
        match (words.next()?, words.next()?) {
            ("Downloading", name) => {
                // After a cut, uv starts the wheel afresh.
                self.has_begun_again |= self.begun.iter().any(|begun| begun == name);
                self.begun.push(name.to_owned());
                None
            }
            ("Downloaded", name) => {
                self.finished.push(name.to_owned());
                self.slow_spells = 0;
                Some(name)
            }
            _ => None,
        }
    }

    pub fn has_finished(&self, name: &str) -> bool {
        self.finished.iter().any(|finished| finished == name)
    }

    pub fn is_downloading(&self) -> bool {
        self.begun.iter().any(|name| !self.has_finished(name))
    }

    pub fn note_glance(&mut self, is_working: bool) {
        *(if is_working { &mut self.seen_working } else { &mut self.seen_waiting }) += 1;
    }

    /// Where the cores or the disk hold uv back, the relay would only add to their work.
    pub fn note(&mut self, spell: Spell) {
        let is_held_by_link = take(&mut self.seen_waiting) >= take(&mut self.seen_working);
        self.slow_spells = if is_held_by_link && spell.is_slow() { self.slow_spells + 1 } else { 0 };
    }

    pub fn should_take_over(&self) -> bool {
        self.has_begun_again || self.slow_spells >= SLOW_SPELLS
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const MILLISECOND: Duration = Duration::from_millis(1);

    /// How long the trial of a steady link lasts, and whether the link passes.
    fn try_link(total: u64, bytes_per_second: u64, latency: Duration) -> (Duration, bool) {
        let trial = Trial::new(total, total).unwrap();
        let mut moments = (1..=64)
            .map(|step| trial.bytes * step / 64)
            .map(|bytes| (bytes, time_for(bytes, bytes_per_second)));
        let late = moments.find(|(bytes, elapsed)| !trial.is_on_time(*bytes, latency, *elapsed));
        (late.map_or(time_for(trial.bytes, bytes_per_second), |(_, elapsed)| elapsed), late.is_none())
    }

    #[test]
    fn a_link_is_judged_within_a_fraction_of_a_second() {
        for (mebibytes, rate, is_fast) in
            [(128, 6, false), (256, 13, false), (128, 100, true), (3800, 100, true), (3800, 10, false)]
        {
            let (took, passes) = try_link(mebibytes * MIB, rate * MIB, MILLISECOND);
            assert!(
                passes == is_fast && took < 200 * MILLISECOND,
                "{mebibytes} MiB at {rate} MiB/s: {took:?}"
            );
        }
        // A far server needs longer to reach its speed.
        assert!(try_link(1024 * MIB, 16 * MIB, 120 * MILLISECOND).1);
        assert_eq!(Trial::new(3 * MIB, 3 * MIB), None);
    }

    #[test]
    fn a_wheel_that_is_begun_again_was_cut() {
        let mut watch = Watch::default();
        for line in ["Downloading torch (846.8MiB)", "Downloading numpy (16.1MiB)", "warning:", ""] {
            assert_eq!(watch.hear(line), None);
        }
        assert_eq!(watch.hear(" Downloaded numpy"), Some("numpy"));
        assert!(watch.is_downloading() && !watch.should_take_over());
        watch.hear("Downloading torch (846.8MiB)");
        assert!(watch.should_take_over());
    }

    #[test]
    fn a_slow_link_is_taken_over_unless_the_end_is_near() {
        let after = |spells: &[(u64, u64)]| {
            let mut watch = Watch::default();
            for (unpacked, gained) in spells {
                let length = Duration::from_secs(3);
                watch.note(Spell {
                    length,
                    unfinished: 800 * MIB,
                    unpacked: unpacked * MIB,
                    gained: gained * MIB,
                });
            }
            watch.should_take_over()
        };
        assert!(after(&[(100, 10), (110, 10)]) && after(&[(1700, 0), (1700, 0)]));
        assert!(!after(&[(100, 0), (400, 300), (400, 0)]) && !after(&[(1500, 10), (1510, 10)]));
    }

    #[test]
    fn a_slow_machine_is_no_slow_link() {
        let mut watch = Watch::default();
        let spell = Spell { length: Duration::from_secs(3), unfinished: 800 * MIB, unpacked: 0, gained: 0 };
        for (is_working, is_taken_over) in [(true, false), (true, false), (false, false), (false, true)] {
            for glance in [is_working, !is_working, is_working] {
                watch.note_glance(glance);
            }
            watch.note(spell);
            assert_eq!(watch.should_take_over(), is_taken_over);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn a_trial_is_cheap_and_a_faster_link_never_does_worse(
            total in SMALL_DOWNLOAD..1 << 36,
            rate in 1 << 10..1u64 << 30,
            latency in 0..2000u32,
        ) {
            prop_assert!(Trial::new(total, total).unwrap().bytes * SAMPLE_SHARE <= total);
            let passes = |rate| try_link(total, rate, MILLISECOND * latency).1;
            prop_assert!(!passes(rate) || passes(2 * rate));
        }
    }
}
