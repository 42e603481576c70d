//! From an error text to its likely causes. A text suggests; only `doctor` proves.

mod facts;
mod memory;
mod scan;
mod signature;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::Serialize;

pub use facts::{Facts, Here};
pub use memory::{OutOfMemory, Shortage};
pub use scan::{Scanner, Sightings};
use signature::SIGNATURES;

use crate::fault::Code;
use crate::message::Message;
use crate::msg;

// On the scale of the weights in `signatures.toml`.
const PASTED_FAULT: i32 = 70;
const FACT_FOR: i32 = 35;
const FACT_AGAINST: i32 = 30;
const SECOND_MESSAGE: i32 = 4;
/// A cause is called likely from this weight on.
const LIKELY: i32 = 75;
const MOST_CAUSES: usize = 6;

/// A line of the text.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub struct Quote {
    pub line: u64,
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Likelihood {
    Likely,
    Possible,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Cause {
    pub code: Code,
    pub likelihood: Likelihood,
    pub title: Message,
    pub quotes: Vec<Quote>,
    /// Facts that speak for it, from the text or from this machine.
    pub evidence: Vec<Message>,
    pub fix: Message,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Explanation {
    /// Likeliest first. Empty for an error that has no known cause.
    pub causes: Vec<Cause>,
    pub out_of_memory: Option<OutOfMemory>,
    /// What the text says of its machine and env.
    pub facts: Facts,
    /// Whether this machine's facts had a say in the order.
    pub used_this_machine: bool,
}

impl Cause {
    pub fn general(code: Code) -> Self {
        let (quotes, evidence) = (Vec::new(), Vec::new());
        Self {
            code,
            likelihood: Likelihood::Possible,
            title: code.title(),
            quotes,
            evidence,
            fix: code.fix(),
        }
    }
}

/// Each cause that something has raised, with its weight.
#[derive(Default)]
struct Candidates(BTreeMap<Code, (i32, Cause)>);

impl Candidates {
    fn raise(&mut self, code: Code, by: i32) -> &mut Cause {
        let (weight, cause) = self.0.entry(code).or_insert_with(|| (0, Cause::general(code)));
        // Two weak messages do not make a strong one.
        *weight = by.max(*weight) + if by.min(*weight) >= 50 { SECOND_MESSAGE } else { 0 };
        cause
    }

    fn shift(&mut self, code: Code, by: i32) -> Option<&mut Cause> {
        let (weight, cause) = self.0.get_mut(&code)?;
        *weight += by;
        Some(cause)
    }

    fn weigh(&mut self, signs: Vec<facts::Sign>, unlikely: Vec<Code>) {
        let supported: BTreeSet<Code> = signs.iter().map(|(code, _)| *code).collect();
        for (code, sign) in signs {
            if let Some(cause) = self.shift(code, FACT_FOR) {
                cause.evidence.push(sign);
            }
        }
        for code in BTreeSet::from_iter(unlikely).difference(&supported) {
            // The text may be from another day or machine, so a fact never removes a cause.
            self.0.entry(*code).and_modify(|(weight, _)| *weight = (*weight - FACT_AGAINST).max(1));
        }
    }

    fn ranked(self) -> Vec<Cause> {
        let mut ranked: Vec<(i32, Cause)> = self.0.into_values().filter(|(weight, _)| *weight > 0).collect();
        ranked.sort_by_key(|(weight, _)| Reverse(*weight));
        let finish = |(weight, mut cause): (i32, Cause)| {
            cause.quotes.sort();
            cause.quotes.dedup_by_key(|quote| quote.line);
            Cause {
                likelihood: if weight >= LIKELY { Likelihood::Likely } else { Likelihood::Possible },
                ..cause
            }
        };
        ranked.into_iter().take(MOST_CAUSES).map(finish).collect()
    }
}

impl Sightings {
    /// `here` chooses among the causes that the text raises, and never adds one.
    pub fn explain(&self, here: Option<Here>) -> Explanation {
        let mut candidates = Candidates::default();
        let seen = || self.quotes.iter().map(|(index, quote)| (&SIGNATURES.all[*index], quote));
        for (signature, quote) in seen() {
            for (&code, &weight) in &signature.raises {
                candidates.raise(code, weight).quotes.push(quote.clone());
            }
        }
        let facts = Facts::pasted(&self.facts);
        let faults = facts.faults();
        for (code, _) in &faults {
            candidates.raise(*code, PASTED_FAULT - FACT_FOR);
        }
        for (signature, quote) in seen() {
            for (&code, &by) in &signature.shifts {
                if let Some(cause) = candidates.shift(code, by)
                    && by > 0
                {
                    cause.quotes.push(quote.clone());
                }
            }
        }
        candidates.weigh([faults, facts.hints()].concat(), facts.unlikely());

        let here = if facts.describes_machine() { None } else { here };
        if let Some(here) = here {
            let local = here.facts();
            let signs = local.faults().into_iter().chain(here.signs());
            let signs = signs.map(|(code, sign)| (code, msg!("explain-on-this-machine", fact = sign)));
            candidates.weigh(signs.collect(), [local.unlikely(), here.unlikely()].concat());
        }

        let out_of_memory = self.facts.get("out_of_memory").and_then(|message| OutOfMemory::read(message));
        if let Some(memory) = &out_of_memory {
            let cause = candidates.raise(Code::GpuOutOfMemory, LIKELY);
            cause.evidence.push(memory.describe());
            cause.fix = memory.fix();
        }
        Explanation { causes: candidates.ranked(), out_of_memory, facts, used_this_machine: here.is_some() }
    }
}

/// Explains output that is already in memory, such as the end of a failed job's.
pub fn explain(output: &[u8], here: Option<Here>) -> Explanation {
    let mut scanner = Scanner::default();
    scanner.feed(output);
    scanner.finish().explain(here)
}

/// Whether some message raises this cause.
pub fn knows(code: Code) -> bool {
    SIGNATURES.all.iter().any(|signature| signature.raises.contains_key(&code))
}
