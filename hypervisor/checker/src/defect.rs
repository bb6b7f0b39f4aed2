// SPDX-License-Identifier: MIT OR Apache-2.0

//! What is wrong, and where.

use std::fmt;

use serde::Serialize;
use strum::{Display, EnumString, VariantArray};

/// The role of a line that leads to the one before it.
pub const CALLER: &str = "called from here";

/// The kinds of finding, as result files spell them.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Display,
    EnumString,
    VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the manual has the table of kinds")]
pub enum Kind {
    DoubleFetch,
    OutOfBounds,
    Uninitialised,
    LeakedPointer,
    Race,
    Deadlock,
    Fault,
    Hang,
    Audit,
}

/// A line that has a part in a defect. Its text may come from the guest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Place {
    /// The path that the compiler saw. Generated code has none.
    pub file: Option<String>,
    /// From 1.
    pub line: Option<u32>,
    /// The symbol and offset of the instruction.
    pub instruction: String,
    /// What happens here.
    pub role: String,
    /// The line's text, if the file can be read.
    pub source: Option<String>,
}

impl Place {
    /// Splits places into chains, each of a line and the lines that call it.
    pub fn chains(places: &[Self]) -> impl Iterator<Item = &[Self]> {
        places.chunk_by(|_, next| next.role == CALLER)
    }

    /// The same line with another part, unless it only calls.
    #[must_use]
    pub fn with_role(self, role: &str) -> Self {
        if self.role == CALLER { self } else { Self { role: role.into(), ..self } }
    }
}

/// The file without its folder and the line, or else the instruction.
impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.file.as_ref().zip(self.line) {
            Some((file, line)) => {
                write!(formatter, "{}:{line}", file.rsplit('/').next().unwrap_or_default())
            }
            None => formatter.write_str(&self.instruction),
        }
    }
}

/// Something that a call has done wrong.
#[derive(Clone, Debug)]
pub struct Defect {
    /// Its kind.
    pub kind: Kind,
    /// One sentence.
    pub message: String,
    /// The most telling comes first.
    pub places: Vec<Place>,
    /// The step before which a debugger should stop.
    pub step: usize,
}
