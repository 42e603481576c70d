//! Hashes vouch for one build of torch, so no other is chosen unasked.

use super::candidate::Candidate;
use super::{Builder, Choice, Pin, Reason, Request, Source};
use crate::hashes::{self, Hashed, Hashes};
use crate::requirement::Markers;
use crate::text;
use crate::version::{Variant, Version, label, show_specifiers};

fn is_lifted(request: &Request) -> bool {
    request.torch.is_some() || request.backend.is_some()
}

/// PyPI's build is on the PyTorch index too, with a label and so with another hash.
pub fn with_labelled_twins(candidates: Vec<Candidate>, request: &Request) -> Vec<Candidate> {
    if is_lifted(request) || !request.project.hashes_torch() {
        return candidates;
    }
    let with_twin = |candidate: Candidate| {
        let twin = (candidate.source == Source::Pypi)
            .then(|| Candidate { source: Source::TorchIndex, ..candidate.clone() });
        [candidate].into_iter().chain(twin)
    };
    candidates.into_iter().flat_map(with_twin).collect()
}

fn is_hashed_build(entry: &Hashed, pin: &Pin, version: &Version, request: &Request) -> bool {
    let listed = pin.location.as_deref().and_then(hashes::in_url);
    match entry.version().and_then(label) {
        own if own == label(version) => true,
        // With the PyTorch index in the file, pip takes a labelled build for a pin that has no label.
        None if !entry.is_from_lock => match listed {
            Some(hash) => entry.hashes.contains(&hash),
            None => Variant::of(version) == request.hint().map(|hint| hint.value),
        },
        _ => false,
    }
}

fn check_pin(pin: &Pin, hashes: &Hashes, request: &Request) -> Result<(), Reason> {
    let Some(version) = pin.version.as_ref().filter(|_| pin.wanted) else { return Ok(()) };
    let entries = hashes.of_release(&pin.name, Some(version));
    if entries.iter().all(|entry| entry.hashes.is_empty())
        || entries.iter().any(|entry| is_hashed_build(entry, pin, version, request))
    {
        return Ok(());
    }
    let named = |entry: &&Hashed| {
        format!("{}{} ({})", pin.name, show_specifiers(entry.requirement.specifiers()), entry.origin)
    };
    Err(Reason::NotHashed(text::list(entries.iter().map(named))))
}

pub fn check(choice: Choice, request: &Request, builder: Builder) -> Result<Choice, Reason> {
    if matches!(builder, Builder::Pytorch) && !is_lifted(request) && request.project.hashes_torch() {
        let hashes = request.project.hashes_for(&Markers::new(request.target.platform, choice.python));
        choice.family.iter().try_for_each(|pin| check_pin(pin, &hashes, request))?;
    }
    Ok(choice)
}
