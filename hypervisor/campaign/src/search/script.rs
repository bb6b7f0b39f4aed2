// SPDX-License-Identifier: MIT OR Apache-2.0

//! Calls and stores as text, for replays and for the files of a corpus.
//!
//! ```text
//! ring/push shared[0x10] u32 = 0xfeedface x2
//! ring/push@1(5+, 0x80) x17
//! ```
//!
//! The first line stores a value twice in a row, from an offset in the shared memory of `ring/push`.
//! The second calls the process's second fastcall of that name 17 times, with a first argument that
//! counts up from 5. Arguments that are left out are 0.

use std::fmt;
use std::str::FromStr;

use fclab_checker::number;
use fclab_harness::OPS_MAX;
use itertools::Itertools;

/// A fastcall in any scene.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Name {
    /// `provider/name`, made [`plain`].
    pub full: String,
    /// Among those of that name, from 0.
    pub instance: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Effect {
    /// `counting` has a bit for each argument that counts up.
    Call { arguments: [u64; 4], counting: u8 },
    /// The offset is from the start of the fastcall's first shared region.
    Store { offset: u64, size: u8, value: u64 },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Action {
    pub fastcall: Name,
    pub effect: Effect,
    pub repeat: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Script(pub Vec<Action>);

/// A name from the guest without the characters that mean something here.
pub fn plain(name: &str) -> String {
    name.replace(|it: char| !it.is_ascii_alphanumeric() && !"_-./:+".contains(it), "_")
}

impl Action {
    pub fn call(fastcall: Name, arguments: [u64; 4]) -> Self {
        Self { fastcall, effect: Effect::Call { arguments, counting: 0 }, repeat: 1 }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.full)?;
        if self.instance > 0 { write!(formatter, "@{}", self.instance) } else { Ok(()) }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}", self.fastcall)?;
        match self.effect {
            Effect::Call { arguments, counting } => {
                let counts = |index: usize| self.repeat > 1 && counting >> index & 1 == 1;
                let given = (0..4).rposition(|index| arguments[index] != 0 || counts(index));
                let shown = (0..given.map_or(0, |last| last + 1))
                    .map(|index| number(arguments[index]) + if counts(index) { "+" } else { "" });
                write!(formatter, "({})", shown.format(", "))?;
            }
            Effect::Store { offset, size, value } => {
                let bits = 8 * u32::from(size);
                write!(
                    formatter,
                    " shared[{offset:#x}] u{bits} = {}",
                    number(value & u64::MAX >> (64 - bits))
                )?;
            }
        }
        if self.repeat > 1 { write!(formatter, " x{}", self.repeat) } else { Ok(()) }
    }
}

impl fmt::Display for Script {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}", self.0.iter().format("; "))
    }
}

/// Decimal or hexadecimal, with or without a sign.
pub fn parse_number<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    let text = text.trim();
    let digits = text.strip_prefix('-').unwrap_or(text).to_ascii_lowercase();
    let value = digits.strip_prefix("0x").map_or(digits.parse(), |it| u64::from_str_radix(it, 16));
    let value = value.ok().map(|it| if text.starts_with('-') { it.wrapping_neg() } else { it });
    value
        .and_then(|it| it.try_into().ok())
        .ok_or_else(|| format!("{text:?} is not a number that fits"))
}

/// The statements of a text, which end with a line or a semicolon. `#` starts a comment.
pub fn statements(text: &str) -> impl Iterator<Item = &str> {
    let code = text.split(['\n', '\r']).map(|line| line.split('#').next().unwrap_or_default());
    code.flat_map(|line| line.split(';')).map(str::trim).filter(|it| !it.is_empty())
}

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (full, instance) = text.trim().split_once('@').unwrap_or((text.trim(), "0"));
        if !full.contains('/') || plain(full) != full {
            return Err(format!("{full:?} is not PROVIDER/NAME"));
        }
        Ok(Self { full: full.into(), instance: parse_number(instance)? })
    }
}

impl FromStr for Action {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.to_ascii_lowercase();
        let (text, repeat) =
            match lower.rfind('x').filter(|&at| lower[..at].ends_with([' ', '\t', ')'])) {
                Some(at) if lower[at + 1..].trim().parse::<u64>().is_ok() => {
                    (text[..at].trim(), parse_number(&text[at + 1..])?)
                }
                _ => (text, 1),
            };
        let unknown =
            || format!("{text:?} is neither NAME(ARGUMENTS) nor NAME shared[OFFSET] u32 = VALUE");
        if let Some((name, list)) = text.strip_suffix(')').and_then(|it| it.split_once('(')) {
            let (mut arguments, mut counting) = ([0; 4], 0);
            for (index, argument) in list.split_terminator(',').map(str::trim).enumerate() {
                let place =
                    arguments.get_mut(index).ok_or("a fastcall has at most four arguments")?;
                *place = parse_number(argument.trim_end_matches('+'))?;
                counting |= u8::from(argument.ends_with('+')) << index;
            }
            return Ok(Self {
                fastcall: name.parse()?,
                effect: Effect::Call { arguments, counting },
                repeat: u32::max(repeat, 1),
            });
        }
        let (name, rest) = text.split_at(lower.find("shared[").ok_or_else(unknown)?);
        let (offset, width, value) =
            rest["shared[".len()..].split([']', '=']).collect_tuple().ok_or_else(unknown)?;
        let sizes = [("u8", 1), ("u16", 2), ("u32", 4), ("u64", 8)];
        let (_, size) = sizes
            .into_iter()
            .find(|it| it.0.eq_ignore_ascii_case(width.trim()))
            .ok_or_else(unknown)?;
        let effect =
            Effect::Store { offset: parse_number(offset)?, size, value: parse_number(value)? };
        Ok(Self { fastcall: name.parse()?, effect, repeat: u32::max(repeat, 1) })
    }
}

impl Script {
    pub fn parse<'a>(statements: impl Iterator<Item = &'a str>) -> Result<Self, String> {
        let actions: Vec<Action> = statements.take(OPS_MAX + 1).map(str::parse).try_collect()?;
        match actions.last() {
            _ if actions.len() > OPS_MAX => {
                Err(format!("it has more than {OPS_MAX} calls and stores"))
            }
            Some(Action { effect: Effect::Call { .. }, .. }) => Ok(Self(actions)),
            _ => Err("it does not end with a call".into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<String, String> {
        Script::parse(statements(text)).map(|script| script.to_string())
    }

    #[test]
    fn a_script_reads_back_however_it_is_typed() {
        let clean = "p/x shared[0x10] u32 = 0xfeedface x2; p/x1@1(0+, -22, 0x186a0) x17; p/x()";
        let typed = "# mine\r\n\r\n p/x SHARED[16]  U32=0XFEEDFACE X2\r\np/x1@1 ( 0+,-22,100000, 0)x17;;p/x()\n";
        assert_eq!([parse(clean), parse(typed)], [Ok(clean.into()), Ok(clean.into())]);
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, part) in [
            ("", "does not end with a call"),
            ("p/f(1); p/f shared[0] u8 = 1", "does not end with a call"),
            ("f(1)", "PROVIDER/NAME"),
            ("p/f(1, 2, 3, 4, 5)", "four arguments"),
            ("p/f(é)", "not a number"),
            ("p/f() x99999999999", "not a number that fits"),
            ("p/f shared[0] u24 = 1", "is neither"),
            ("shared[ x1", "is neither"),
            (&"p/f();".repeat(65), "more than 64"),
        ] {
            assert!(parse(text).unwrap_err().contains(part), "{text}");
        }
    }
}
