// SPDX-License-Identifier: MIT OR Apache-2.0

//! The value of `--replay`: a finding, and how to get there.
//!
//! A recipe holds no memory. The command runs again and so makes its states again, which is why a
//! recipe still means something after the code has been changed.

use std::fmt;
use std::str::FromStr;

use fclab_checker::Kind;
use itertools::Itertools;

use super::script::{Effect, Name, Script, parse_number, statements};

const TURNS_MAX: usize = 16;

/// Where a call is preempted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Point {
    /// After so many of its instructions.
    pub steps: usize,
    /// And after the read of the next, which then writes to the same place without a lock.
    pub is_split: bool,
}

/// Where the first call, the second, the first and so on stop in turn. The next then runs to its end.
pub type Schedule = Vec<Point>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Method {
    /// It is in one of the command's own calls.
    Watch,
    /// It shows in an audit after one of them.
    Audit,
    /// It is in the last call of the script, from the scene with this number.
    Run { state: usize, script: Script },
    /// The script's last two calls run at the same time.
    Interleave { state: usize, script: Script, schedule: Schedule },
    /// The first call of a fastcall is removed after so many instructions.
    Remove { fastcall: Name, steps: usize },
}

/// What `--replay` takes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Recipe {
    pub(super) kind: Kind,
    /// The finding's first place, or the outermost line that calls that.
    pub(super) place: String,
    pub(super) method: Method,
}

impl fmt::Display for Point {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}{}", self.steps, if self.is_split { ".5" } else { "" })
    }
}

impl fmt::Display for Recipe {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} at {}", self.kind, self.place)?;
        match &self.method {
            Method::Watch | Method::Audit => Ok(()),
            Method::Run { state, script } => write!(formatter, "; state {state}; {script}"),
            Method::Interleave { state, script, schedule } => {
                write!(
                    formatter,
                    "; state {state}; {script}; switch {}",
                    schedule.iter().format(", ")
                )
            }
            Method::Remove { fastcall, steps } => {
                write!(formatter, "; remove {fastcall} after {steps}")
            }
        }
    }
}

fn after_word<'a>(statement: &'a str, word: &str) -> Option<&'a str> {
    let (first, rest) = statement.split_once(char::is_whitespace).unwrap_or((statement, ""));
    first.eq_ignore_ascii_case(word).then_some(rest.trim())
}

impl FromStr for Recipe {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const WHOLE: &str = "give the whole text from a finding's replay command";
        let mut parts: Vec<_> = statements(text).collect();
        let title = parts.first().and_then(|it| it.split_whitespace().collect_tuple());
        let (kind, _at, place): (&str, &str, &str) = title.ok_or(WHOLE)?;
        let kind = kind.parse().map_err(|_| format!("{kind:?} is no kind of finding; {WHOLE}"))?;
        let schedule =
            parts.last().and_then(|it| after_word(it, "switch")).map(parse_schedule).transpose()?;
        parts.truncate(parts.len() - usize::from(schedule.is_some()));
        let second = |word| parts.get(1).and_then(|it| after_word(it, word));
        let method = match (second("state"), second("remove"), schedule) {
            (None, None, None) if parts.len() == 1 && kind == Kind::Audit => Method::Audit,
            (None, None, None) if parts.len() == 1 => Method::Watch,
            (None, Some(rest), None) => {
                let (name, _after, steps) = rest.split_whitespace().collect_tuple().ok_or(WHOLE)?;
                Method::Remove { fastcall: name.parse()?, steps: parse_number(steps)? }
            }
            (Some(state), None, schedule) => {
                let (state, script) =
                    (parse_number(state)?, Script::parse(parts[2..].iter().copied())?);
                let calls = script.0.iter().filter(|it| matches!(it.effect, Effect::Call { .. }));
                match schedule {
                    None => Method::Run { state, script },
                    Some(schedule) if calls.count() == 2 => {
                        Method::Interleave { state, script, schedule }
                    }
                    Some(_) => return Err("a schedule is for two calls".into()),
                }
            }
            _ => return Err(WHOLE.into()),
        };
        Ok(Self { kind, place: place.into(), method })
    }
}

fn parse_schedule(text: &str) -> Result<Schedule, String> {
    let point = |text: &str| {
        let steps = text.trim().strip_suffix(".5");
        Ok(Point { steps: parse_number(steps.unwrap_or(text))?, is_split: steps.is_some() })
    };
    match text.split_terminator(',').count() {
        ..=TURNS_MAX => text.split_terminator(',').map(point).collect(),
        _ => Err(format!("a schedule has at most {TURNS_MAX} switches")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_method_reads_back() {
        for text in [
            "double-fetch at f.fc.c:9",
            "audit at add+0x0",
            "fault at f.fc.c:9; state 3; p/f shared[0x0] u8 = 1; p/f(2)",
            "race at f.fc.c:9; state 0; p/f(2); p/g@1(); switch 0, 7.5",
            "deadlock at f.fc.c:9; state 0; p/f(2); p/f(2); switch ",
            "race at f.fc.c:9; remove p/f after 21",
        ] {
            assert_eq!(text.parse::<Recipe>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_part_of_one_is_refused() {
        for text in [
            "",
            "switch at 3",
            "race",
            "bug at f.c:1",
            "race at f.c:1; p/f()",
            "race at f.c:1; state 0; p/f(); switch 3",
        ] {
            assert!(text.parse::<Recipe>().is_err(), "{text}");
        }
    }
}
