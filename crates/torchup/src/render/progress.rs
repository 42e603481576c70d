//! A long step: a spinner on a terminal, and plain lines in a log.

use std::io::IsTerminal;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use torchup_core::message::Message;

use super::Console;
use super::table::Symbols;

/// A log gets a line at least this often while there is news.
const LOG_INTERVAL: Duration = Duration::from_secs(5);

pub struct Progress {
    console: Console,
    bar: Option<ProgressBar>,
    /// The last line that was logged, and when.
    logged: Mutex<(String, Instant)>,
}

impl Progress {
    pub fn start(console: &Console, title: Message) -> Self {
        let title = console.secrets.inline(&console.secrets.message(title).to_string());
        let bar = (std::io::stderr().is_terminal() && !console.options.quiet).then(|| {
            let style = ProgressStyle::with_template("{spinner} {prefix} {elapsed:.dim} {wide_msg:.dim}");
            let bar = console
                .bars
                .add(ProgressBar::new_spinner().with_prefix(console.secrets.for_terminal(&title)));
            let style = style.unwrap_or_else(|_| ProgressStyle::default_spinner());
            bar.set_style(if console.symbols == Symbols::Ascii { style.tick_chars(r"|/-\ ") } else { style });
            bar.enable_steady_tick(Duration::from_millis(100));
            bar
        });
        if bar.is_none() {
            console.note(format_args!("{title} ..."));
        }
        Self { console: console.clone(), bar, logged: Mutex::new((String::new(), Instant::now())) }
    }
}

impl torchup_ops::Progress for Progress {
    /// `-v` shows every one.
    fn update(&self, news: &str) {
        let secrets = &self.console.secrets;
        let news = secrets.inline(&secrets.quoted(news.trim()));
        let mut logged = self.logged.lock().unwrap_or_else(PoisonError::into_inner);
        let (last_news, since) = &*logged;
        let is_due = self.console.is_verbose() || self.bar.is_none() && since.elapsed() > LOG_INTERVAL;
        if is_due && news != *last_news {
            self.console.note(format_args!("  {news}"));
            *logged = (news.clone(), Instant::now());
        }
        if let Some(bar) = &self.bar {
            bar.set_message(secrets.for_terminal(news));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}
