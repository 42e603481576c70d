//! How far a download may run ahead of its reader. Where the link outruns the installer, more speed
//! only takes the cores that unpacking needs. So the lead grows only while the reader is kept waiting.

use std::time::Duration;

const SHORTEST_LEAD: usize = 2;
const WAIT_PER_DOUBLING: Duration = Duration::from_millis(25);
/// Each piece that the reader finishes makes up for this much waiting.
const FORGIVEN_PER_PIECE: Duration = Duration::from_millis(10);

#[derive(Debug, Default)]
pub(super) struct Pace {
    /// The piece that the reader is in.
    reader: usize,
    waited: Duration,
}

impl Pace {
    /// For a file that has been cut off before: its link is wanted at full speed for as long as it lasts.
    pub fn unlimited() -> Self {
        Self { reader: 0, waited: Duration::MAX }
    }

    /// The first piece that is not wanted yet.
    fn horizon(&self) -> usize {
        let doublings = (self.waited.as_millis() / WAIT_PER_DOUBLING.as_millis()).try_into();
        let lead = SHORTEST_LEAD.saturating_mul(2_usize.saturating_pow(doublings.unwrap_or(u32::MAX)));
        self.reader.saturating_add(lead)
    }

    pub fn allows(&self, piece: usize) -> bool {
        piece < self.horizon()
    }

    /// Returns whether more pieces are wanted than before.
    pub fn note(&mut self, reader: usize, waited: Duration) -> bool {
        let before = self.horizon();
        let forgiven = if reader > self.reader { FORGIVEN_PER_PIECE } else { Duration::ZERO };
        (self.reader, self.waited) = (reader, self.waited.saturating_add(waited).saturating_sub(forgiven));
        self.horizon() > before
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lead_moves_with_the_reader_and_is_long_only_after_it_has_waited() {
        let mut pace = Pace::default();
        assert!(pace.allows(1) && !pace.allows(2));
        assert!(!pace.note(0, Duration::ZERO) && pace.note(40, Duration::ZERO));
        assert!(pace.allows(41) && !pace.allows(42));
        assert!(pace.note(40, 3 * WAIT_PER_DOUBLING));
        assert!(pace.allows(55) && !pace.allows(56));
        for piece in 41..=50 {
            pace.note(piece, Duration::ZERO);
        }
        assert!(pace.allows(51) && !pace.allows(52));
        pace.note(50, Duration::from_hours(24));
        assert!(pace.allows(1 << 30) && Pace::unlimited().allows(1 << 30));
    }
}
