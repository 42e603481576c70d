//! Which libcuda really loads, and whether it belongs to the running driver.

use std::path::Path;

use super::remedy::{self, REBOOT, lines};
use super::{access, cuda_error, named, nvml_error};
use crate::check::snapshot::{Libcuda, Snapshot};
use crate::check::{Finding, Layer, Severity, Who};
use crate::fault::Code;
use crate::machine::DriverFailure;
use crate::message::Message;
use crate::version::DriverVersion;
use crate::{msg, text};

const WSL_FOLDER: &str = "/usr/lib/wsl";

fn module_version(snapshot: &Snapshot) -> Option<&DriverVersion> {
    snapshot.machine.system.kernel_module.as_ref().or(snapshot.machine.driver.version.as_ref())
}

/// Names the file and how it got there. With it comes the command that undoes that, if a variable did it.
fn about(snapshot: &Snapshot, library: &Libcuda, code: Code, summary: Message) -> (Finding, Option<String>) {
    let route = remedy::without_entry(&snapshot.survey, &library.path);
    let path = library.path.display();
    let found = match &route {
        Some((variable, _)) => msg!("doctor-found-through", path = path, variable = variable),
        None => msg!("doctor-found-by-system", path = path),
    };
    let mut finding =
        Finding::error(code, Layer::DriverLibrary, summary).evidence(msg!("doctor-label-found"), found);
    if library.real_path != library.path {
        finding = finding.evidence(msg!("doctor-label-link"), library.real_path.display());
    }
    if let Some(version) = module_version(snapshot)
        && code != Code::StubLibcuda
    {
        finding = finding.evidence(msg!("doctor-label-module"), version);
    }
    (finding, route.map(|(_, command)| command))
}

fn let_the_driver_win(
    snapshot: &Snapshot,
    library: &Libcuda,
    (finding, command): (Finding, Option<String>),
) -> Finding {
    let folder = library.path.parent().unwrap_or(Path::new("/"));
    if command.is_some() {
        return finding.step(Who::User, msg!("doctor-drop-entry", folder = folder.display()), command);
    }
    let own = snapshot.survey.libcuda_folders.iter().find(|own| *own != folder);
    let finding = match own {
        Some(own) => finding.step(
            Who::User,
            msg!("doctor-add-entry"),
            [remedy::first_on_library_path(&snapshot.survey, own)],
        ),
        None => finding,
    };
    finding.step(
        Who::Administrator,
        msg!("doctor-drop-from-cache", path = library.path.display()),
        lines(&["sudo ldconfig"]),
    )
}

fn missing(snapshot: &Snapshot, failure: &DriverFailure) -> Finding {
    let (survey, is_absent) = (&snapshot.survey, *failure == DriverFailure::Absent);
    let summary = if is_absent { msg!("doctor-libcuda-absent") } else { msg!("doctor-libcuda-unusable") };
    let finding = Finding::error(Code::DriverLibraryMissing, Layer::DriverLibrary, summary.clone());
    // The loader's complaint starts with the file that it is about.
    let named_file = match (failure, &snapshot.cuda.library) {
        (_, Some(library)) => Some(library.path.as_path()),
        (DriverFailure::Unusable(reason), None) => reason.split_once(": ").map(|(path, _)| Path::new(path)),
        _ => None,
    };
    if let Some((path, (_, command))) =
        named_file.and_then(|path| Some((path, remedy::without_entry(survey, path)?)))
    {
        let action = msg!("doctor-drop-entry", folder = path.parent().unwrap_or(path).display());
        return finding.evidence(msg!("doctor-label-found"), path.display()).step(
            Who::User,
            action,
            [command],
        );
    }
    match survey.libcuda_folders.first() {
        Some(folder) if is_absent => {
            finding.step(Who::User, msg!("doctor-add-entry"), [remedy::first_on_library_path(survey, folder)])
        }
        _ if is_absent && snapshot.machine.system.container => access::give_the_container_a_gpu(
            snapshot,
            Finding::error(Code::ContainerNoGpu, Layer::DriverLibrary, summary),
        ),
        _ if snapshot.driver_is_windows() => super::windows::renew_driver(snapshot, finding),
        _ => finding.step(
            Who::Administrator,
            msg!("doctor-libcuda-install"),
            remedy::list_driver_packages(survey),
        ),
    }
}

fn after_driver_update(snapshot: &Snapshot, finding: Finding) -> Finding {
    let (survey, library) = (&snapshot.survey, snapshot.cuda.library.as_ref().and_then(Libcuda::version));
    let on_disk = survey.module.on_disk.as_ref();
    let finding = on_disk
        .iter()
        .fold(finding, |finding, version| finding.evidence(msg!("doctor-label-on-disk"), version));
    if snapshot.machine.system.container {
        return finding.step(Who::Owner, msg!("doctor-mismatch-container"), []);
    }
    if snapshot.driver_is_windows() {
        return super::windows::renew_driver(snapshot, finding);
    }
    if on_disk.is_some()
        && (on_disk == module_version(snapshot) || library.is_some() && on_disk != library.as_ref())
    {
        return finding.step(
            Who::Administrator,
            msg!("doctor-mismatch-packages"),
            remedy::list_driver_packages(survey),
        );
    }
    finding.step(Who::Administrator, msg!("doctor-mismatch-reboot"), lines(&[REBOOT]))
}

pub fn wrong(snapshot: &Snapshot) -> Option<Finding> {
    let (cuda, code) = (&snapshot.cuda, snapshot.cuda.code());
    if let Some(failure @ (DriverFailure::Absent | DriverFailure::Unusable(_))) = &cuda.failure {
        return Some(missing(snapshot, failure));
    }
    let library = cuda.library.as_ref()?;
    let foreign =
        |code, summary| let_the_driver_win(snapshot, library, about(snapshot, library, code, summary));
    if code == Some(cuda_error::STUB_LIBRARY)
        || library.real_path.parent().is_some_and(|folder| folder.ends_with("stubs"))
    {
        return Some(foreign(Code::StubLibcuda, msg!("doctor-stub", size = text::size(library.bytes))));
    }
    if snapshot.machine.system.wsl
        && !library.real_path.starts_with(WSL_FOLDER)
        && !snapshot.machine.system.container
    {
        let (finding, _) = about(snapshot, library, Code::WslDriverShadowed, msg!("doctor-wsl"));
        let first = remedy::first_on_library_path(&snapshot.survey, &Path::new(WSL_FOLDER).join("lib"));
        return Some(finding.step(Who::User, msg!("doctor-add-entry"), [first]).step(
            Who::Administrator,
            msg!("doctor-wsl-fix"),
            remedy::list_driver_packages(&snapshot.survey),
        ));
    }
    let is_refused = matches!(code, Some(cuda_error::DRIVER_MISMATCH | cuda_error::COMPAT_NOT_SUPPORTED));
    if is_refused && library.lies_in("compat") {
        let is_too_new = code == Some(cuda_error::COMPAT_NOT_SUPPORTED);
        let summary =
            if is_too_new { msg!("doctor-compat-unsupported") } else { msg!("doctor-compat-older") };
        return Some(foreign(Code::CudaCompatMisapplied, summary));
    }
    if !is_refused && snapshot.nvml_code() != Some(nvml_error::VERSION_MISMATCH) {
        return None;
    }
    let (finding, command) = about(snapshot, library, Code::DriverLibraryMismatch, msg!("doctor-mismatch"));
    // NVML comes with libcuda, so where it works, the driver's own files are whole and this one is a stray.
    Some(if snapshot.nvml_lists_cards() && command.is_some() && !library.real_path.starts_with(WSL_FOLDER) {
        let_the_driver_win(snapshot, library, (finding, command))
    } else {
        after_driver_update(snapshot, finding)
    })
}

/// CUDA works; nvidia-smi and NCCL do not.
pub fn nvml_mismatch(snapshot: &Snapshot) -> Option<Finding> {
    (snapshot.nvml_code() == Some(nvml_error::VERSION_MISMATCH)).then(|| {
        let finding =
            Finding::warning(Code::DriverLibraryMismatch, Layer::DriverLibrary, msg!("doctor-nvml-mismatch"));
        after_driver_update(snapshot, snapshot.with_answers(finding))
    })
}

/// torch's own kernels are compiled beforehand, and do without it.
pub fn no_jit_compiler() -> Finding {
    Finding::error(Code::DriverLibraryMissing, Layer::Kernel, msg!("doctor-no-jit"))
        .severity(Severity::Warning)
        .evidence(msg!("doctor-label-needed"), named("libnvidia-ptxjitcompiler.so.1"))
        .step(Who::Administrator, msg!("doctor-libcuda-install"), [])
}
