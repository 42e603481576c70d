//! What is taken from the PyTorch index. It has a folder for each variant, and a root whose files every
//! folder's pages list too. It also holds old copies of PyPI's packages, which are never taken.

mod follow;
#[cfg(test)]
mod tests;

pub use follow::{Follower, Index};

use crate::catalog::{COMPANIONS, FAMILY};
use crate::version::{Variant, without_label};
use crate::wheel::Wheel;

/// The variant in whose folder a file lies. `None` is the root.
pub fn folder_of(url: &str) -> Option<Variant> {
    url.split(['#', '?']).next()?.rsplit('/').nth(1)?.parse().ok()
}

/// Of the wheels on some pages, those of torch, its companions and its triton that belong to this variant.
pub fn of_variant(mut wheels: Vec<Wheel>, variant: &Variant) -> Vec<Wheel> {
    // Some wheels, as on aarch64, have no label, and their folder is all that says what they are.
    for wheel in wheels.iter_mut().filter(|wheel| !wheel.version.is_local()) {
        wheel.variant = wheel.location.contains(&format!("/{variant}/")).then(|| variant.clone());
    }
    let (mut own, others): (Vec<Wheel>, Vec<Wheel>) = wheels.into_iter().partition(|wheel| {
        FAMILY.contains(&wheel.name.as_str()) && wheel.variant.as_ref() == Some(variant)
            || variant.own_tritons().contains(&wheel.name.as_str())
    });
    // Before 0.10, torchaudio had one build for all variants. Where a release has a build for this variant,
    // the one at the root is for another.
    let serves_all = |wheel: &Wheel| {
        let is_rebuilt =
            |other: &Wheel| other.name == wheel.name && without_label(&other.version) == wheel.version;
        COMPANIONS.contains(&wheel.name.as_str())
            && !wheel.version.is_local()
            && folder_of(&wheel.location).is_none()
            && !own.iter().any(is_rebuilt)
    };
    let shared: Vec<Wheel> = others.into_iter().filter(serves_all).collect();
    own.extend(shared);
    own
}
