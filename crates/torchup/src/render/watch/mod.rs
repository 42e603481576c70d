//! `gpus --watch`: a live view. It never waits for the driver, so a card that hangs only goes grey.

mod view;

use std::collections::VecDeque;
use std::io::IsTerminal;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use ratatui::{DefaultTerminal, widgets::Paragraph};
use torchup_core::hardware::Throttle;
use torchup_core::machine::Gpu;
use torchup_core::msg;
use torchup_core::problem::{Exit, Problem, Result};
use torchup_host::driver::feed::Sample;
use torchup_host::places;
use torchup_host::process::interrupt;
use torchup_ops::gpus::{Sharing, watch};

use super::Console;
use super::table::Symbols;

/// More points than any terminal has columns for.
const HISTORY: usize = 256;
const LATE: Duration = Duration::from_secs(3);
/// The first samples are shown as they come, and a signal is noticed this soon.
const GLANCE: Duration = Duration::from_millis(500);

enum News {
    Card(Box<Sample>),
    Input(Event),
    InputClosed,
}

#[derive(Default)]
struct Card {
    gpu: Gpu,
    throttle: Option<Throttle>,
    answered: Option<Instant>,
    is_silent: bool,
    /// Percent, oldest first; `None` where there was no reading.
    loads: VecDeque<Option<u64>>,
    memories: VecDeque<Option<u64>>,
}

#[derive(Default)]
struct Screen {
    title: String,
    cards: Vec<Card>,
    sharing: Sharing,
    scroll: usize,
    colour: bool,
    symbols: Symbols,
}

impl Card {
    /// A lost card keeps its name and its last readings, which are then shown as stale.
    fn take(&mut self, Sample { mut gpu, throttle }: Sample) {
        if gpu.is_lost() || gpu.memory.is_fault() {
            self.is_silent = true;
            return;
        }
        watch::name_processes(&mut gpu, &self.gpu);
        self.throttle = throttle.get().and_then(Throttle::from_bits);
        (self.gpu, self.answered, self.is_silent) = (gpu, Some(Instant::now()), false);
    }

    fn record(&mut self, patience: Duration, started: Instant) {
        self.is_silent |= self.answered.unwrap_or(started).elapsed() > patience;
        let memory = self
            .gpu
            .memory
            .get()
            .and_then(|memory| memory.used.saturating_mul(100).checked_div(memory.total));
        for (history, value) in
            [(&mut self.loads, self.gpu.load.get().map(u64::from)), (&mut self.memories, memory)]
        {
            history.drain(..history.len().saturating_sub(HISTORY));
            history.push_back(if self.is_silent { None } else { value });
        }
    }
}

impl Screen {
    /// False to quit.
    fn press(&mut self, key: KeyEvent, page: usize) -> bool {
        self.scroll = match key.code {
            KeyCode::Char('q' | 'Q') | KeyCode::Esc => return false,
            KeyCode::Char('c' | 'd') if key.modifiers.contains(KeyModifiers::CONTROL) => return false,
            KeyCode::Up | KeyCode::Char('k') => self.scroll.saturating_sub(1),
            KeyCode::Down | KeyCode::Char('j') => self.scroll.saturating_add(1),
            KeyCode::PageUp => self.scroll.saturating_sub(page),
            KeyCode::PageDown | KeyCode::Char(' ') => self.scroll.saturating_add(page),
            KeyCode::Home | KeyCode::Char('g') => 0,
            KeyCode::End | KeyCode::Char('G') => usize::MAX,
            _ => self.scroll,
        };
        true
    }

    fn show(
        &mut self,
        terminal: &mut DefaultTerminal,
        news: &Receiver<News>,
        interval: Duration,
    ) -> std::io::Result<()> {
        let started = Instant::now();
        let (mut next_point, mut is_due) = (started + interval.min(GLANCE), true);
        while !interrupt::was_requested() {
            if Instant::now() >= next_point {
                self.cards.iter_mut().for_each(|card| card.record(LATE + interval, started));
                self.sharing = Sharing::observe(&self.cards.iter().map(|card| &card.gpu).collect::<Vec<_>>());
                (next_point, is_due) = (Instant::now() + interval, true);
            }
            if std::mem::take(&mut is_due) {
                terminal.draw(|frame| {
                    let area = frame.area();
                    frame.render_widget(
                        Paragraph::new(view::lines(self, area.width.into(), area.height.into())),
                        area,
                    );
                })?;
            }
            match news.recv_timeout(next_point.saturating_duration_since(Instant::now()).min(GLANCE)) {
                Ok(News::Card(sample)) => {
                    if let Some(card) = self.cards.iter_mut().find(|card| card.gpu.index == sample.gpu.index)
                    {
                        card.take(*sample);
                    }
                }
                Ok(News::Input(Event::Key(key))) if key.kind != KeyEventKind::Release => {
                    if !self.press(key, terminal.size()?.height.saturating_sub(3).into()) {
                        break;
                    }
                    is_due = true;
                }
                Ok(News::Input(_)) => is_due = true,
                Ok(News::InputClosed) => break,
                Err(_) => {}
            }
        }
        Ok(())
    }
}

pub fn show(console: &Console, devices: &[String], interval: Duration) -> Result<Exit> {
    if console.is_json()
        || !std::io::stdout().is_terminal()
        || places::variable("TERM").as_deref() == Some("dumb")
    {
        return Err(Problem::bad_input(msg!("watch-needs-terminal")).hint(msg!("watch-needs-terminal-hint")));
    }
    let (sender, news) = mpsc::sync_channel(256);
    let keys = sender.clone();
    let watched =
        watch::start(devices, interval, move |sample| sender.send(News::Card(Box::new(sample))).is_ok())?;
    let version = watched.driver.map(|version| version.to_string()).unwrap_or_default();
    let mut screen = Screen {
        title: format!("{}   {} {version}", watched.hostname, msg!("label-driver")),
        cards: watched.gpus.into_iter().map(|gpu| Card { gpu, ..Card::default() }).collect(),
        colour: console.has_colour(),
        symbols: console.symbols,
        ..Screen::default()
    };
    interrupt::defer();
    let shown = ratatui::try_init().and_then(|mut terminal| {
        std::thread::spawn(move || {
            while event::read().is_ok_and(|event| keys.send(News::Input(event)).is_ok()) {}
            keys.send(News::InputClosed).is_ok()
        });
        screen.show(&mut terminal, &news, interval)
    });
    let _ = ratatui::try_restore();
    shown?;
    Ok(if interrupt::was_requested() { interrupt::problem().exit } else { Exit::Done })
}
