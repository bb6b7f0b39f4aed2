// SPDX-License-Identifier: MIT OR Apache-2.0

//! Compiles one translation unit.
//!
//! A unit that defines or calls virtines is compiled twice. The first pass takes the source as written, with
//! the keyword defined away: so diagnostics and dependency files are exactly the compiler's, and the rest of
//! this crate sees only valid C. The second takes the rewritten text, and warns of nothing.

use std::ffi::OsStr;
use std::process::Stdio;

use crate::cc1::{self, Cc1};
use crate::declaration::KEYWORD;
use crate::tokens::{Edits, Source};
use crate::{Error, cxx, declaration, generate, link, signature, types};

pub fn compile(mut cc1: Cc1<'_>) -> Result<u8, Error> {
    let text = cc1.preprocess()?;
    let source = Source::new(&text);
    let unit = if cc1.is_cxx { cxx::find(&source) } else { declaration::find(&source) };
    if unit.keywords.is_empty() {
        // If the word is there all the same, no fallback macro may erase it unseen.
        let has_word = cc1.is_cxx && (0..source.len()).any(|at| source.at(at) == KEYWORD);
        let keep = cc1.keep_keyword().filter(|_| has_word);
        return Err(cc1::exec(cc1.on_input(|_| true)?.args(keep)));
    }
    let mut plain = Edits::default();
    unit.keywords.iter().for_each(|keyword| plain.erase(&source, *keyword));

    let expects = !unit.expected.is_empty() && !cc1.precompiles_a_header();
    let is_last = unit.definitions.is_empty() && unit.errors.is_empty() && !expects;
    let keep = |option: &OsStr| is_last || option != "-o";
    let output: &[&str] = if is_last { &[] } else { &["-o", "/dev/null"] };
    let mut first = if cc1.is_preprocessed() || unit.has_other_uses {
        // No macro can tell the keyword from a variable. This is for the dependency file.
        match cc1::status(cc1.preprocessor(|_| true)?.stdout(Stdio::null()))? {
            0 => cc1.on_text(&plain.apply(&source), keep)?,
            failed => return Ok(failed),
        }
    } else {
        let mut command = cc1.on_input(keep)?;
        command.arg("-Dvirtine=");
        command
    };
    match cc1::status(first.args(output))? {
        0 if !is_last => {}
        status => return Ok(status),
    }

    let (mut errors, mut signatures) = (unit.errors, Vec::new());
    for definition in &unit.definitions {
        match signature::read(&source, definition) {
            Ok(signature) => signatures.push(signature),
            Err(error) => errors.push(error),
        }
    }
    let mut plans = Vec::new();
    if !signatures.is_empty() {
        let probe = generate::probe(&source, plain.clone(), &unit.bodies, &signatures);
        plans = types::plan(&cc1, &probe, &source, &signatures, &mut errors)?;
        cc1.probe_stack();
    }
    if !errors.is_empty() {
        errors.sort_by_key(|error| error.at);
        let lines = errors.iter().map(|it| format!("{}: error: {}", source.place(it.at), it.why));
        return Err(Error::diagnostics(lines));
    }
    let mut text = generate::unit(&source, plain, signatures.iter().zip(&plans));
    text.extend(link::records(&unit.exported, &unit.expected).bytes());
    cc1::run_quietly(cc1.on_text(&text, |_| true)?.arg("-w"))
}
