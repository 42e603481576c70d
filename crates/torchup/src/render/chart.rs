//! Bars, for figures in a table.

use anstyle::Style;

use super::{DIM, styled};

const CELLS: u32 = 20;

/// Full at a `share` of 1, and no longer beyond it.
pub fn bar(share: f64, style: Style) -> String {
    let filled = (1..=CELLS).filter(|cell| share * f64::from(CELLS) >= f64::from(*cell) - 0.5).count();
    styled(style, "█".repeat(filled)) + &styled(DIM, "░".repeat(CELLS as usize - filled))
}

pub fn noise(share: f64) -> String {
    format!("±{:.1}%", share * 100.0)
}
