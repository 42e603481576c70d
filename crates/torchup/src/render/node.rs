//! A cluster's node, and what its doctor found.

use serde_json::Value;
use torchup_core::cluster::Node;
use torchup_core::msg;
use torchup_core::text::printable;
use torchup_ops::cluster::error_lines;

use super::{BAD, CAUTION, Console, DIM, styled};

pub fn show_node(console: &Console, node: &Node) {
    let [(_, gpus), (_, driver), ..] = node.facts();
    console.row(msg!("label-node"), msg!("slurm-node", node = node.name, gpus = gpus, driver = driver));
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn words(value: &Value) -> String {
    printable(value.as_str().unwrap_or_default())
}

/// What follows from another finding gets only its first line.
fn show_finding(console: &Console, finding: &Value) {
    let (style, word) = if finding["severity"] == "error" {
        (BAD, msg!("doctor-word-error"))
    } else {
        (CAUTION, msg!("doctor-word-warning"))
    };
    let head = styled(style, format!("{word}[{}]:", words(&finding["code"])));
    console.subrow(format_args!("{head} {}", words(&finding["summary"])));
    if !finding["caused_by"].is_null() && !console.is_verbose() {
        return;
    }
    for evidence in items(&finding["evidence"]) {
        console.subrow(format_args!(
            "  {}  {}",
            styled(DIM, words(&evidence["label"])),
            words(&evidence["value"])
        ));
    }
    for step in items(&finding["remedy"]) {
        let who = match step["who"].as_str() {
            Some("administrator") => msg!("doctor-who-administrator"),
            Some("owner") => msg!("doctor-who-owner"),
            _ => msg!("label-hint"),
        };
        console.subrow(format_args!("  {who} {}", words(&step["action"])));
        for command in items(&step["commands"]) {
            console.subrow(format_args!("      {}", words(command)));
        }
    }
}

pub fn show_examined(console: &Console, node: &Node) {
    show_node(console, node);
    let (findings, errors) = (items(&node.report["findings"]), error_lines(&node.report));
    for finding in findings {
        show_finding(console, finding);
    }
    if node.report["root_cause"].is_null() {
        for line in &errors {
            console.subrow(printable(line));
        }
    }
    if !node.none_granted && findings.is_empty() && errors.is_empty() {
        console.subrow(msg!("slurm-node-sound"));
    }
}
