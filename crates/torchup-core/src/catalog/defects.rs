//! Builds that have kernels for a card, and are known to fail on it all the same.

use serde::Deserialize;

use super::Catalog;
use super::hardware::words;
use crate::machine::Capability;
use crate::message::Message;
use crate::version::{MajorMinor, Variant, Version};

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Defect {
    /// Its words are the message `defect-ID`.
    pub id: String,
    pub variant: Variant,
    #[serde(default)]
    pub capabilities: Vec<u32>,
    /// For a defect that other cards of the same capability do not have.
    #[serde(default)]
    pub cards: Vec<String>,
    /// The wheel of the faulty library, and its first sound release.
    pub mended_by: Option<(String, Version)>,
    pub sources: Vec<String>,
}

impl Defect {
    pub fn symptom(&self) -> Message {
        Message::keyed(format!("defect-{}", self.id))
    }

    fn hits(&self, name: Option<&str>, capability: Capability) -> bool {
        let given = words(name.unwrap_or_default());
        let is_named = |card: &String| {
            let card = words(card);
            given.windows(card.len()).any(|part| part == card)
        };
        self.capabilities.contains(&capability.0) || self.cards.iter().any(is_named)
    }
}

impl Catalog {
    pub fn defect(&self, variant: &Variant, name: Option<&str>, capability: Capability) -> Option<&Defect> {
        self.defects.iter().find(|defect| defect.variant == *variant && defect.hits(name, capability))
    }

    /// An older CUDA may have kernels that run on the card, but its libraries and its NVRTC have never heard of it.
    pub fn cuda_knows(&self, cuda: MajorMinor, card: Capability) -> bool {
        self.architecture(card).is_none_or(|architecture| architecture.first_cuda <= cuda)
    }
}
