//! The last step of all text on its way out: secrets are hidden, and control characters escaped.

use std::fmt::{Display, Write as _};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anstyle::Style;
use serde_json::Value;
use torchup_core::message::Message;
use torchup_core::problem::Problem;
use torchup_core::source_url::UrlVariables;
use torchup_core::text::{self, drives_terminal, printable};

/// Stands for the escape character of our own styles until a line is written. No path, argument or
/// variable can hold it, so any real escape character is somebody else's.
const STYLE_MARK: &str = "\0";
const STYLE_CODES: [&str; 9] = ["[0m", "[1m", "[2m", "[31m", "[32m", "[33m", "[34m", "[35m", "[36m"];

pub fn styled(style: Style, text: impl Display) -> String {
    let [start, end] =
        [format!("{style}"), format!("{style:#}")].map(|code| code.replace('\x1b', STYLE_MARK));
    format!("{start}{text}{end}")
}

/// Changes the text between our styles, and the styles themselves.
fn map_parts(text: &str, words: impl Fn(&str) -> String, style: impl Fn(&str) -> String) -> String {
    let (mut mapped, mut start) = (String::new(), 0);
    for (at, _) in text.match_indices(STYLE_MARK) {
        let rest = &text[at + STYLE_MARK.len()..];
        if let Some(code) = STYLE_CODES.iter().find(|code| rest.starts_with(**code)) {
            mapped += &words(&text[start..at]);
            mapped += &style(code);
            start = at + STYLE_MARK.len() + code.len();
        }
    }
    mapped + &words(&text[start..])
}

pub fn unstyled(text: &str) -> String {
    map_parts(text, str::to_owned, |_| String::new())
}

fn map_words(text: &str, words: impl Fn(&str) -> String) -> String {
    map_parts(text, words, |code| format!("{STYLE_MARK}{code}"))
}

/// Text that must stay on one line, such as a cell or a message's argument, with no login or token in
/// its URLs. Our styles stay.
pub fn inline(text: &str) -> String {
    map_words(text, |words| printable(&text::without_credentials(words)))
}

/// The values of a project's variables. They are hidden before logins and tokens are cut out, since a
/// value that has been cut in two would no longer be recognised.
#[derive(Default)]
pub(super) struct Secrets(Mutex<UrlVariables>);

impl Secrets {
    fn variables(&self) -> MutexGuard<'_, UrlVariables> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, variables: &UrlVariables) {
        self.variables().extend(variables);
    }

    fn remove_from(&self, text: &str) -> String {
        text::without_credentials(&self.variables().hide(text))
    }

    /// Another program's words, in which a variable's value may stand outside any URL.
    pub fn quoted(&self, text: &str) -> String {
        self.variables().hide_anywhere(text)
    }

    pub fn message(&self, mut message: Message) -> Message {
        for (_, argument) in &mut message.args {
            *argument = map_words(argument, |words| self.variables().hide(words));
        }
        message
    }

    pub fn problem(&self, problem: &Problem) -> Problem {
        Problem {
            message: self.message(problem.message.clone()),
            details: problem.details.iter().map(|detail| self.quoted(detail)).collect(),
            hints: problem.hints.iter().map(|hint| self.message(hint.clone())).collect(),
            ..problem.clone()
        }
    }

    /// As [`inline`].
    pub fn inline(&self, text: &str) -> String {
        map_words(text, |words| printable(&self.remove_from(words)))
    }

    /// Text of any number of lines, as the terminal is to get it.
    pub fn for_terminal(&self, text: impl Display) -> String {
        let lines = |words: &str| text::join(self.remove_from(words).split('\n').map(printable), "\n");
        map_parts(&text.to_string(), lines, |code| format!("\x1b{code}"))
    }

    /// Hides the secrets in every string, keys too.
    pub fn json(&self, value: Value) -> Value {
        match value {
            Value::String(text) => self.remove_from(&text).into(),
            Value::Array(items) => items.into_iter().map(|item| self.json(item)).collect(),
            Value::Object(fields) => {
                fields.into_iter().map(|(key, field)| (self.remove_from(&key), self.json(field))).collect()
            }
            other => other,
        }
    }
}

/// Spells out the control characters that JSON lets stand. On Windows it spells out all but ASCII, since
/// PowerShell and Python read a program's output in a legacy code page, which would garble a Chinese path.
pub(super) fn json_text(json: &str) -> String {
    let mut spelled = String::with_capacity(json.len());
    for character in json.chars() {
        if character != '\n' && drives_terminal(character) || cfg!(windows) && !character.is_ascii() {
            for unit in character.encode_utf16(&mut [0; 2]) {
                let _ = write!(spelled, "\\u{unit:04x}");
            }
        } else {
            spelled.push(character);
        }
    }
    spelled
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::render::{BAD, BOLD};

    #[test]
    fn only_our_own_styles_reach_the_terminal() {
        let line = styled(BAD, "a\x1b[1m\x1b]0;T\x07\0[2J") + "\n\u{9b}";
        assert_eq!(
            Secrets::default().for_terminal(line),
            "\x1b[1m\x1b[31ma\\u{1b}[1m\\u{1b}]0;T\\u{7}\\u{0}[2J\x1b[0m\n\\u{9b}"
        );
    }

    #[test]
    fn a_token_goes_and_the_style_after_it_stays() {
        let cell = inline(&styled(BOLD, "a\nhttps://me:a/b@h.test/x?sig=1"));
        assert_eq!(Secrets::default().for_terminal(cell), "\x1b[1ma\\nhttps://h.test/x\x1b[0m");
    }

    #[test]
    fn a_variable_is_hidden_whole_even_where_a_token_would_be_cut() {
        crate::messages::init(Some("en"));
        let (mut variables, secrets) = (UrlVariables::default(), Secrets::default());
        variables.read("-f https://h.test/a?token=${T}", |_| Some("front)SEKRET".into()));
        secrets.add(&variables);
        let message = torchup_core::msg!("io-failed", reason = "https://h.test/a?token=front)SEKRET");
        let shown = secrets.for_terminal(secrets.message(message));
        assert!(shown.ends_with("https://h.test/a?token=${T}"), "{shown}");
    }

    #[test]
    fn json_keeps_its_values_and_loses_its_secrets() {
        let value = Secrets::default()
            .json(serde_json::json!({"https://a:b@h.test": ["\u{9b}\u{202e}", "http://t@h.test/x"]}));
        assert_eq!(json_text(&value.to_string()), r#"{"https://h.test":["\u009b\u202e","http://h.test/x"]}"#);
    }
}
