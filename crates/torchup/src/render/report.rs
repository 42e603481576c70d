//! `report`'s record as text and as Markdown.
//!
//! Up to the list of libraries the labels are those of `torch.utils.collect_env`, which bug trackers ask for
//! and tools read, so those are never translated.

use std::fmt::Display;

use torchup_core::check::snapshot::Subject;
use torchup_core::machine::Gpu;
use torchup_core::msg;
use torchup_core::text::{self, printable};
use torchup_ops::report::{Report, Toolkit};

use super::{diagnosis, safe};

const UNKNOWN: &str = "Could not collect";
const NONE: &str = "N/A";
/// Parts of the names of the packages that bear on a torch bug.
const RELEVANT: [&str; 20] = [
    "torch",
    "numpy",
    "triton",
    "optree",
    "onnx",
    "nvidia",
    "cuda",
    "cudnn",
    "nccl",
    "cublas",
    "mkl",
    "magma",
    "xformers",
    "flash",
    "bitsandbytes",
    "deepspeed",
    "transformers",
    "vllm",
    "mmcv",
    "openmp",
];

fn line(label: impl Display, value: Option<impl Display>, otherwise: &str) -> String {
    format!("{label}: {}", value.map_or_else(|| otherwise.to_owned(), |value| value.to_string()))
}

fn flag(value: Option<bool>) -> Option<&'static str> {
    value.map(|value| if value { "True" } else { "False" })
}

/// Several values go on lines of their own.
fn several(label: impl Display, values: &[String], otherwise: &str) -> String {
    match values {
        [] | [_] => line(label, values.first(), otherwise),
        _ => format!("{label}: \n{}", values.join("\n")),
    }
}

fn libraries(report: &Report) -> Vec<String> {
    let is_relevant = |(name, _): &(&String, &String)| RELEVANT.iter().any(|part| name.contains(part));
    let inventory = &report.inventory;
    let wheels = inventory
        .packages
        .iter()
        .filter(is_relevant)
        .map(|(name, version)| format!("[pip3] {name}=={version}"));
    let conda = inventory
        .conda_packages
        .iter()
        .filter(is_relevant)
        .map(|(name, version)| format!("[conda] {name} {version}"));
    let or_none =
        |lines: Vec<String>, none: &str| if lines.is_empty() { vec![none.to_owned()] } else { lines };
    [
        or_none(wheels.collect(), "[pip3] No relevant packages"),
        or_none(conda.collect(), "[conda] No relevant packages"),
    ]
    .concat()
}

fn collect_env(report: &Report) -> Vec<String> {
    let (inventory, snapshot) = (&report.inventory, &report.snapshot);
    let (torch, machine, subject) = (&inventory.torch, &snapshot.machine, snapshot.subject.as_ref());
    let first_line = |tool: &str| inventory.outputs.get(tool).and_then(|output| output.lines().next());
    let after =
        |tool, word| first_line(tool).map(|line: &str| line.split_once(word).map_or(line, |(_, rest)| rest));
    // Where the import fails, the files still say what is installed.
    let version = torch.version.clone().or_else(|| subject?.build());
    let cuda = torch.cuda.clone().or_else(|| Some(subject?.variant()?.cuda()?.to_string()));
    let architecture =
        machine.system.platform.and_then(|platform| platform.name().split('-').nth(1)).unwrap_or("?");
    let card = |gpu: &Gpu| format!("GPU {}: {}", gpu.index, gpu.name.value().map_or("?", String::as_str));
    let mut lines = vec![
        line("PyTorch version", version.as_ref(), NONE),
        line("Is debug build", flag(torch.debug), NONE),
        line("CUDA used to build PyTorch", cuda, if version.is_some() { "None" } else { NONE }),
        line("ROCM used to build PyTorch", torch.hip.as_ref(), NONE),
        String::new(),
        format!("OS: {} ({architecture})", machine.system.os_name),
        line("GCC version", after("gcc", "gcc "), UNKNOWN),
        line("Clang version", after("clang", "version "), UNKNOWN),
        line("CMake version", after("cmake", "cmake "), UNKNOWN),
        line("Libc version", machine.system.glibc.map(|glibc| format!("glibc-{glibc}")), NONE),
        String::new(),
        line("Python version", torch.python_version.as_ref(), UNKNOWN),
        line("Python platform", torch.python_platform.as_ref(), UNKNOWN),
        line("Is CUDA available", flag(torch.cuda_available), NONE),
        line(
            "CUDA runtime version",
            inventory.toolkits.first().and_then(|toolkit| toolkit.version.as_ref()),
            UNKNOWN,
        ),
        line("CUDA_MODULE_LOADING set to", snapshot.survey.variable("CUDA_MODULE_LOADING"), NONE),
        several("GPU models and configuration", &machine.gpus.iter().map(card).collect::<Vec<_>>(), UNKNOWN),
        line(
            "Nvidia driver version",
            machine.driver.version.as_ref().or(machine.system.kernel_module.as_ref()),
            UNKNOWN,
        ),
        line("cuDNN version", torch.cudnn.as_ref(), UNKNOWN),
        line("HIP runtime version", torch.hip.as_ref(), NONE),
        format!("MIOpen runtime version: {}", if torch.hip.is_some() { UNKNOWN } else { NONE }),
        line("Is XNNPACK available", flag(torch.xnnpack), NONE),
        String::new(),
        "CPU:".to_owned(),
    ];
    let is_brief = |line: &&str| !line.starts_with("Vulnerability") && !line.starts_with("Flags");
    match inventory.outputs.get("lscpu") {
        Some(lscpu) => lines.extend(lscpu.lines().filter(is_brief).map(str::to_owned)),
        None => lines.push(machine.system.processor.clone()),
    }
    lines.extend([String::new(), "Versions of relevant libraries:".to_owned()]);
    lines.extend(libraries(report));
    lines
}

fn beyond_collect_env(report: &Report) -> Vec<String> {
    let (inventory, snapshot) = (&report.inventory, &report.snapshot);
    let (machine, system, env) =
        (&snapshot.machine, &snapshot.machine.system, snapshot.subject.as_ref().map(Subject::env));
    let card = |gpu: &Gpu| {
        let mut parts = vec![gpu.display_name().to_owned()];
        parts.extend(
            gpu.capability
                .get()
                .map(|capability| msg!("report-capability", capability = capability).to_string()),
        );
        parts.extend(gpu.memory.get().map(|memory| {
            msg!("report-memory", used = text::size(memory.used), total = text::size(memory.total))
                .to_string()
        }));
        parts.extend(gpu.mig.as_ref().map(|slices| msg!("report-mig", count = slices.len()).to_string()));
        format!("#{} {}", gpu.index, text::list(parts))
    };
    let toolkit = |toolkit: &Toolkit| {
        format!("{} {}", toolkit.version.as_deref().unwrap_or("?"), toolkit.nvcc.display())
    };
    let places = [(system.container, "container"), (system.wsl, "WSL"), (system.jetson, "Jetson")];
    let places = text::list(places.iter().filter(|(is, _)| *is).map(|(_, name)| name));
    let variables: Vec<String> =
        snapshot.survey.variables.iter().map(|(name, value)| format!("{name}={value}")).collect();
    let none = msg!("report-none").to_string();
    vec![
        format!("{}: {}", msg!("report-version"), report.torchup),
        line(
            msg!("report-environment"),
            env.map(|env| format!("{} ({:?})", env.root.display(), env.kind)),
            NONE,
        ),
        line(msg!("report-runs-in"), Some(places).filter(|places| !places.is_empty()), NONE),
        line(msg!("report-kernel-module"), system.kernel_module.as_ref(), NONE),
        line(msg!("report-driver-cuda"), machine.driver.cuda, NONE),
        line("libcuda", snapshot.cuda.library.as_ref().map(|library| library.real_path.display()), NONE),
        several(msg!("report-cards"), &machine.gpus.iter().map(card).collect::<Vec<_>>(), NONE),
        line(
            msg!("report-other-gpus"),
            Some(system.other_gpu_names()).filter(|names| !names.is_empty()),
            NONE,
        ),
        line(
            "CUDA_VISIBLE_DEVICES",
            snapshot.survey.variable("CUDA_VISIBLE_DEVICES").map(|value| format!("\"{value}\"")),
            &msg!("report-not-set").to_string(),
        ),
        format!("{}: {}", msg!("report-visible"), snapshot.cuda.gpus.len()),
        several(msg!("report-toolkits"), &inventory.toolkits.iter().map(toolkit).collect::<Vec<_>>(), &none),
        line(msg!("report-architectures"), inventory.torch.architectures.as_ref(), NONE),
        several(msg!("report-errors"), &inventory.torch.errors, &none),
        several(msg!("report-variables"), &variables, &none),
    ]
}

fn plain(lines: &[String]) -> String {
    let joined = safe::unstyled(&lines.join("\n"));
    text::join(joined.lines().map(printable), "\n").trim_end().to_owned()
}

/// The facts, the findings and the verdict.
fn parts(report: &Report, is_verbose: bool) -> [String; 3] {
    let facts = [collect_env(report), vec![String::new()], beyond_collect_env(report)].concat();
    let mut findings = diagnosis::findings(&report.diagnosis, is_verbose);
    if findings.is_empty() {
        findings.push(msg!("report-none").to_string());
    }
    [plain(&facts), plain(&findings), plain(&[diagnosis::verdict(&report.diagnosis)])]
}

pub fn text(report: &Report, is_verbose: bool) -> String {
    let [facts, findings, verdict] = parts(report, is_verbose);
    format!("{facts}\n\n{}:\n{findings}\n\n{}: {verdict}", msg!("report-findings"), msg!("report-verdict"))
}

/// The fence is longer than any that the content has.
fn fenced(content: &str) -> String {
    let longest = content.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}text\n{content}\n{fence}")
}

pub fn markdown(report: &Report, is_verbose: bool) -> String {
    let [facts, findings, verdict] = parts(report, is_verbose);
    format!(
        "### torchup report\n\n**{}:** {verdict}\n\n#### {}\n\n{}\n\n\
         <details>\n<summary>{}</summary>\n\n{}\n\n</details>",
        msg!("report-verdict"),
        msg!("report-findings"),
        fenced(&findings),
        msg!("report-versions"),
        fenced(&facts)
    )
}
