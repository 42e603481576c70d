//! `doctor --slurm`: a doctor on each allocated node, and how the nodes differ.

use std::ffi::OsString;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use torchup_core::cluster::{self, Difference, SrunOptions};
use torchup_core::msg;
use torchup_core::problem::{Problem, Result};
use torchup_core::text;
use torchup_host::places;

use super::DoctorOptions;
use crate::cluster::{NodeReport, visit};
use crate::{Context, Event};

#[derive(Debug, Serialize, JsonSchema)]
pub struct Report {
    /// That of the first node that has one.
    pub root_cause: Option<String>,
    /// Every node's, each with the key `node` added.
    pub findings: Vec<Value>,
    pub nodes: Vec<NodeReport>,
    pub differences: Vec<Difference>,
}

pub fn doctor(
    context: &Context,
    options: &DoctorOptions,
    srun: &SrunOptions,
) -> Result<(Report, Option<Problem>)> {
    let mut arguments: Vec<OsString> = vec!["doctor".into(), places::absolute(&options.project).into()];
    arguments.extend(options.env.iter().flat_map(|env| ["--env".into(), env.into()]));
    arguments.extend(options.deep.then(|| "--deep".into()));
    arguments.extend(options.require_gpu.then(|| "--require-gpu".into()));
    let nodes = visit(context, srun, msg!("slurm-progress-doctor"), arguments)?;
    for node in &nodes {
        context.tell(Event::NodeExamined(node));
        if node.none_granted {
            context.warn(msg!("slurm-node-without-gpu", node = node.name));
        }
    }
    let differences = cluster::differences(&nodes);
    let faulty: Vec<&String> =
        nodes.iter().filter(|node| !node.report["error"].is_null()).map(|node| &node.name).collect();
    let problem = (!faulty.is_empty()).then(|| {
        Problem::failed(msg!("slurm-nodes-faulty", count = faulty.len(), nodes = text::list(&faulty)))
    });
    let mut findings = Vec::new();
    for node in &nodes {
        let own = node.report["findings"].as_array().into_iter().flatten();
        for mut finding in own.filter_map(Value::as_object).cloned() {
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
    Ok((report, problem))
}
