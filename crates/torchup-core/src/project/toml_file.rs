//! Walking a TOML file, with the line of each value at hand.

use toml_edit::{Document, Item, TableLike, Value};

use super::Origin;
use super::reader::Text;
use crate::msg;
use crate::problem::{Problem, Result};

pub(super) fn parse(text: &Text) -> Result<Document<&str>> {
    Document::parse(text.content.as_str()).map_err(|error| {
        text.malformed(text.line_at(error.span().map_or(0, |span| span.start)), error.message())
    })
}

#[derive(Clone, Copy)]
enum Content<'a> {
    Absent,
    Item(&'a Item),
    Value(&'a Value),
    Table(&'a toml_edit::Table),
}

/// A value that may be absent, so that a path of keys needs no check at each step.
#[derive(Clone, Copy)]
pub(super) struct Node<'a> {
    pub text: &'a Text,
    content: Content<'a>,
}

impl<'a> Node<'a> {
    pub fn root(text: &'a Text, document: &'a Document<&str>) -> Self {
        Self { text, content: Content::Item(document.as_item()) }
    }

    fn with(self, content: Content<'a>) -> Self {
        Self { content, ..self }
    }

    fn value(self) -> Option<&'a Value> {
        match self.content {
            Content::Item(item) => item.as_value(),
            Content::Value(value) => Some(value),
            _ => None,
        }
    }

    fn table(self) -> Option<&'a dyn TableLike> {
        match self.content {
            Content::Item(item) => item.as_table_like(),
            Content::Value(value) => value.as_inline_table().map(|table| table as &dyn TableLike),
            Content::Table(table) => Some(table),
            Content::Absent => None,
        }
    }

    pub fn exists(self) -> bool {
        !matches!(self.content, Content::Absent)
    }

    /// `path` is keys with dots between.
    pub fn get(self, path: &str) -> Self {
        path.split('.').fold(self, |node, key| {
            node.with(node.table().and_then(|table| table.get(key)).map_or(Content::Absent, Content::Item))
        })
    }

    pub fn entries(self) -> Vec<(&'a str, Self)> {
        let pairs = self.table().into_iter().flat_map(TableLike::iter);
        pairs.map(|(key, item)| (key, self.with(Content::Item(item)))).collect()
    }

    /// The items of a list. Anything else is a list of one.
    pub fn items(self) -> Vec<Self> {
        match (self.content, self.value().and_then(Value::as_array)) {
            (Content::Absent, _) => Vec::new(),
            (_, Some(array)) => array.iter().map(|value| self.with(Content::Value(value))).collect(),
            (Content::Item(Item::ArrayOfTables(tables)), _) => {
                tables.iter().map(|table| self.with(Content::Table(table))).collect()
            }
            _ => vec![self],
        }
    }

    pub fn as_str(self) -> Option<&'a str> {
        self.value()?.as_str()
    }

    pub fn strings(self) -> Vec<&'a str> {
        self.items().into_iter().filter_map(Self::as_str).collect()
    }

    pub fn is_true(self) -> bool {
        self.value().and_then(Value::as_bool) == Some(true)
    }

    pub fn is_false(self) -> bool {
        self.value().and_then(Value::as_bool) == Some(false)
    }

    /// False if it is absent.
    pub fn flag(self) -> Result<bool> {
        if self.exists() && !self.is_true() && !self.is_false() {
            return Err(self.malformed(msg!("project-needs-flag")));
        }
        Ok(self.is_true())
    }

    pub fn is_list(self) -> bool {
        matches!(self.content, Content::Item(Item::ArrayOfTables(_)))
            || self.value().is_some_and(Value::is_array)
    }

    /// A date becomes its text.
    pub fn to_json(self) -> serde_json::Value {
        match self.value() {
            Some(Value::String(text)) => text.value().as_str().into(),
            Some(Value::Boolean(flag)) => (*flag.value()).into(),
            Some(Value::Integer(number)) => (*number.value()).into(),
            Some(Value::Float(number)) => (*number.value()).into(),
            Some(Value::Datetime(time)) => time.value().to_string().into(),
            _ if self.is_list() => self.items().into_iter().map(Self::to_json).collect(),
            _ => self.entries().into_iter().map(|(key, value)| (key, value.to_json())).collect(),
        }
    }

    pub fn origin(self) -> Origin {
        self.text.origin(self.line())
    }

    pub fn line(self) -> usize {
        let span = match self.content {
            Content::Item(item) => item.span(),
            Content::Value(value) => value.span(),
            Content::Table(table) => table.span(),
            Content::Absent => None,
        };
        self.text.line_at(span.map_or(0, |span| span.start))
    }

    pub fn place(self) -> (&'a Text, usize) {
        (self.text, self.line())
    }

    pub fn malformed(self, reason: impl std::fmt::Display) -> Problem {
        self.text.malformed(self.line(), reason)
    }

    pub fn string(self) -> Result<&'a str> {
        self.as_str().ok_or_else(|| self.malformed(msg!("project-needs-string")))
    }
}

/// A git source as uv, poetry, pipenv and pylock.toml write it.
pub(super) fn git_url(repository: &str, table: Node) -> String {
    let revision =
        ["commit-id", "rev", "tag", "branch", "ref"].iter().find_map(|key| table.get(key).as_str());
    let revision = revision.map(|revision| format!("@{revision}")).unwrap_or_default();
    let within =
        table.get("subdirectory").as_str().map(|path| format!("#subdirectory={path}")).unwrap_or_default();
    format!("git+{}{revision}{within}", repository.trim_start_matches("git+"))
}
