//! The fake NVML. A handle is a card's position plus one, with a MIG slice's position plus one above it.

use std::ffi::c_char;

use crate::{Card, Scenario, put, put_text};

const INVALID_ARGUMENT: i32 = 2;
const NOT_SUPPORTED: i32 = 3;
const NOT_FOUND: i32 = 6;
const INSUFFICIENT_SIZE: i32 = 7;
const SLICE_SHIFT: usize = 16;

pub(crate) fn on_card(function: &str, handle: usize, work: impl FnOnce(&Card) -> i32) -> i32 {
    Scenario::call(function, |scenario| {
        let whole = scenario.cards.get((handle % (1 << SLICE_SHIFT)).wrapping_sub(1));
        let card = match handle >> SLICE_SHIFT {
            0 => whole,
            slice => whole.and_then(|card| card.mig.as_ref()?.get(slice - 1)),
        };
        card.map_or(INVALID_ARGUMENT, |card| {
            card.faults
                .get(function)
                .map_or_else(|| work(&crate::tenants::with_tenants(card)), |fault| fault.happen())
        })
    })
}

/// Defines functions whose first argument is a card's handle.
macro_rules! card_functions {
    ($($name:ident($card:pat_param, $handle:pat_param $(, $argument:ident: $type:ty)*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        pub extern "C" fn $name(handle: usize $(, $argument: $type)*) -> i32 {
            let $handle = handle;
            on_card(stringify!($name), handle, |$card| $body)
        }
    )*};
}
pub(crate) use card_functions;

#[unsafe(no_mangle)]
pub extern "C" fn nvmlInit_v2() -> i32 {
    Scenario::call("nvmlInit_v2", |_| 0)
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlErrorString(code: i32) -> *const c_char {
    match code {
        4 => c"Insufficient Permissions",
        9 => c"Driver Not Loaded",
        15 => c"GPU is lost",
        18 => c"Driver/library version mismatch",
        _ => c"Unknown Error",
    }
    .as_ptr()
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlSystemGetDriverVersion(out: *mut u8, capacity: u32) -> i32 {
    Scenario::call("nvmlSystemGetDriverVersion", |scenario| put_text(out, capacity, &scenario.driver))
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlSystemGetCudaDriverVersion_v2(out: *mut u32) -> i32 {
    Scenario::call("nvmlSystemGetCudaDriverVersion_v2", |scenario| put(out, scenario.cuda))
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetCount_v2(out: *mut u32) -> i32 {
    Scenario::call("nvmlDeviceGetCount_v2", |scenario| put(out, scenario.cards.len().try_into().unwrap()))
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetHandleByIndex_v2(index: u32, out: *mut usize) -> i32 {
    on_card("nvmlDeviceGetHandleByIndex_v2", index as usize + 1, |_| put(out, index as usize + 1))
}

fn list_processes(card: &Card, graphics: bool, words: usize, count: *mut u32, out: *mut u64) -> i32 {
    let words = if words == 3 && Scenario::current().wide_process_records { 4 } else { words };
    let processes: Vec<_> = card.processes.iter().filter(|process| process.graphics == graphics).collect();
    // SAFETY: the caller passes its buffer's capacity here.
    let capacity = unsafe { *count } as usize;
    put(count, processes.len().try_into().unwrap());
    if processes.len() > capacity {
        return INSUFFICIENT_SIZE;
    }
    for (at, process) in processes.iter().enumerate() {
        let record = [process.pid.into(), process.mib.map_or(u64::MAX, |mib| mib << 20), u64::MAX, 0];
        (0..words).for_each(|word| _ = put(out.wrapping_add(at * words + word), record[word]));
    }
    0
}

fn memory(card: &Card) -> [u64; 3] {
    [card.total_mib, card.total_mib - card.used_mib, card.used_mib].map(|mib| mib << 20)
}

card_functions! {
    nvmlDeviceGetName(card, _, out: *mut u8, capacity: u32) { put_text(out, capacity, &card.name) }
    nvmlDeviceGetUUID(card, _, out: *mut u8, capacity: u32) { put_text(out, capacity, &card.uuid) }
    nvmlDeviceGetCudaComputeCapability(card, _, major: *mut u32, minor: *mut u32) {
        put(major, card.capability / 10) | put(minor, card.capability % 10)
    }
    nvmlDeviceGetPciInfo_v3(_, handle, out: *mut u8) { put_text(out.wrapping_add(36), 32, &format!("00000000:{handle:02X}:00.0")) }
    nvmlDeviceGetMemoryInfo(card, _, out: *mut [u64; 3]) { put(out, memory(card)) }
    nvmlDeviceGetMemoryInfo_v2(card, _, out: *mut u64) {
        let [total, free, used] = memory(card);
        put(out.wrapping_add(1).cast(), [total, 0, free, used])
    }
    nvmlDeviceGetUtilizationRates(card, _, out: *mut [u32; 2]) {
        let is_gone = card.load_lasts_while.as_ref().is_some_and(|file| std::fs::remove_file(file).is_err());
        if card.mig.is_some() { NOT_SUPPORTED } else { put(out, [if is_gone { 0 } else { card.load }, 0]) }
    }
    nvmlDeviceGetComputeMode(card, _, out: *mut u32) { put(out, card.compute_mode) }
    nvmlDeviceGetComputeRunningProcesses_v3(card, _, count: *mut u32, out: *mut u64) { list_processes(card, false, 3, count, out) }
    nvmlDeviceGetComputeRunningProcesses(card, _, count: *mut u32, out: *mut u64) { list_processes(card, false, 2, count, out) }
    nvmlDeviceGetGraphicsRunningProcesses_v3(card, _, count: *mut u32, out: *mut u64) { list_processes(card, true, 3, count, out) }
    nvmlDeviceGetMigMode(card, _, current: *mut u32, pending: *mut u32) {
        if card.mig.is_some() { put(current, 1) | put(pending, 1) } else { NOT_SUPPORTED }
    }
    nvmlDeviceGetMaxMigDeviceCount(_, _, out: *mut u32) { put(out, 7) }
    nvmlDeviceGetMigDeviceHandleByIndex(card, handle, index: u32, out: *mut usize) {
        let exists = card.mig.as_ref().is_some_and(|slices| (index as usize) < slices.len());
        if exists { put(out, handle | (index as usize + 1) << SLICE_SHIFT) } else { NOT_FOUND }
    }
    nvmlDeviceGetTemperature(card, _, _sensor: u32, out: *mut u32) { put(out, 30 + card.load / 2) }
    nvmlDeviceGetPowerUsage(card, _, out: *mut u32) { put(out, 20_000 + card.load * 3000) }
    nvmlDeviceGetEnforcedPowerLimit(_, _, out: *mut u32) { put(out, 350_000) }
}
