//! The doctor's look at CUDA: which libcuda loads, whether it starts, and one small kernel.
//!
//! The child starts CUDA while NVML is still being asked, and then waits to be told its card. So it makes
//! no context on a card that is nearly full.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use torchup_core::check::snapshot::{CudaProbe, KernelRun, Libcuda};
use torchup_core::machine::visible::Device;
use torchup_core::machine::{DriverFailure, Gpu, Machine};

use super::child::{self, Child, Task};
use super::context::Context;
use super::cuda::Cuda;
use super::time_limit;
use crate::call;

const VALUES: u32 = 256;
const SEED: u32 = 0x9e37_79b9;
/// Stops our kernel, which is PTX, and none of torch's.
const NO_JIT: &str = "CUDA_DISABLE_PTX_JIT";

/// `values[i] = values[i] * seed + i`. Every driver since CUDA 9 takes this version and target.
const PTX: &str = "
.version 6.0
.target sm_35
.address_size 64
.visible .entry doctor_mix(.param .u64 values, .param .u32 seed)
{
    .reg .u32 %index, %factor, %value;
    .reg .u64 %address, %offset;
    ld.param.u64 %address, [values];
    ld.param.u32 %factor, [seed];
    cvta.to.global.u64 %address, %address;
    mov.u32 %index, %tid.x;
    mul.wide.u32 %offset, %index, 4;
    add.u64 %address, %address, %offset;
    ld.global.u32 %value, [%address];
    mad.lo.u32 %value, %value, %factor, %index;
    st.global.u32 [%address], %value;
    ret;
}
";

pub struct CudaExamination(Child);

impl CudaExamination {
    /// `without` are variables to set aside.
    pub fn start(without: &[String]) -> Self {
        Self(Child::start_in_dialogue(&Task::ExamineCuda, |command| {
            without.iter().fold(command.env_remove(NO_JIT), Command::env_remove);
        }))
    }

    /// All but the kernel.
    pub fn listing(&mut self, limit: Duration) -> CudaProbe {
        let mut probe = CudaProbe::default();
        let listed = self.0.answer(limit).and_then(|library| {
            probe.library = Some(library);
            self.0.answer::<Vec<Gpu>>(limit)
        });
        match listed {
            Ok(gpus) => probe.gpus = gpus,
            Err(failure) => probe.failure = Some(failure),
        }
        probe
    }

    /// `ordinal` is CUDA's number for the card, and `gpu` is NVML's.
    pub fn launch(mut self, ordinal: u32, gpu: u32) -> KernelRun {
        self.0.tell(ordinal);
        match self.0.answer(time_limit()) {
            Ok(0) => KernelRun::Passed { gpu },
            Ok(wrong) => KernelRun::Wrong { gpu, wrong, of: VALUES as usize },
            Err(failure) => KernelRun::Failed { gpu, failure },
        }
    }
}

/// CUDA's ordinal and NVML's index of the first of these cards that CUDA has listed.
pub fn first_listed(machine: &Machine, cards: &[Device], cuda: &CudaProbe) -> Option<(u32, u32)> {
    cards.iter().find_map(|device| {
        let gpu = &machine.gpus[device.gpu];
        // CUDA names a slice by its card, so with several we could not tell which one we are on.
        let slices = gpu.mig.as_ref().map_or(0, Vec::len);
        let usable_slices = cards.iter().filter(|other| other.gpu == device.gpu).count();
        if usable_slices < slices {
            return None;
        }
        let listed = cuda.gpus.iter().find(|listed| listed.uuid == gpu.uuid)?;
        Some((listed.index, gpu.index))
    })
}

/// The file as the loader named it when it loaded libcuda.
#[cfg(target_os = "linux")]
fn loaded_path() -> Option<PathBuf> {
    use std::os::unix::ffi::OsStrExt;
    #[repr(C)]
    struct LinkMap {
        _address: usize,
        name: *const std::ffi::c_char,
    }
    let mut map: *const LinkMap = std::ptr::null();
    // SAFETY: nothing new is loaded; `link_map` starts with these two fields, and lives as long as the library.
    unsafe {
        let handle = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        let is_known =
            !handle.is_null() && libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut map).cast()) == 0;
        is_known.then(|| std::ffi::OsStr::from_bytes(std::ffi::CStr::from_ptr((*map).name).to_bytes()).into())
    }
}

#[cfg(windows)]
fn loaded_path() -> Option<PathBuf> {
    crate::windows::driver_library("nvcuda.dll")
}

#[cfg(not(any(target_os = "linux", windows)))]
fn loaded_path() -> Option<PathBuf> {
    None
}

/// Returns how many values came out wrong.
fn run_kernel(cuda: &Cuda, ordinal: u32) -> Result<usize, DriverFailure> {
    let context = Context::open(cuda, ordinal)?;
    let kernel = context.kernel(context.load(PTX)?, "doctor_mix")?;
    let mut values: Vec<u32> = (0..VALUES).map(|index| index + 1).collect();
    // The process ends next, and freeing it first would only delay the answer.
    let buffer = std::mem::ManuallyDrop::new(context.allocate(size_of_val(&values[..]))?);
    buffer.upload(&values)?;
    context.launch(kernel, 1, VALUES, &[buffer.address, SEED.into()])?;
    buffer.download(&mut values)?;
    let expected = (0..VALUES).map(|index| (index + 1).wrapping_mul(SEED).wrapping_add(index));
    Ok(expected.zip(values).filter(|(expected, value)| expected != value).count())
}

pub(super) fn serve() -> Result<(), DriverFailure> {
    let cuda = Cuda::load_as_torch_would()?;
    let path = loaded_path().unwrap_or_default();
    let lossless = |path: &PathBuf| PathBuf::from(&*path.to_string_lossy());
    child::send(&Libcuda {
        real_path: lossless(&crate::places::real(&path)),
        bytes: path.metadata().map_or(0, |metadata| metadata.len()),
        path: lossless(&path),
        cuda: cuda.version(),
    });
    cuda.require("cuInit", call!(cuda.0, "cuInit", 0 => u32))?;
    child::send(&(0..cuda.count()?).map(|ordinal| cuda.gpu(ordinal)).collect::<Result<Vec<_>, _>>()?);
    if let Some(ordinal) = child::hear() {
        child::send(&run_kernel(&cuda, ordinal)?);
    }
    Ok(())
}
