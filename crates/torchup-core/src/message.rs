//! Words for people: an id in the message catalog, and its arguments.

use std::borrow::Cow;
use std::fmt;
use std::sync::OnceLock;

/// Builds a [`Message`]: `msg!("env-missing", path = path.display())`.
/// An argument named `count` selects plural forms.
#[macro_export]
macro_rules! msg {
    ($id:literal $(, $name:ident = $value:expr)* $(,)?) => {
        $crate::message::Message {
            id: $id.into(),
            args: vec![$((stringify!($name), $value.to_string())),*],
        }
    };
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Message {
    pub id: Cow<'static, str>,
    pub args: Vec<(&'static str, String)>,
}

static RENDERER: OnceLock<fn(&Message) -> String> = OnceLock::new();

/// The binary owns the catalog, so that editing a message rebuilds only the binary.
pub fn set_renderer(render: fn(&Message) -> String) {
    RENDERER.get_or_init(|| render);
}

impl Message {
    /// For ids that are built from data, such as one for each stage of a check.
    pub fn keyed(id: impl Into<Cow<'static, str>>) -> Self {
        Self { id: id.into(), args: Vec::new() }
    }
}

/// The text of a message that takes no arguments, if the catalog has it.
pub fn lookup(id: &str) -> Option<String> {
    Some(Message::keyed(id.to_owned()).to_string()).filter(|text| text != id)
}

/// The catalog's text for an enum's value: `prefix`, a dash, and its name in the JSON.
pub fn title(prefix: &str, value: impl serde::Serialize) -> String {
    let value = serde_json::to_value(value).unwrap_or_default();
    let name = value.as_str().unwrap_or_default();
    lookup(&format!("{prefix}-{name}")).unwrap_or_else(|| name.to_owned())
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(render) = RENDERER.get() {
            return f.write_str(&render(self));
        }
        f.write_str(&self.id)?;
        self.args.iter().try_for_each(|(name, value)| write!(f, " {name}={value}"))
    }
}

crate::serialize_as_text!(Message);
