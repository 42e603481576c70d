//! What only Windows' own API can tell or do.

pub mod console;
pub mod files;
pub mod job;
pub mod processes;

use std::path::PathBuf;

use torchup_core::machine::PciDevice;
use torchup_core::system_proxy::SystemProxy;
use windows_registry::{CURRENT_USER, Key, LOCAL_MACHINE};
use windows_sys::Win32::Devices::DeviceAndDriverInstallation::{
    CM_DRP_COMPATIBLEIDS, CM_DRP_SERVICE, CM_GETIDLIST_FILTER_ENUMERATOR, CM_GETIDLIST_FILTER_PRESENT,
    CM_Get_DevNode_Registry_PropertyW, CM_Get_Device_ID_ListW, CM_Locate_DevNodeW, CR_SUCCESS,
};
use windows_sys::Win32::Globalization::GetUserDefaultUILanguage;
use windows_sys::Win32::System::SystemInformation::GetSystemDirectoryW;

use crate::places;

const PRIMARY_LANGUAGE: u16 = 0x3ff;
const CHINESE: u16 = 0x04;
/// Windows 11 still calls itself Windows 10 in the registry.
const FIRST_BUILD_OF_11: u32 = 22_000;

fn wide(text: &str) -> Vec<u16> {
    text.encode_utf16().chain([0]).collect()
}

/// The strings in a buffer of NUL-ended ones.
fn strings(buffer: &[u16]) -> Vec<String> {
    buffer
        .split(|&unit| unit == 0)
        .take_while(|text| !text.is_empty())
        .map(String::from_utf16_lossy)
        .collect()
}

fn text(buffer: &[u16]) -> String {
    strings(buffer).into_iter().next().unwrap_or_default()
}

fn length(buffer: &[u16]) -> u32 {
    buffer.len().try_into().unwrap_or(0)
}

/// Only the system's own folders, since anyone can put a DLL on PATH or in the working folder.
pub fn driver_library(name: &str) -> Option<PathBuf> {
    let mut buffer = [0; 260];
    // SAFETY: the length is the buffer's.
    unsafe { GetSystemDirectoryW(buffer.as_mut_ptr(), length(&buffer)) };
    let of_old_drivers =
        places::path_variable("ProgramW6432").map(|programs| programs.join(r"NVIDIA Corporation\NVSMI"));
    [PathBuf::from(text(&buffer))]
        .into_iter()
        .chain(of_old_drivers)
        .map(|folder| folder.join(name))
        .find(|path| path.is_absolute() && path.is_file())
}

pub fn speaks_chinese() -> bool {
    // SAFETY: it takes nothing and cannot fail.
    let language = unsafe { GetUserDefaultUILanguage() };
    language & PRIMARY_LANGUAGE == CHINESE
}

pub fn os_name() -> Option<String> {
    let key = LOCAL_MACHINE.open(r"SOFTWARE\Microsoft\Windows NT\CurrentVersion").ok()?;
    let name = key.get_string("ProductName").ok()?;
    let build: u32 = key.get_string("CurrentBuildNumber").ok()?.parse().ok()?;
    let name = if build >= FIRST_BUILD_OF_11 { name.replace("Windows 10", "Windows 11") } else { name };
    Some(format!("{name} ({build})"))
}

pub fn processor() -> Option<String> {
    let key = LOCAL_MACHINE.open(r"HARDWARE\DESCRIPTION\System\CentralProcessor\0").ok()?;
    Some(key.get_string("ProcessorNameString").ok()?.trim().to_owned())
}

pub fn long_paths_are_enabled() -> bool {
    let key = LOCAL_MACHINE.open(r"SYSTEM\CurrentControlSet\Control\FileSystem");
    key.and_then(|key| key.get_u32("LongPathsEnabled")).is_ok_and(|value| value == 1)
}

pub fn proxy() -> Option<SystemProxy> {
    let key = CURRENT_USER.open(r"Software\Microsoft\Windows\CurrentVersion\Internet Settings").ok()?;
    if key.get_u32("ProxyEnable").ok()? == 0 {
        return None;
    }
    let exceptions = key.get_string("ProxyOverride").unwrap_or_default();
    Some(SystemProxy::of_windows(&key.get_string("ProxyServer").ok()?, &exceptions))
}

fn subkeys(key: &Key) -> Vec<Key> {
    key.keys().into_iter().flatten().filter_map(|name| key.open(name).ok()).collect()
}

/// The folders of the Pythons that the `py` launcher knows: those registered as PEP 514 says.
pub fn registered_pythons() -> Vec<PathBuf> {
    let roots = [CURRENT_USER.open(r"Software\Python"), LOCAL_MACHINE.open(r"SOFTWARE\Python")];
    let installs = roots.iter().flatten().flat_map(subkeys).flat_map(|company| subkeys(&company));
    // The empty name is the key's default value.
    installs
        .filter_map(|install| Some(install.open("InstallPath").ok()?.get_string("").ok()?.into()))
        .collect()
}

/// A card with no driver is listed too, which is what tells it from no card.
pub fn display_devices() -> Option<Vec<PciDevice>> {
    let mut list = vec![0; 1 << 16];
    let flags = CM_GETIDLIST_FILTER_ENUMERATOR | CM_GETIDLIST_FILTER_PRESENT;
    // SAFETY: the length is the buffer's.
    let status =
        unsafe { CM_Get_Device_ID_ListW(wide("PCI").as_ptr(), list.as_mut_ptr(), length(&list), flags) };
    let ids = Some(strings(&list)).filter(|ids| status == CR_SUCCESS && !ids.is_empty())?;
    let display = |id: &String| {
        let property = |property| {
            let (mut node, mut buffer) = (0, [0; 1024]);
            let mut bytes = length(&buffer) * 2;
            // SAFETY: the size is the buffer's, in bytes.
            unsafe {
                CM_Locate_DevNodeW(&raw mut node, wide(id).as_ptr(), 0);
                CM_Get_DevNode_Registry_PropertyW(
                    node,
                    property,
                    std::ptr::null_mut(),
                    buffer.as_mut_ptr().cast(),
                    &raw mut bytes,
                    0,
                );
            }
            strings(&buffer)
        };
        let number = |name: &str| u16::from_str_radix(id.split_once(name)?.1.get(..4)?, 16).ok();
        property(CM_DRP_COMPATIBLEIDS).iter().find(|class| class.contains("CC_03"))?;
        Some(PciDevice {
            address: id.clone(),
            vendor: number("VEN_")?,
            device: number("DEV_")?,
            driver: property(CM_DRP_SERVICE).pop(),
        })
    };
    Some(ids.iter().filter_map(display).collect())
}
