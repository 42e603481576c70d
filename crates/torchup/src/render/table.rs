//! Columns, aligned by display width.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::safe;

/// The symbols whose width depends on the font, and what stands for each.
const SYMBOLS: [(char, &str); 17] = [
    ('▁', "_"),
    ('▂', "."),
    ('▃', ":"),
    ('▄', "-"),
    ('▅', "="),
    ('▆', "+"),
    ('▇', "*"),
    ('█', "#"),
    ('░', "."),
    ('°', ""),
    ('±', "+-"),
    ('→', "->"),
    ('²', "^2"),
    ('…', "~"),
    ('“', "\""),
    ('”', "\""),
    ('×', "x"),
];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Symbols {
    #[default]
    Unicode,
    /// For a legacy console, which draws the symbols wider than it counts them.
    Ascii,
}

impl Symbols {
    pub fn of_this_console() -> Self {
        if torchup_host::system::console_widens_symbols() { Self::Ascii } else { Self::Unicode }
    }

    /// A cell as the console can keep it in line.
    pub fn drawable(self, cell: &str) -> String {
        let replaced = if self == Self::Ascii { &SYMBOLS[..] } else { &[] };
        replaced.iter().fold(safe::inline(cell), |cell, (symbol, plain)| cell.replace(*symbol, plain))
    }
}

/// Colour codes take no room.
pub fn width(text: &str) -> usize {
    safe::unstyled(&safe::inline(text)).width()
}

pub fn pad(text: &str, columns: usize) -> String {
    format!("{text}{}", " ".repeat(columns.saturating_sub(width(text))))
}

/// Plain text, cut to fit.
pub fn shorten(text: &str, columns: usize) -> String {
    // Secrets go first, since the cut could leave a password without the rest of its URL.
    let text = safe::inline(text);
    if text.width() <= columns {
        return text;
    }
    let mut used = 0;
    let fits = |character: &char| {
        used += character.width().unwrap_or(0);
        used + 3 <= columns
    };
    text.chars().take_while(fits).chain("...".chars()).collect()
}

/// The header and then the rows, with each cell passed through `drawable`.
pub(super) fn lines(
    header: &[String],
    rows: &[Vec<String>],
    drawable: impl Fn(&str) -> String,
) -> Vec<String> {
    let all = [header].into_iter().chain(rows.iter().map(Vec::as_slice));
    let all: Vec<Vec<String>> = all.map(|row| row.iter().map(|cell| drawable(cell)).collect()).collect();
    let widest = |column: usize| {
        all.iter().filter_map(|row| row.get(column).map(|cell| width(cell))).max().unwrap_or(0)
    };
    let widths: Vec<usize> = (0..header.len()).map(widest).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).map(|(cell, &columns)| pad(cell, columns));
        torchup_core::text::join(cells, "  ").trim_end().to_owned()
    };
    all.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chinese_takes_two_columns_and_colour_none() {
        assert_eq!(pad("显存", 6), "显存  ");
        assert_eq!(width(&safe::styled(crate::render::BOLD, "GPU")), 3);
        assert_eq!(Symbols::Ascii.drawable("±2°C"), "+-2C");
        assert_eq!(shorten("训练一个模型", 8), "训练...");
    }
}
