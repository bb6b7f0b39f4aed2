// SPDX-License-Identifier: MIT OR Apache-2.0

//! Adds and removes CPU features by name.

use std::fmt;
use std::str::FromStr;

use kvm_bindings::kvm_cpuid_entry2;
use serde::{Deserialize, Serialize};

use crate::CpuError;

const MWAIT: &str = "monitor";

/// The features in one register of one CPUID leaf, with their bit numbers.
struct Word {
    leaf: u32,
    subleaf: u32,
    register: fn(&mut kvm_cpuid_entry2) -> &mut u32,
    bits: &'static [(&'static str, u8)],
}

/// The features that matter to entry code, paging and timers, and that a guest can do without.
/// Each name is one that QEMU also knows, so a list means the same on every engine.
#[rustfmt::skip]
const WORDS: &[Word] = &[
    Word { leaf: 1, subleaf: 0, register: |it| &mut it.ecx, bits: &[
        ("monitor", 3), ("vmx", 5), ("fma", 12), ("pcid", 17), ("x2apic", 21), ("movbe", 22),
        ("popcnt", 23), ("tsc-deadline", 24), ("aes", 25), ("xsave", 26), ("avx", 28),
        ("f16c", 29), ("rdrand", 30),
    ] },
    Word { leaf: 7, subleaf: 0, register: |it| &mut it.ebx, bits: &[
        ("fsgsbase", 0), ("bmi1", 3), ("hle", 4), ("avx2", 5), ("smep", 7), ("bmi2", 8),
        ("erms", 9), ("invpcid", 10), ("rtm", 11), ("mpx", 14), ("avx512f", 16), ("rdseed", 18),
        ("adx", 19), ("smap", 20), ("clflushopt", 23), ("clwb", 24), ("sha-ni", 29),
    ] },
    Word { leaf: 7, subleaf: 0, register: |it| &mut it.ecx, bits: &[
        ("umip", 2), ("pku", 3), ("waitpkg", 5), ("la57", 16), ("rdpid", 22), ("movdiri", 27),
        ("movdir64b", 28),
    ] },
    Word { leaf: 7, subleaf: 0, register: |it| &mut it.edx, bits: &[
        ("fsrm", 4), ("md-clear", 10), ("serialize", 14), ("spec-ctrl", 26), ("stibp", 27),
        ("arch-capabilities", 29), ("ssbd", 31),
    ] },
    Word { leaf: 0xd, subleaf: 1, register: |it| &mut it.eax, bits: &[
        ("xsaveopt", 0), ("xsavec", 1), ("xgetbv1", 2), ("xsaves", 3),
    ] },
    Word { leaf: 0x8000_0001, subleaf: 0, register: |it| &mut it.ecx, bits: &[("svm", 2)] },
    Word { leaf: 0x8000_0001, subleaf: 0, register: |it| &mut it.edx, bits: &[
        ("nx", 20), ("pdpe1gb", 26), ("rdtscp", 27),
    ] },
];

fn known() -> impl Iterator<Item = (&'static str, &'static Word, u32)> {
    WORDS.iter().flat_map(|word| word.bits.iter().map(move |&(name, bit)| (name, word, 1 << bit)))
}

/// Why a feature list is not valid.
#[derive(Debug, thiserror::Error, PartialEq, Eq)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum FeatureError {
    #[error("{0:?} needs a + or a - in front, as in -la57,+rdpid")]
    NoSign(String),
    #[error(
        "{0:?} is not a known CPU feature; choose from {names}",
        names = known().map(|(name, ..)| name).collect::<Vec<_>>().join(", ")
    )]
    Unknown(String),
}

/// A list such as `-la57,+rdpid`. A `-` hides a feature, and a `+` insists on it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CpuFeatures(Vec<(String, bool)>);

impl CpuFeatures {
    /// Each feature that the list names, once, and whether it is wanted.
    pub fn iter(&self) -> impl Iterator<Item = (&str, bool)> {
        self.0.iter().map(|(name, wanted)| (name.as_str(), *wanted))
    }

    /// Whether the list has `+monitor`.
    pub(crate) fn has_mwait(&self) -> bool {
        self.iter().any(|feature| feature == (MWAIT, true))
    }

    /// Adds `+monitor`, unless the list names that feature.
    pub fn ask_for_mwait(&mut self) {
        if self.iter().all(|(name, _)| name != MWAIT) {
            self.0.push((MWAIT.into(), true));
        }
    }

    /// Edits `leaves`, which hold all that KVM supports.
    pub(crate) fn apply(&self, leaves: &mut [kvm_cpuid_entry2]) -> Result<(), CpuError> {
        for (name, wanted) in self.iter() {
            let place = known().find(|(known, ..)| *known == name).and_then(|(_, word, mask)| {
                let leaf = leaves
                    .iter_mut()
                    .find(|leaf| (leaf.function, leaf.index) == (word.leaf, word.subleaf))?;
                let register = (word.register)(leaf);
                (*register & mask != 0).then_some((register, mask))
            });
            match (place, wanted) {
                (None, true) => return Err(CpuError::Unsupported(name.into())),
                (Some((register, mask)), false) => *register &= !mask,
                _ => {}
            }
        }
        Ok(())
    }
}

impl FromStr for CpuFeatures {
    type Err = FeatureError;

    fn from_str(list: &str) -> Result<Self, FeatureError> {
        let mut changes: Vec<(String, bool)> = Vec::new();
        for item in list.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let name = item.strip_prefix(['+', '-']).ok_or(FeatureError::NoSign(item.into()))?;
            // /proc/cpuinfo writes with an underscore what QEMU writes with a hyphen.
            let name = name.to_ascii_lowercase().replace('_', "-");
            if !known().any(|(known, ..)| known == name) {
                return Err(FeatureError::Unknown(name));
            }
            changes.retain(|(earlier, _)| *earlier != name);
            changes.push((name, item.starts_with('+')));
        }
        Ok(Self(changes))
    }
}

impl fmt::Display for CpuFeatures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = |wanted| if wanted { '+' } else { '-' };
        let items: Vec<_> =
            self.iter().map(|(name, wanted)| format!("{}{name}", sign(wanted))).collect();
        f.write_str(&items.join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn leaf_7_ecx(list: &str, ecx: u32) -> Result<u32, CpuError> {
        let mut leaves = [kvm_cpuid_entry2 { function: 7, ecx, ..Default::default() }];
        list.parse::<CpuFeatures>().unwrap().apply(&mut leaves).map(|()| leaves[0].ecx)
    }

    #[test]
    fn the_last_mention_wins() {
        let list: CpuFeatures = "+la57, -MD_CLEAR,-la57,".parse().unwrap();
        assert_eq!(list.to_string(), "-md-clear,-la57");
    }

    #[test]
    fn bad_lists_are_refused() {
        assert_eq!("la57".parse::<CpuFeatures>(), Err(FeatureError::NoSign("la57".into())));
        assert_eq!("+é".parse::<CpuFeatures>(), Err(FeatureError::Unknown("é".into())));
    }

    #[test]
    fn minus_hides_and_plus_insists() {
        assert_eq!(leaf_7_ecx("-la57,+rdpid,-svm", 1 << 16 | 1 << 22).unwrap(), 1 << 22);
        assert!(matches!(leaf_7_ecx("+rdpid", 1 << 16), Err(CpuError::Unsupported(_))));
    }
}
