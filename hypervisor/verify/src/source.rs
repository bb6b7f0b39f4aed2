// SPDX-License-Identifier: MIT OR Apache-2.0

//! Where in the source each instruction comes from.

use std::collections::HashMap;
use std::iter;

use crate::error::{Flaw, Place, Rejection};

/// A number in [`Lines`]. 0 is the file as a whole.
pub type Line = usize;

/// How each pass ends.
pub type Result<T> = std::result::Result<T, (Line, Flaw)>;

pub struct Lines {
    /// Each place, and the line of the call that led there.
    all: Vec<(Place, Option<Line>)>,
    numbers: HashMap<(String, Option<u32>, Option<Line>), Line>,
}

impl Lines {
    pub fn new(file: &str) -> Self {
        let whole = Place { file: file.into(), ..Place::default() };
        Self { all: vec![(whole, None)], numbers: HashMap::new() }
    }

    pub fn add(&mut self, place: Place, caller: Option<Line>) -> Line {
        *self.numbers.entry((place.file.clone(), place.line, caller)).or_insert_with(|| {
            self.all.push((place, caller));
            self.all.len() - 1
        })
    }

    pub fn place(&self, line: Line) -> &Place {
        &self.all[line].0
    }

    pub fn reject(&self, (line, mut flaw): (Line, Flaw)) -> Rejection {
        let place = self.place(line);
        let callers = iter::successors(self.all[line].1, |&it| self.all[it].1);
        let callers = callers.map(|it| self.place(it)).filter_map(|caller| match caller.line? {
            number if caller.file != place.file => Some(format!("{}:{number}", caller.file)),
            number => (Some(number) != place.line).then(|| format!("line {number}")),
        });
        let callers: Vec<_> = callers.collect();
        if !callers.is_empty() {
            flaw.1 += &format!(" (called from {})", callers.join(", from "));
        }
        flaw.at(place.clone())
    }
}
