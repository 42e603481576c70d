//! The one object that `--json` prints.

use schemars::JsonSchema;
use serde::Serialize;
use torchup_core::message::Message;
use torchup_core::msg;
use torchup_core::problem::Problem;

use super::safe::{self, Secrets};

const SCHEMA_VERSION: u32 = 1;

#[derive(Debug, Serialize, JsonSchema)]
pub struct ErrorJson<'a> {
    /// Stable, and never translated.
    code: &'a str,
    #[serde(flatten)]
    problem: &'a Problem,
}

/// What `--json` prints around every command's own keys.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Envelope<'a, T> {
    schema_version: u32,
    #[serde(flatten)]
    report: Option<&'a T>,
    warnings: Vec<Message>,
    error: Option<ErrorJson<'a>>,
}

pub fn text<T: Serialize>(
    report: Option<&T>,
    problem: Option<&Problem>,
    warnings: &[Message],
    secrets: &Secrets,
) -> String {
    let problem = problem.map(|problem| secrets.problem(problem));
    let error = problem.as_ref().map(|problem| ErrorJson { code: &problem.message.id, problem });
    let envelope = Envelope { schema_version: SCHEMA_VERSION, report, warnings: warnings.to_vec(), error };
    // Through text, since a direct conversion would add digits to an `f32`. Only a path that is not Unicode can fail.
    match serde_json::to_string(&envelope).and_then(|json| serde_json::from_str(&json)) {
        Ok(value) => safe::json_text(&format!("{:#}", secrets.json(value))),
        Err(error) => {
            text::<()>(None, Some(&Problem::failed(msg!("io-failed", reason = error))), warnings, secrets)
        }
    }
}
