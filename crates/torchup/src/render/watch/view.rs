//! The live view's layout, as a pure function of its state and the terminal's size.

use std::collections::{HashMap, HashSet, VecDeque};

use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};
use torchup_core::hardware::Throttle;
use torchup_core::machine::Memory;
use torchup_core::msg;
use torchup_core::text::{GIB, MIB};

use super::{Card, Screen};
use crate::render::sharing;
use crate::render::table::{self, Symbols};

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dim();
const HEADER: Style = Style::new().bold().reversed();
const PLAIN: Style = Style::new();
const HOT_CELSIUS: u32 = 83;

/// Cuts with one column's mark, since columns here are narrow. Every cell passes through here, and so
/// through `drawable`: no text of another user's reaches the terminal as anything but text.
fn fit(symbols: Symbols, text: &str, columns: usize) -> String {
    let text = symbols.drawable(text).chars().take(columns * 2 + 1).collect::<String>();
    if table::width(&text) <= columns {
        return table::pad(&text, columns);
    }
    let cut = table::shorten(&format!("{text}   "), columns + 2);
    table::pad(&symbols.drawable(&format!("{}…", &cut[..cut.len() - 3])), columns)
}

fn row(
    symbols: Symbols,
    widths: &[usize],
    cells: impl IntoIterator<Item = (String, Style)>,
) -> Line<'static> {
    cells
        .into_iter()
        .zip(widths)
        .map(|((text, style), &columns)| Span::styled(fit(symbols, &text, columns) + " ", style))
        .collect()
}

fn header(symbols: Symbols, widths: &[usize], titles: impl IntoIterator<Item = String>) -> Line<'static> {
    row(symbols, widths, titles.into_iter().map(|title| (title, HEADER)))
}

/// The newest point is at the right.
fn graph(history: &VecDeque<Option<u64>>, columns: usize) -> String {
    let bar = |point: &Option<u64>| {
        point.map_or(' ', |percent| BARS[usize::try_from((percent.min(100) * 7 + 50) / 100).unwrap_or(0)])
    };
    let bars: String = history.iter().skip(history.len().saturating_sub(columns)).map(bar).collect();
    format!("{bars:>columns$}")
}

fn known(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

fn gib(memory: Option<Memory>) -> String {
    let gib = |bytes: u64| bytes as f64 / GIB as f64;
    format!(
        "{:>10}",
        known(memory.map(|memory| format!("{:.1}/{:.0}G", gib(memory.used), gib(memory.total))))
    )
}

fn state(card: &Card, claimant: Option<&&str>) -> (String, Style) {
    // An idle card's clocks are held down too, and that is no news.
    let throttle = if card.gpu.load.get() == Some(0) { None } else { card.throttle };
    let throttle = throttle.map(|reason| match reason {
        Throttle::Heat => msg!("watch-throttle-heat"),
        Throttle::PowerSupply | Throttle::Hardware => msg!("watch-throttle-hardware"),
        Throttle::PowerLimit => msg!("watch-throttle-power"),
        Throttle::ClockSetting => msg!("watch-throttle-clock"),
    });
    match (throttle, claimant) {
        _ if card.is_silent => (msg!("watch-silent").to_string(), BOLD.fg(Color::Red)),
        (Some(reason), _) => (reason.to_string(), BOLD.fg(Color::Yellow)),
        (None, Some(user)) => (format!("@{user}"), PLAIN.fg(Color::Cyan)),
        (None, None) => (String::new(), PLAIN),
    }
}

fn cards(screen: &Screen, width: usize) -> Vec<Line<'static>> {
    let name = |card: &Card| card.gpu.display_name().trim_start_matches("GeForce ").to_owned();
    // Index, load, memory, temperature, power and state, and a gap after each of the nine columns.
    let spare = width.saturating_sub(3 + 4 + 10 + 4 + 8 + 10 + 9);
    let names = screen
        .cards
        .iter()
        .map(|card| table::width(&name(card)))
        .max()
        .unwrap_or(0)
        .clamp(4, (spare / 3).max(12));
    let graphs = spare.saturating_sub(names).max(2);
    let widths = [3, names, 4, graphs - graphs / 2, 10, graphs / 2, 4, 8, 10];
    let [name_title, load, memory, temperature, power, status] = [
        msg!("column-name"),
        msg!("column-load"),
        msg!("column-memory"),
        msg!("column-temperature"),
        msg!("column-power"),
        msg!("column-state"),
    ]
    .map(|title| title.to_string());
    let mut lines = vec![header(
        screen.symbols,
        &widths,
        ["GPU".into(), name_title, load, String::new(), memory, String::new(), temperature, power, status],
    )];

    let claims = screen.sharing.claims.iter();
    let claimants: HashMap<u32, &str> =
        claims.flat_map(|claim| claim.gpus.iter().map(|&gpu| (gpu, &*claim.username))).collect();
    for card in &screen.cards {
        let (gpu, sensors) = (&card.gpu, &card.gpu.sensors);
        let live =
            |text: String, style: Style| if card.is_silent { (String::new(), DIM) } else { (text, style) };
        let watts = |milliwatts: Option<u32>| known(milliwatts.map(|milliwatts| milliwatts / 1000));
        let is_hot = sensors.celsius.get().is_some_and(|celsius| celsius >= HOT_CELSIUS);
        let cells = [
            (gpu.index.to_string(), BOLD),
            (name(card), if card.is_silent { DIM } else { PLAIN }),
            live(format!("{:>4}", known(gpu.load.get().map(|load| format!("{load}%")))), PLAIN),
            (graph(&card.loads, widths[3]), PLAIN.fg(Color::Green)),
            live(gib(gpu.memory.get()), PLAIN),
            (graph(&card.memories, widths[5]), PLAIN.fg(Color::Blue)),
            live(
                known(sensors.celsius.get().map(|celsius| format!("{celsius}°C"))),
                if is_hot { BOLD.fg(Color::Red) } else { PLAIN },
            ),
            live(
                format!(
                    "{:>8}",
                    format!("{}/{}W", watts(sensors.milliwatts.get()), watts(sensors.milliwatt_limit.get()))
                ),
                PLAIN,
            ),
            state(card, claimants.get(&gpu.index)),
        ];
        lines.push(row(screen.symbols, &widths, cells));
        if card.is_silent {
            continue;
        }
        for (at, slice) in gpu.mig.iter().flatten().enumerate() {
            let profile = slice.name.value().and_then(|name| name.rsplit(' ').next()).unwrap_or_default();
            let cells = [
                String::new(),
                format!("MIG{at} {profile}"),
                String::new(),
                String::new(),
                gib(slice.memory.get()),
            ];
            lines.push(row(screen.symbols, &widths, cells.map(|cell| (cell, DIM))));
        }
    }
    lines
}

/// The last column takes what the others leave.
fn with_rest<const N: usize>(mut widths: [usize; N], width: usize) -> [usize; N] {
    widths[N - 1] = width.saturating_sub(widths.iter().sum::<usize>() + N).max(1);
    widths
}

fn leases(screen: &Screen, width: usize) -> Vec<Line<'static>> {
    let (widths, mut rows) =
        (with_rest([22, 7, 10, 7, 0], width), sharing::rows(&screen.sharing).into_iter());
    let Some(titles) = rows.next() else { return Vec::new() };
    let lease = |(at, cells): (usize, Vec<String>)| {
        let style =
            if at < screen.sharing.claims.len() { PLAIN.fg(Color::Cyan) } else { PLAIN.fg(Color::Magenta) };
        row(screen.symbols, &widths, cells.into_iter().zip([style, PLAIN, PLAIN, PLAIN, PLAIN]))
    };
    [Line::default(), header(screen.symbols, &widths, titles)]
        .into_iter()
        .chain(rows.enumerate().map(lease))
        .collect()
}

/// A title, as much of the page as fits, and a line of keys. It keeps `scroll` within the page.
pub(super) fn lines(screen: &mut Screen, width: usize, height: usize) -> Vec<Line<'static>> {
    let widths = with_rest([3, 7, 10, 10, 0], width);
    let titles =
        [msg!("column-user"), msg!("column-memory"), msg!("column-command")].map(|title| title.to_string());
    let mut upper = [cards(screen, width), leases(screen, width)].concat();
    upper.extend([
        Line::default(),
        header(screen.symbols, &widths, ["GPU".to_owned(), "PID".to_owned()].into_iter().chain(titles)),
    ]);

    let leftovers: HashSet<u32> = screen.sharing.leftovers.iter().map(|leftover| leftover.pid).collect();
    let processes: Vec<_> = screen
        .cards
        .iter()
        .flat_map(|card| card.gpu.all_processes().map(move |process| (card, process)))
        .collect();
    let (total, room) = (upper.len() + processes.len(), height.saturating_sub(2));
    let scroll = screen.scroll.min(total.saturating_sub(room));
    let lower = processes.iter().skip(scroll.saturating_sub(upper.len())).map(|(card, process)| {
        let (command, style) = match process.command.join(" ") {
            command if leftovers.contains(&process.pid) => {
                (format!("[{}] {command}", msg!("watch-leftover")), PLAIN.fg(Color::Yellow))
            }
            command => (command, if card.is_silent { DIM } else { PLAIN }),
        };
        let memory = format!("{:>10}", known(process.memory.map(|bytes| format!("{} MiB", bytes / MIB))));
        let cells = [
            card.gpu.index.to_string(),
            process.pid.to_string(),
            known(process.user.as_ref()),
            memory,
            command,
        ];
        row(screen.symbols, &widths, cells.map(|cell| (cell, style)))
    });

    let mut lines = vec![Line::styled(fit(screen.symbols, &screen.title, width), BOLD)];
    lines.extend(
        upper.into_iter().skip(scroll).chain(lower).chain(std::iter::repeat(Line::default())).take(room),
    );
    let keys = if total > room {
        msg!("watch-keys-scroll", first = scroll + 1, last = scroll + room, total = total)
    } else {
        msg!("watch-keys")
    };
    lines.push(Line::styled(fit(screen.symbols, &keys.to_string(), width), DIM));
    if !screen.colour {
        lines.iter_mut().flat_map(|line| &mut line.spans).for_each(|span| span.style.fg = None);
    }
    screen.scroll = scroll;
    lines
}

#[cfg(test)]
mod tests {
    use torchup_core::machine::{Gpu, GpuProcess, Reading};

    use super::*;

    #[test]
    fn every_size_is_filled_and_never_overrun() {
        let process = GpuProcess {
            command: vec!["训练\x1b[2J".repeat(40)],
            user: Some("张三".repeat(9)),
            ..GpuProcess::default()
        };
        let card = |index| Card {
            gpu: Gpu {
                index,
                name: Reading::Value("NVIDIA RTX 6000 Ada Generation".into()),
                processes: Reading::Value(vec![process.clone(); 3]),
                ..Gpu::default()
            },
            loads: (0..=200).map(Some).collect(),
            ..Card::default()
        };
        let mut screen = Screen { cards: (0..64).map(card).collect(), ..Screen::default() };
        for (width, height, scroll) in
            [(80, 24, 0), (81, 25, usize::MAX), (133, 50, 40), (400, 300, 9), (10, 3, 0), (0, 0, 0)]
        {
            screen.scroll = scroll;
            let lines = lines(&mut screen, width, height);
            assert!(lines.iter().all(|line| !line.to_string().contains(char::is_control)));
            assert!(
                width < 80 || lines.len() == height && lines.iter().all(|line| line.width() <= width),
                "{width}"
            );
        }
    }

    #[test]
    fn a_graph_ends_at_the_newest_point_and_a_gap_stays_a_gap() {
        assert_eq!(graph(&[Some(0), None, Some(100)].into(), 4), " ▁ █");
        assert_eq!(fit(Symbols::Unicode, "训练一个模型", 6), "训练… ");
    }
}
