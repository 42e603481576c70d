//! A driver that is Windows': on Windows itself, and under WSL, which reaches it through `/dev/dxg`.

use super::remedy::lines;
use super::{access, cuda_error, nvml_error};
use crate::check::snapshot::Snapshot;
use crate::check::{Finding, Layer, Who};
use crate::fault::Code;
use crate::machine::{DriverFailure, Os};
use crate::msg;
use crate::toolkit::system::DRIVER_DOWNLOADS;

/// The kernel half of NVIDIA's driver, as a service and as a source of events.
const SERVICE: &str = "nvlddmkm";

impl Snapshot {
    pub(super) fn is_windows(&self) -> bool {
        self.machine.system.platform.is_some_and(|platform| platform.os() == Os::Windows)
    }

    pub(super) fn driver_is_windows(&self) -> bool {
        self.is_windows() || self.machine.system.wsl
    }
}

/// The command that prints the driver's last events. WSL runs Windows' programs by their full names.
pub fn event_log(snapshot: &Snapshot) -> String {
    let query = format!("/q:*[System[Provider[@Name='{SERVICE}']]]");
    snapshot.survey.shell.command(["wevtutil.exe", "qe", "System", &query, "/c:10", "/rd:true", "/f:text"])
}

fn install_driver(finding: Finding) -> Finding {
    finding.step(Who::Administrator, msg!("doctor-windows-install", url = DRIVER_DOWNLOADS), [])
}

/// What mends a driver that is installed and does not work, the mildest step first.
pub fn renew_driver(snapshot: &Snapshot, finding: Finding) -> Finding {
    install_driver(if snapshot.is_windows() {
        finding.hint(msg!("doctor-windows-restart"))
    } else {
        finding.step(Who::User, msg!("system-step-wsl-restart"), lines(&["wsl --update", "wsl --shutdown"]))
    })
}

/// WSL shows a card only once Windows has its driver, so there, no sign of one proves little.
pub fn if_wsl_hides_a_card(snapshot: &Snapshot, finding: Finding) -> Finding {
    match (snapshot.machine.system.wsl, snapshot.survey.has_dxg) {
        (false, _) => finding,
        _ if snapshot.machine.system.container => access::give_the_container_a_gpu(snapshot, finding),
        (true, Some(false)) => {
            let commands = lines(&["wsl --list --verbose", "wsl --update", "wsl --shutdown"]);
            install_driver(finding.step(Who::User, msg!("doctor-wsl-needs-2"), commands))
        }
        (true, _) => install_driver(finding.hint(msg!("doctor-wsl-needs-driver"))),
    }
}

fn on_windows(snapshot: &Snapshot) -> Option<Finding> {
    let is_nvidias = |service: &String| service.eq_ignore_ascii_case(SERVICE);
    let unserved =
        snapshot.machine.nvidia_on_bus().find(|card| !card.driver.as_ref().is_some_and(is_nvidias));
    let stopped = |summary| Finding::error(Code::KernelModuleMissing, Layer::KernelModule, summary);
    if let Some(card) = unserved
        && !snapshot.nvml_lists_cards()
    {
        let finding = stopped(msg!("doctor-windows-no-driver"));
        return Some(install_driver(finding.evidence(msg!("doctor-label-found"), card.on_bus())));
    }
    if let Some(DriverFailure::Absent | DriverFailure::Unusable(_)) = snapshot.cuda.failure {
        let summary = msg!("doctor-windows-no-nvcuda");
        return Some(install_driver(Finding::error(
            Code::DriverLibraryMissing,
            Layer::DriverLibrary,
            summary,
        )));
    }
    let is_off = snapshot.nvml_code() == Some(nvml_error::DRIVER_NOT_LOADED)
        && snapshot.cuda.code() == Some(cuda_error::NO_DEVICE);
    is_off.then(|| {
        let finding = stopped(msg!("doctor-windows-driver-stopped"));
        let look =
            finding.step(Who::Administrator, msg!("doctor-windows-device-manager"), lines(&["devmgmt.msc"]));
        renew_driver(snapshot, look)
    })
}

fn under_wsl(snapshot: &Snapshot) -> Option<Finding> {
    let (survey, is_container) = (&snapshot.survey, snapshot.machine.system.container);
    let finding = if survey.has_dxg == Some(false) {
        let code = if is_container { Code::ContainerNoGpu } else { Code::KernelModuleMissing };
        Finding::error(code, Layer::KernelModule, msg!("doctor-wsl-no-dxg"))
    } else if snapshot.cuda.failure == Some(DriverFailure::Absent)
        && survey.libcuda_folders.is_empty()
        && !is_container
    {
        Finding::error(Code::DriverLibraryMissing, Layer::DriverLibrary, msg!("doctor-libcuda-absent"))
    } else {
        return None;
    };
    Some(if_wsl_hides_a_card(snapshot, finding))
}

pub fn no_driver(snapshot: &Snapshot) -> Option<Finding> {
    if snapshot.is_windows() {
        on_windows(snapshot)
    } else if snapshot.machine.system.wsl {
        under_wsl(snapshot)
    } else {
        None
    }
}
