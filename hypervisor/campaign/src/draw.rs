// SPDX-License-Identifier: MIT OR Apache-2.0

//! Chooses a campaign's faults. They depend on the seed and on the workload's calls alone.

use std::fmt;
use std::str::FromStr;

use fclab_probe::{Fault, Kind, ProfiledCall, Register, Role, SpecError};
use rand_pcg::Pcg64;
use rand_pcg::rand_core::{Rng, SeedableRng};
use serde::{Serialize, Serializer};

/// The most faults in one campaign, all shards together.
pub const CASES_MAX: u32 = 1_000_000;
/// The exceptions that any instruction might raise. #BP and #OF come only from their own
/// instructions, and #DB and #MC have ways of their own. #PF, the commonest, counts twice.
const VECTORS: [u8; 13] = [0, 14, 6, 7, 8, 10, 11, 12, 13, 14, 16, 17, 19];
const FLAG_BITS: [u8; 17] = [0, 2, 4, 6, 7, 8, 9, 10, 11, 12, 13, 14, 16, 18, 19, 20, 21];
/// The bits of an address that can change with four levels of paging too.
const CANONICAL_BITS: usize = 47;
/// A process's first registration makes its space too, with at least so many allocations.
const FIRST_ALLOCATIONS: usize = 20;
/// A hang costs the watchdog's limit and a boot, so it is in only one round of so many.
const ROUNDS_PER_HANG: usize = 3;

/// The `index`th of `count` parts, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    index: usize,
    count: usize,
}

impl Shard {
    /// Whether it has the case with this number, from 0.
    pub fn has(self, case: usize) -> bool {
        case % self.count + 1 == self.index
    }
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.split_once('/');
        let numbers = parts.and_then(|(index, count)| index.parse().ok().zip(count.parse().ok()));
        match numbers {
            Some((index, count)) if (1..=count).contains(&index) => Ok(Self { index, count }),
            _ => Err("give I/N with I from 1 to N, as in 2/4"),
        }
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}/{}", self.index, self.count)
    }
}

impl Serialize for Shard {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Seeded faults. A longer campaign starts with the faults of a shorter one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Campaign {
    /// How many.
    pub count: u32,
    /// Decides which.
    pub seed: u64,
    /// The kinds to draw from.
    pub kinds: Vec<Kind>,
}

impl Campaign {
    /// One of all kinds.
    pub fn new(count: u32, seed: u64) -> Self {
        Self { count, seed, kinds: Kind::ALL.into() }
    }

    /// Those of its kinds for which one of `calls` offers a target.
    pub(crate) fn possible_kinds(&self, calls: &[ProfiledCall]) -> Vec<Kind> {
        let is_possible = |kind: &Kind| calls.iter().any(|call| suits(*kind, call));
        Kind::ALL.iter().copied().filter(|it| self.kinds.contains(it) && is_possible(it)).collect()
    }

    /// Each fault, with the place in `calls` of the call that it is for. The kinds come in shuffled
    /// rounds, so that each gets its share even of a few.
    pub(crate) fn draw(&self, calls: &[ProfiledCall]) -> Result<Vec<(Fault, usize)>, SpecError> {
        let (kinds, count) = (self.possible_kinds(calls), self.count as usize);
        let mut generator = FaultGenerator(Pcg64::seed_from_u64(self.seed));
        let mut faults = Vec::new();
        for round in (0..).take_while(|_| !kinds.is_empty()) {
            let mut deck = kinds.clone();
            deck.retain(|kind| *kind != Kind::Hang || round % ROUNDS_PER_HANG == 0);
            while !deck.is_empty() {
                if faults.len() == count {
                    return Ok(faults);
                }
                let kind = deck.remove(generator.below(deck.len()));
                faults.push(generator.fault(kind, calls)?);
            }
        }
        Ok(faults)
    }
}

fn pages(kind: Kind, call: &ProfiledCall) -> Vec<Role> {
    let has =
        |page: &&Role| !matches!(page, Role::Private | Role::Shared) || call.regions.contains(page);
    kind.pages().iter().filter(has).cloned().collect()
}

fn suits(kind: Kind, call: &ProfiledCall) -> bool {
    call.name.as_ref().is_some_and(|name| format!("nmi,name={name}").parse::<Fault>().is_ok())
        && call.steps.iter().any(|step| step.is_in_function)
        && (kind != Kind::Data || !pages(kind, call).is_empty())
}

/// Uses only the generator's raw numbers, which its crate promises never to change.
struct FaultGenerator(Pcg64);

impl FaultGenerator {
    fn below(&mut self, bound: usize) -> usize {
        usize::try_from(self.0.next_u64() % bound as u64).unwrap_or_default()
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    fn fault(&mut self, kind: Kind, calls: &[ProfiledCall]) -> Result<(Fault, usize), SpecError> {
        let suitable: Vec<_> = (0..calls.len()).filter(|&at| suits(kind, &calls[at])).collect();
        let place = self.pick(&suitable);
        let (call, fault): (_, Fault) = (&calls[place], kind.name().parse()?);
        let name = call.name.as_deref().unwrap_or_default();
        if kind == Kind::Alloc {
            return Ok((self.allocation(fault, call, name)?, place));
        }

        // The dispatcher's text is the kernel's, and damage to it always costs a boot.
        let in_function = kind.needs_function() || kind == Kind::Text && self.below(4) > 0;
        let steps =
            (0..call.steps.len()).filter(|&at| !in_function || call.steps[at].is_in_function);
        let step = self.pick(&steps.collect::<Vec<_>>());
        let nth = calls[..=place].iter().filter(|other| other.name == call.name).count();
        let fault = fault.with("name", name)?.with("call", nth)?;
        let fault = match kind {
            // Once the function runs, its entry has been read.
            Kind::Table => {
                let offset = self.pick(&[0, 0, 8, 16]);
                return Ok((fault.with("offset", offset)?.with("bit", self.below(64))?, place));
            }
            Kind::Exception => fault.with("vector", self.pick(&VECTORS))?,
            Kind::Register => {
                let name = self.pick(Register::WRITABLE);
                let bit = match name {
                    Register::Rflags => self.pick(&FLAG_BITS).into(),
                    Register::Rip => self.below(CANONICAL_BITS),
                    _ => self.below(64),
                };
                fault.with("reg", name)?.with("bit", bit)?
            }
            Kind::Text => fault.with("bit", self.below(8 * call.steps[step].size.max(1)))?,
            Kind::Data => (fault.with("page", self.pick(&pages(kind, call)))?)
                .with("offset", self.pick(&[0, 0, 8, 16, 56]))?
                .with("bit", self.below(64))?,
            _ if kind.pages().is_empty() => fault,
            _ => fault.with("page", self.pick(&pages(kind, call)))?,
        };
        Ok((fault.with("step", step + 1)?, place))
    }

    /// The real number of allocations varies with the state of the slabs, so this keeps to the least.
    fn allocation(
        &mut self,
        fault: Fault,
        call: &ProfiledCall,
        name: &str,
    ) -> Result<Fault, SpecError> {
        if self.below(2) == 0 {
            return fault.with("nth", 1 + self.below(FIRST_ALLOCATIONS));
        }
        // Its record and its memory. A view adds its own record, a file, a dentry and a VMA.
        let cost = |role: &Role| match role {
            Role::Shared | Role::SharedReadOnly => 6,
            Role::Mmio | Role::Device => 1,
            _ => 2,
        };
        let least = 1 + call.regions.iter().map(cost).sum::<usize>();
        fault.with("name", name)?.with("nth", 1 + self.below(least))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_vector_can_be_injected() {
        for vector in VECTORS {
            assert!(format!("exception,vector={vector}").parse::<Fault>().is_ok(), "{vector}");
        }
    }

    #[test]
    fn every_case_is_in_exactly_one_shard() {
        let shards = ["1/3", "2/3", "3/3"].map(|text| text.parse::<Shard>().unwrap());
        assert!((0..100).all(|case| shards.iter().filter(|shard| shard.has(case)).count() == 1));
        for text in ["0/3", "4/3", "1/0", "1", "a/b", "-1/2"] {
            assert!(text.parse::<Shard>().is_err(), "{text}");
        }
    }
}
