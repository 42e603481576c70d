//! What lies between this process and a working driver: device nodes, containers and sandboxes.

use super::remedy::lines;
use super::{cuda_error, named, nvml_error};
use crate::check::snapshot::{Node, Snapshot};
use crate::check::{Finding, Layer, Who};
use crate::fault::Code;
use crate::machine::DriverFailure;
use crate::msg;

/// What a device cgroup answers. A file's mode and a security module answer `EACCES`.
const EPERM: i32 = 1;
const EACCES: i32 = 13;

fn describe(node: &Node) -> String {
    let error = node.open_error.map(|errno| match errno {
        EPERM => ": EPERM".to_owned(),
        EACCES => ": EACCES".to_owned(),
        other => format!(": errno {other}"),
    });
    format!("{} ({:04o}, {}){}", node.path.display(), node.mode, node.group, error.unwrap_or_default())
}

pub fn give_the_container_a_gpu(snapshot: &Snapshot, finding: Finding) -> Finding {
    let has = |name| snapshot.survey.variable(name).is_some();
    if has("APPTAINER_NAME") || has("SINGULARITY_NAME") {
        finding.step(Who::Owner, msg!("doctor-container-apptainer"), [])
    } else if has("KUBERNETES_SERVICE_PORT") {
        finding.step(Who::Owner, msg!("doctor-container-kubernetes"), [])
    } else {
        finding.step(Who::Owner, msg!("doctor-container-docker"), [])
    }
}

pub fn no_nodes(snapshot: &Snapshot) -> Option<Finding> {
    let (system, survey) = (&snapshot.machine.system, &snapshot.survey);
    let has_nodes = survey.node("nvidiactl").is_some() && survey.nodes.iter().any(Node::is_card);
    let found_no_driver = snapshot.nvml_failure().is_none_or(|failure| {
        *failure == DriverFailure::Absent || failure.code() == Some(nvml_error::DRIVER_NOT_LOADED)
    });
    let has_card = survey.module.loaded || snapshot.machine.nvidia_on_bus().next().is_some();
    let fits = has_card && (found_no_driver || snapshot.cuda.code() == Some(cuda_error::NO_DEVICE))
        || system.container && snapshot.nvml_code() == Some(nvml_error::DRIVER_NOT_LOADED);
    if has_nodes || !fits || !snapshot.is_plain_linux() || snapshot.nvml_lists_cards() {
        return None;
    }
    let present = crate::text::list(survey.nodes.iter().map(|node| node.path.display()));
    let finding = Finding::error(Code::ContainerNoGpu, Layer::DeviceAccess, msg!("doctor-no-nodes"))
        .evidence(named("/dev/nvidia*"), if present.is_empty() { "-" } else { &present });
    let finding = match &system.kernel_module {
        Some(version) => finding.evidence(msg!("doctor-label-module"), version),
        None => finding,
    };
    Some(if system.container {
        give_the_container_a_gpu(snapshot, finding)
    } else {
        finding.step(Who::Owner, msg!("doctor-no-nodes-sandbox"), []).step(
            Who::Administrator,
            msg!("doctor-no-nodes-create"),
            lines(&["sudo nvidia-smi", "sudo nvidia-modprobe -c 0 -u"]),
        )
    })
}

fn sandboxed(finding: Finding) -> Finding {
    finding.step(Who::Owner, msg!("doctor-sandbox-fix"), [])
}

fn grant_permission(snapshot: &Snapshot, node: &Node, finding: Finding) -> Finding {
    let shell = snapshot.survey.shell;
    if node.mode & 0o060 == 0o060 && node.group != "root" {
        let command = format!("sudo usermod -aG {} \"$USER\"", shell.quote(&node.group));
        finding.step(Who::Administrator, msg!("doctor-permission-group", group = node.group), [command])
    } else {
        finding.step(
            Who::Administrator,
            msg!("doctor-permission-mode"),
            lines(&["sudo chmod a+rw /dev/nvidia*"]),
        )
    }
}

/// The control node does not open, or no card's does.
pub fn nodes_refused(snapshot: &Snapshot) -> Option<Finding> {
    let survey = &snapshot.survey;
    let is_refused = |node: &&Node| matches!(node.open_error, Some(EPERM | EACCES));
    let mut cards = survey.nodes.iter().filter(|node| node.is_card());
    let of_cards = cards.clone().all(|node| is_refused(&node)).then(|| cards.next()).flatten();
    let control = survey.node("nvidiactl").filter(is_refused);
    let node = control.or(of_cards)?;
    let about = |code, summary| {
        Finding::error(code, Layer::DeviceAccess, summary).evidence(msg!("doctor-label-node"), describe(node))
    };
    Some(match node.open_error {
        Some(EACCES) if !node.mode_allows => {
            grant_permission(snapshot, node, about(Code::DevicePermissionDenied, msg!("doctor-permission")))
        }
        Some(EPERM) if control.is_none() && survey.variable("SLURM_JOB_ID").is_some() => {
            about(Code::VisibleDevicesWrong, msg!("doctor-job-no-gpu")).hint(msg!("doctor-job-no-gpu-fix"))
        }
        Some(EPERM) if snapshot.machine.system.container => {
            about(Code::ContainerLostGpu, msg!("doctor-container-lost"))
                .step(Who::Owner, msg!("doctor-container-lost-fix"), [])
                .step(
                    Who::Administrator,
                    msg!("doctor-container-lost-persistent"),
                    lines(&["sudo nvidia-ctk system create-dev-char-symlinks --create-all"]),
                )
        }
        _ => sandboxed(about(Code::SandboxBlocksGpu, msg!("doctor-sandbox-nodes"))),
    })
}

/// A call was refused when we made it ourselves.
pub fn sandbox(snapshot: &Snapshot) -> Option<Finding> {
    let refused = &snapshot.survey.refused;
    let finding = Finding::error(Code::SandboxBlocksGpu, Layer::DeviceAccess, msg!("doctor-sandbox"));
    let add = |finding: Finding, (call, error)| {
        finding.evidence(msg!("doctor-label-refused"), format!("{call}: {error}"))
    };
    (!refused.is_empty()).then(|| sandboxed(refused.iter().fold(finding, add)))
}

/// Some sandboxes refuse a call that this driver can do without, so other suspects are heard first unless
/// the driver blames the system too, or cannot be spoken to at all.
pub fn sandbox_for_certain(snapshot: &Snapshot) -> Option<Finding> {
    let is_certain = snapshot.cuda.code() == Some(cuda_error::OPERATING_SYSTEM)
        || snapshot.survey.refused.keys().any(|call| call.starts_with("ioctl"));
    if is_certain { sandbox(snapshot) } else { None }
}

fn uvm_finding(summary: crate::message::Message) -> Finding {
    Finding::error(Code::NvidiaUvmBroken, Layer::DeviceAccess, summary)
}

fn reload_uvm(finding: Finding) -> Finding {
    finding.step(
        Who::Administrator,
        msg!("doctor-uvm-reload"),
        lines(&["sudo rmmod nvidia_uvm", "sudo modprobe nvidia_uvm"]),
    )
}

pub fn uvm_does_not_open(snapshot: &Snapshot) -> Option<Finding> {
    let node = snapshot.survey.node("nvidia-uvm").filter(|node| node.open_error.is_some())?;
    let finding = uvm_finding(msg!("doctor-uvm-refused")).evidence(msg!("doctor-label-node"), describe(node));
    Some(match node.open_error {
        Some(EACCES) if !node.mode_allows => grant_permission(snapshot, node, finding),
        Some(EPERM | EACCES) => sandboxed(finding),
        _ => reload_uvm(finding),
    })
}

pub fn uvm(snapshot: &Snapshot) -> Option<Finding> {
    let (survey, code) = (&snapshot.survey, snapshot.cuda.code());
    if !snapshot.is_plain_linux() || !matches!(code, Some(cuda_error::UNKNOWN | cuda_error::OPERATING_SYSTEM))
    {
        return None;
    }
    if code == Some(cuda_error::UNKNOWN) && survey.node("nvidia-uvm").is_none() {
        let finding = uvm_finding(msg!("doctor-uvm-absent")).step(
            Who::Administrator,
            msg!("doctor-uvm-create"),
            lines(&["sudo nvidia-modprobe -c 0 -u"]),
        );
        return Some(finding.step(Who::Owner, msg!("doctor-uvm-pass-in"), []));
    }
    uvm_does_not_open(snapshot).or_else(|| {
        let has_lost_card = snapshot.machine.gpus.iter().any(crate::machine::Gpu::is_lost);
        let fits = code == Some(cuda_error::UNKNOWN) && survey.suspends > 0 && !has_lost_card;
        fits.then(|| reload_uvm(uvm_finding(msg!("doctor-uvm-suspend", count = survey.suspends))))
    })
}

pub fn docker_without_toolkit(snapshot: &Snapshot) -> Option<Finding> {
    let fits = snapshot.survey.docker_lacks_toolkit
        && snapshot.is_plain_linux()
        && !snapshot.machine.system.container;
    fits.then(|| {
        Finding::warning(Code::ContainerToolkitMissing, Layer::DeviceAccess, msg!("doctor-docker")).step(
            Who::Administrator,
            msg!("doctor-docker-fix"),
            lines(&["sudo nvidia-ctk runtime configure --runtime=docker", "sudo systemctl restart docker"]),
        )
    })
}
