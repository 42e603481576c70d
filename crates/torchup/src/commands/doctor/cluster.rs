//! `doctor --slurm`: a doctor on each allocated node, and how the nodes differ.

use std::ffi::OsString;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use torchup_core::cluster::{self, Difference, Node, SrunOptions};
use torchup_core::msg;
use torchup_core::problem::{Exit, Problem, Result};
use torchup_core::text::{self, printable};
use torchup_host::places;

use super::Args;
use crate::args::options::Global;
use crate::render;
use crate::render::show_node;
use torchup_ops::cluster::{NodeReport, error_lines, visit};

#[derive(Debug, Serialize, JsonSchema)]
pub struct Report {
    /// That of the first node that has one.
    root_cause: Option<String>,
    /// Every node's, each with the key `node` added.
    findings: Vec<Value>,
    nodes: Vec<NodeReport>,
    differences: Vec<Difference>,
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn words(value: &Value) -> String {
    printable(value.as_str().unwrap_or_default())
}

/// What follows from another finding gets only its first line.
fn show_finding(finding: &Value) {
    let (style, word) = if finding["severity"] == "error" {
        (render::BAD, msg!("doctor-word-error"))
    } else {
        (render::CAUTION, msg!("doctor-word-warning"))
    };
    let head = render::styled(style, format!("{word}[{}]:", words(&finding["code"])));
    render::subrow(format_args!("{head} {}", words(&finding["summary"])));
    if !finding["caused_by"].is_null() && !render::is_verbose() {
        return;
    }
    for evidence in items(&finding["evidence"]) {
        render::subrow(format_args!(
            "  {}  {}",
            render::styled(render::DIM, words(&evidence["label"])),
            words(&evidence["value"])
        ));
    }
    for step in items(&finding["remedy"]) {
        let who = match step["who"].as_str() {
            Some("administrator") => msg!("doctor-who-administrator"),
            Some("owner") => msg!("doctor-who-owner"),
            _ => msg!("label-hint"),
        };
        render::subrow(format_args!("  {who} {}", words(&step["action"])));
        for command in items(&step["commands"]) {
            render::subrow(format_args!("      {}", words(command)));
        }
    }
}

fn show(node: &Node) {
    show_node(node);
    let (findings, errors) = (items(&node.report["findings"]), error_lines(&node.report));
    findings.iter().for_each(show_finding);
    if node.report["root_cause"].is_null() {
        for line in &errors {
            render::subrow(printable(line));
        }
    }
    if node.none_granted {
        render::warn(msg!("slurm-node-without-gpu", node = node.name));
    } else if findings.is_empty() && errors.is_empty() {
        render::subrow(msg!("slurm-node-sound"));
    }
}

pub fn run(args: &Args, options: &SrunOptions, global: &Global) -> Result<Exit> {
    let mut arguments: Vec<OsString> = vec!["doctor".into(), places::absolute(args.project()).into()];
    arguments.extend(args.env.iter().flat_map(|env| ["--env".into(), env.into()]));
    arguments.extend(args.deep.then(|| "--deep".into()));
    arguments.extend(args.require_gpu.then(|| "--require-gpu".into()));
    let nodes = visit(&global.context(), options, msg!("slurm-progress-doctor"), arguments)?;
    nodes.iter().for_each(show);
    let differences = cluster::differences(&nodes);
    for difference in &differences {
        render::row(
            msg!("label-differ"),
            format_args!("{}: {}", difference.fact, printable(&difference.describe())),
        );
    }
    if differences.is_empty() && nodes.len() > 1 {
        render::out(msg!("slurm-nodes-alike"));
    }

    let faulty: Vec<&String> =
        nodes.iter().filter(|node| !node.report["error"].is_null()).map(|node| &node.name).collect();
    let problem = (!faulty.is_empty()).then(|| {
        Problem::failed(msg!("slurm-nodes-faulty", count = faulty.len(), nodes = text::list(&faulty)))
    });
    let mut findings = Vec::new();
    for node in &nodes {
        for mut finding in items(&node.report["findings"]).iter().filter_map(Value::as_object).cloned() {
            finding.insert("node".to_owned(), node.name.as_str().into());
            findings.push(finding.into());
        }
    }
    let root_cause = nodes.iter().find_map(|node| node.report["root_cause"].as_str()).map(str::to_owned);
    let report = Report {
        root_cause,
        findings,
        nodes: nodes.into_iter().map(NodeReport::from).collect(),
        differences,
    };
    Ok(render::finish(&report, problem.as_ref()))
}
