//! Bytes to text, and text that is safe and pleasant to show.

use std::fmt::Display;

/// Serialises a type through `Display`.
#[macro_export]
macro_rules! serialize_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(
                &self,
                serializer: S,
            ) -> ::std::result::Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                String::json_schema(generator)
            }
        }
    };
}

/// Stores a type as text, through `Display` and `FromStr`.
#[macro_export]
macro_rules! stored_as_text {
    ($type:ty) => {
        $crate::serialize_as_text!($type);

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(
                deserializer: D,
            ) -> ::std::result::Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}

/// Follows a byte-order mark, and otherwise reads UTF-8. A comment in a legacy encoding becomes
/// replacement characters and leaves the lines around it whole.
pub fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n").replace('\r', "\n")
}

fn escaped(text: &str, needs_escape: impl Fn(char) -> bool) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if needs_escape(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Control characters, line breaks, and the marks that change the direction of text.
pub fn drives_terminal(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Characters of no width, which come along when text is copied from a page.
pub fn is_zero_width(character: char) -> bool {
    matches!(
        character,
        '\u{ad}' | '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}'
    )
}

/// Text from a page or a chat, as it would have been typed.
pub fn with_plain_spaces(text: &str) -> String {
    let plain = |c: char| if c.is_whitespace() && !c.is_ascii() { ' ' } else { c };
    text.chars().filter(|&c| !is_zero_width(c)).map(plain).collect()
}

/// Escapes control characters, so that another user's text cannot drive the terminal.
pub fn printable(text: &str) -> String {
    escaped(text, drives_terminal)
}

/// Escapes what looks like a plain space or like nothing, since it may be the very cause of an error.
pub fn with_invisibles_shown(text: &str) -> String {
    escaped(text, |c| is_zero_width(c) || c.is_whitespace() && !c.is_ascii())
}

/// Removes the login and any token from every URL in the text. The renderer does so for all that is shown.
pub fn without_credentials(text: &str) -> String {
    use crate::credentials::{without_channel_tokens, without_secret_login, without_tokens};
    without_channel_tokens(&without_tokens(&without_secret_login(text)))
}

/// Whether a setting's value means yes, to pip and uv alike.
pub fn is_on(value: &str) -> bool {
    matches!(value.to_ascii_lowercase().as_str(), "1" | "true" | "t" | "yes" | "y" | "on")
}

pub fn join(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// The first few, for a message.
pub fn some_of(items: impl IntoIterator<Item = impl Display>) -> String {
    const SHOWN: usize = 4;
    let mut items = items.into_iter();
    let shown = list(items.by_ref().take(SHOWN));
    if items.next().is_some() { shown + ", ..." } else { shown }
}

/// Secrets go first, since the cut could leave a password without the rest of its URL.
pub fn shorten(text: &str, characters: usize) -> String {
    let text = without_credentials(text);
    match text.char_indices().nth(characters) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    }
}

pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    join(items, ", ")
}

pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;

pub fn size(bytes: u64) -> String {
    match bytes {
        GIB.. => format!("{:.1} GiB", bytes as f64 / GIB as f64),
        MIB.. => format!("{} MiB", bytes / MIB),
        _ => format!("{} KiB", bytes.div_ceil(1024)),
    }
}

/// Three significant digits, or all of the whole ones.
pub fn number(value: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].iter().filter(|limit| value < **limit).count();
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_windows_file_reads_like_a_clean_one() {
        let utf16: Vec<u8> = "\u{feff}torch\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(decode(&utf16), "torch\n");
        assert_eq!(decode(b"\xef\xbb\xbftorch\r\n"), "torch\n");
    }

    #[test]
    fn credentials_go_and_the_rest_stays() {
        let text = "GET https://me:p@ss@mirror.test/a@b failed, see http://other.test";
        assert_eq!(without_credentials(text), "GET https://mirror.test/a@b failed, see http://other.test");
    }

    #[test]
    fn control_characters_are_shown_as_text() {
        assert_eq!(printable("训练\x1b[2J\n"), "训练\\u{1b}[2J\\n");
    }
}
