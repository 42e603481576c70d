//! Columns, aligned by display width.

use std::sync::LazyLock;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::safe;

pub static IS_LEGACY_CONSOLE: LazyLock<bool> = LazyLock::new(torchup_host::system::console_widens_symbols);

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

/// A cell as this console can keep it in line.
pub fn drawable(cell: &str) -> String {
    let symbols = if *IS_LEGACY_CONSOLE { &SYMBOLS[..] } else { &[] };
    symbols.iter().fold(safe::inline(cell), |cell, (symbol, plain)| cell.replace(*symbol, plain))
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

/// Prints the rows under a bold header.
pub fn print(header: &[String], rows: &[Vec<String>]) {
    let cells = |row: &[String]| row.iter().map(|cell| drawable(cell)).collect::<Vec<_>>();
    let all = || [header].into_iter().chain(rows.iter().map(Vec::as_slice)).map(cells);
    let widest =
        |column: usize| all().filter_map(|row| row.get(column).map(|cell| width(cell))).max().unwrap_or(0);
    let widths: Vec<usize> = (0..header.len()).map(widest).collect();
    for (number, row) in all().enumerate() {
        let line = torchup_core::text::join(
            row.iter().zip(&widths).map(|(cell, &columns)| pad(cell, columns)),
            "  ",
        );
        super::out(if number == 0 {
            super::styled(super::BOLD, line.trim_end())
        } else {
            line.trim_end().to_owned()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chinese_takes_two_columns_and_colour_none() {
        assert_eq!(pad("显存", 6), "显存  ");
        assert_eq!(width(&safe::styled(crate::render::BOLD, "GPU")), 3);
        assert_eq!(shorten("训练一个模型", 8), "训练...");
    }
}
