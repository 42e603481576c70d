//! A long step: a spinner on a terminal, and plain lines in a log.

use std::fmt::Display;
use std::io::IsTerminal;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::safe;

/// A log gets a line at least this often while there is news.
const LOG_INTERVAL: Duration = Duration::from_secs(5);

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Hides the spinners while something else is written.
pub(super) fn pause(write: impl FnOnce()) {
    BARS.suspend(write);
}

pub struct Progress {
    bar: Option<ProgressBar>,
    last_logged: Instant,
    last_news: String,
}

impl Progress {
    pub fn start(title: impl Display) -> Self {
        let title = safe::inline(&title.to_string());
        let bar = (std::io::stderr().is_terminal() && !super::options().quiet).then(|| {
            let style = ProgressStyle::with_template("{spinner} {prefix} {elapsed:.dim} {wide_msg:.dim}");
            let bar = BARS.add(ProgressBar::new_spinner().with_prefix(safe::for_terminal(&title)));
            let style = style.unwrap_or_else(|_| ProgressStyle::default_spinner());
            bar.set_style(if *super::table::IS_LEGACY_CONSOLE { style.tick_chars(r"|/-\ ") } else { style });
            bar.enable_steady_tick(Duration::from_millis(100));
            bar
        });
        if bar.is_none() {
            super::note(format_args!("{title} ..."));
        }
        Self { bar, last_logged: Instant::now(), last_news: String::new() }
    }

    /// What the step is doing now. `-v` shows every one.
    pub fn update(&mut self, news: &str) {
        let news = safe::inline(&safe::quoted(news.trim()));
        let is_due = super::is_verbose() || self.bar.is_none() && self.last_logged.elapsed() > LOG_INTERVAL;
        if is_due && news != self.last_news {
            super::note(format_args!("  {news}"));
            (self.last_logged, self.last_news) = (Instant::now(), news.clone());
        }
        if let Some(bar) = &self.bar {
            bar.set_message(safe::for_terminal(news));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}
