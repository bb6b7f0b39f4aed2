// SPDX-License-Identifier: MIT OR Apache-2.0

//! Whether all ways of calling a function give the same.

use std::cell::OnceCell;

use fclab_protocol::bench::{Answer, Way};

/// The answers of the first way that gave any, in whichever guest or process.
#[derive(Default)]
pub struct Reference(OnceCell<(Way, Vec<Answer>)>);

impl Reference {
    /// How these answers differ from it, as far as both go.
    pub fn difference(&self, way: Way, answers: &[Answer]) -> Option<String> {
        answers.first()?;
        let (first, expected) = self.0.get_or_init(|| (way, answers.into()));
        let mut pairs = (1..).zip(answers.iter().zip(expected));
        let (call, (got, expected)) = pairs.find(|(_, (got, expected))| got != expected)?;
        let first = if *first == way { "an earlier run" } else { first.name() };
        Some(match (got.result, expected.result) {
            (got, expected) if got != expected => {
                format!("call {call} returns {got}, and {expected} in {first}")
            }
            _ => format!(
                "call {call} leaves other bytes in the output and shared variables than in {first}"
            ),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_call_that_differs_is_named() {
        let answers = |all: &[(i64, u64)]| -> Vec<_> {
            all.iter().map(|&(result, outputs)| Answer { result, outputs }).collect()
        };
        let reference = Reference::default();
        let differ = |way, all| reference.difference(way, &answers(all));
        assert_eq!(differ(Way::Ioctl, &[]), None);
        assert_eq!(differ(Way::Native, &[(1, 7), (2, 8)]), None);
        assert_eq!(differ(Way::Process, &[(1, 7)]), None);
        assert_eq!(
            differ(Way::Fastcall, &[(1, 7), (-2, 8)]).unwrap(),
            "call 2 returns -2, and 2 in native"
        );
        assert!(differ(Way::Thread, &[(1, 0)]).unwrap().starts_with("call 1 leaves other bytes"));
    }
}
