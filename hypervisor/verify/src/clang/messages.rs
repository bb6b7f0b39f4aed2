// SPDX-License-Identifier: MIT OR Apache-2.0

//! Makes a rejection of what clang says, or of how it ended.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use fclab_util::input::decode_lossy;

use super::process::Failure;
use crate::error::{Flaw, Place, flaw};
use crate::{Error, Rule, limits};

const OUT_OF_MEMORY: [&str; 3] = ["out of memory", "bad_alloc", "Cannot allocate memory"];
const CRASHES: [i32; 6] =
    [libc::SIGSEGV, libc::SIGABRT, libc::SIGILL, libc::SIGBUS, libc::SIGFPE, libc::SIGTRAP];

/// The file that is being compiled.
pub struct Source<'a> {
    pub path: &'a Path,
    pub contents: &'a [u8],
}

/// A file and a line.
type Location<'a> = (&'a str, u32);

impl Source<'_> {
    pub fn diagnose(&self, failure: Failure) -> Error {
        let excess = |what: String| {
            let fix = "simplify it, and have it include only regular files";
            self.reject(None, flaw!(Size, "on this file clang {what}; {fix}"))
        };
        let (status, messages) = match failure {
            Failure::System(error) => return error,
            Failure::Time(timeout) => return excess(limits::too_slow(timeout)),
            Failure::Output(most) => return excess(format!("writes over {} MiB", most >> 20)),
            Failure::Status(status, messages) => (status, messages),
        };
        if OUT_OF_MEMORY.iter().any(|it| messages.contains(it)) {
            excess(limits::too_large())
        } else if let Some((location, text)) = messages.lines().find_map(error) {
            self.reject(location, explain(text))
        } else if messages.contains("frontend command failed")
            || status.signal().is_some_and(|it| CRASHES.contains(&it))
        {
            let fix = "write it in another way, or name a newer clang in FCLAB_CLANG";
            self.reject(None, flaw!(Language, "clang crashes on this file; {fix}"))
        } else {
            let first = messages.lines().next().unwrap_or_default();
            let cause = io::Error::other(format!("clang ended with {status}: {first}"));
            Error::system(format!("compile {}", self.path.display()))(cause)
        }
    }

    /// A location without a file is in this one.
    pub fn reject(&self, location: Option<Location<'_>>, flaw: Flaw) -> Error {
        let (own, contents) = (self.path.to_string_lossy(), decode_lossy(self.contents).0);
        let file = location.map(|it| it.0).filter(|it| !it.is_empty()).unwrap_or(&own);
        let line = location.map(|it| it.1).filter(|&line| line > 0);
        let is_own = file.trim_start_matches("./") == own.trim_start_matches("./");
        let source = line.filter(|_| is_own).and_then(|it| contents.lines().nth(it as usize - 1));
        flaw.at(Place { file: file.into(), line, source: source.map(|it| it.trim().into()) }).into()
    }
}

/// The parts of a line of clang's messages, if that is an error in the source.
fn error(message: &str) -> Option<(Option<Location<'_>>, &str)> {
    let (place, text) = message.split_once("error: ")?;
    let location = location(place);
    (location.is_some() || !place.starts_with("clang")).then_some((location, text))
}

/// Reads `FILE:LINE:COLUMN:`.
fn location(place: &str) -> Option<Location<'_>> {
    let mut parts = place.rsplitn(4, ':').skip(2);
    let line = parts.next()?.parse().ok()?;
    Some((parts.next()?, line))
}

fn explain(text: &str) -> Flaw {
    let has = |part| text.contains(part);
    let plain = text.split(" [-W").next().unwrap_or(text);
    if has("poisoned identifier") {
        flaw!(Language, "clang has no scalar_storage_order; swap bytes with __builtin_bswap32")
    } else if has("function-declaration]") {
        flaw!(Call, "{plain}; define it, or include <string.h> if it is from there")
    } else {
        let rules = [
            ("uninitialized]", Rule::Uninitialised),
            ("return-type]", Rule::Uninitialised),
            ("array-bounds]", Rule::Bounds),
            ("const-qualified", Rule::ReadOnly),
        ];
        let rule = rules.into_iter().find(|(part, _)| has(part));
        Flaw(rule.map_or(Rule::Language, |(_, rule)| rule), plain.into())
    }
}
