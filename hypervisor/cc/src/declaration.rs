// SPDX-License-Identifier: MIT OR Apache-2.0

//! Finds the virtines among a unit's declarations. It knows no types: `types` asks the compiler for those.

use std::collections::HashSet;
use std::ops::Range;

use crate::error::Diagnostic;
use crate::tokens::{Source, is_in};

pub const KEYWORD: &str = "virtine";
pub const QUALIFIERS: &str = "const __const __const__ volatile __volatile __volatile__ restrict \
    __restrict __restrict__ _Atomic";
const SPECIFIERS: &str = "typedef extern static register auto inline __inline __inline__ _Noreturn \
    __extension__ __thread _Thread_local __seg_fs __seg_gs";
const TYPES: &str = "void char short int long float double signed __signed __signed__ unsigned _Bool \
    _Complex __complex __complex__ __int128 _Float16 _Float32 _Float64 _Float128 _Float32x _Float64x";
const TYPES_WITH_GROUP: &str = "typeof __typeof __typeof__ typeof_unqual __typeof_unqual__ _Atomic \
    _BitInt";
const ATTRIBUTES: &str = "__attribute__ __attribute _Alignas asm __asm __asm__";
const TAGS: &str = "struct union enum";

/// A function with its body, as indices of tokens.
pub struct Definition {
    pub start: usize,
    pub name: usize,
    /// The opening brace.
    pub body: usize,
}

#[derive(Default)]
pub struct Unit<'a> {
    pub keywords: Vec<usize>,
    /// Whether something else is also called `virtine`.
    pub has_other_uses: bool,
    /// Of the virtines.
    pub definitions: Vec<Definition>,
    /// The virtines that it defines for other units too.
    pub exported: Vec<&'a str>,
    /// The virtines that it uses, and only declares.
    pub expected: Vec<&'a str>,
    /// The opening brace of every function.
    pub bodies: Vec<usize>,
    pub errors: Vec<Diagnostic>,
}

pub fn find<'a>(source: &Source<'a>) -> Unit<'a> {
    let mut unit = Unit::default();
    let words: Vec<_> = (0..source.len()).filter(|index| source.at(*index) == KEYWORD).collect();
    if words.is_empty() {
        return unit;
    }
    let declarations = split(source);
    let names_a_type = |(head, _): &(Range<usize>, _)| {
        source.outer(head.clone()).any(|index| source.at(index) == "typedef")
            && declared_name(source, head.clone(), &[]).is_some_and(|at| source.at(at) == KEYWORD)
    };
    if declarations.iter().any(names_a_type) {
        return unit;
    }
    unit.keywords = words.iter().copied().filter(|word| is_keyword(source, *word)).collect();
    unit.has_other_uses = unit.keywords.len() < words.len();

    let (mut unused, mut marked, mut functions) = (unit.keywords.clone(), HashSet::new(), vec![]);
    let (mut declared, mut statics) = (HashSet::new(), HashSet::new());
    for (head, body) in declarations {
        unit.bodies.extend(body);
        let Some(name) = declared_name(source, head.clone(), &unit.keywords) else { continue };
        declared.insert(name);
        if (head.start..name).any(|index| source.at(index) == "static") {
            statics.insert(source.at(name));
        }
        let count = unused.len();
        unused.retain(|word| !(head.start..name).contains(word));
        if unused.len() < count {
            match check_declaration(source, head.clone(), name) {
                Some(why) => unit.errors.push(Diagnostic { at: name, why }),
                None => drop(marked.insert(source.at(name))),
            }
        }
        functions.extend(body.map(|body| Definition { start: head.start, name, body }));
    }
    functions.retain(|function| marked.contains(source.at(function.name)));
    let defined = || functions.iter().map(|function| source.at(function.name));
    unit.exported = defined().filter(|name| !statics.contains(name)).collect();
    marked.retain(|name| defined().all(|other| other != *name));
    let uses = (0..source.len()).filter(|index| !declared.contains(index));
    unit.expected = uses.filter_map(|index| marked.take(source.at(index))).collect();
    unit.definitions = functions;
    unit.errors.extend(unused.into_iter().map(|at| Diagnostic {
        at,
        why: "only a function at file scope can be a virtine; declare it there".into(),
    }));
    unit
}

/// Nowhere else in C does a word follow a name, unless that is a tag or a type.
pub fn is_keyword(source: &Source<'_>, index: usize) -> bool {
    let next = skip_attributes(source, index + 1);
    source.is_word(next) && !is_in(TAGS, source.before(index))
}

pub fn skip_attributes(source: &Source<'_>, mut index: usize) -> usize {
    loop {
        index = match (source.at(index), source.at(index + 1)) {
            ("[", "[") => source.after(index),
            (word, "(") if is_in(ATTRIBUTES, word) => source.after(index + 1),
            _ => return index,
        };
    }
}

/// Each declaration at file scope without its `;` or body, and that body's opening brace.
fn split(source: &Source<'_>) -> Vec<(Range<usize>, Option<usize>)> {
    let (mut all, mut start, mut index) = (Vec::new(), 0, 0);
    // Whether a brace would open a type's members, or an initializer.
    let (mut since_tag, mut has_value) = (usize::MAX, false);
    while index < source.len() {
        let token = source.at(index);
        if token == ";" || (token == "{" && since_tag > 1 && !has_value) {
            all.push((start..index, (token == "{").then_some(index)));
            (start, has_value) = (source.after(index), false);
        }
        has_value |= token == "=";
        since_tag = if is_in(TAGS, token) { 0 } else { since_tag.saturating_add(1) };
        index = skip_attributes(source, source.after(index));
    }
    all
}

/// The first name after the type.
pub fn declared_name(source: &Source<'_>, range: Range<usize>, ignored: &[usize]) -> Option<usize> {
    let (mut index, mut has_type) = (range.start, false);
    loop {
        index = skip_attributes(source, index);
        let token = source.at(index);
        if index >= range.end || token == "[" {
            return None;
        } else if is_in(TYPES_WITH_GROUP, token) && source.at(index + 1) == "(" {
            (index, has_type) = (source.after(index + 1), true);
        } else if is_in(TAGS, token) {
            index = skip_attributes(source, index + 1);
            index += usize::from(source.is_word(index));
            has_type = true;
        } else if token == "{" {
            index = source.after(index);
        } else if !source.is_word(index)
            || is_in(QUALIFIERS, token)
            || is_in(SPECIFIERS, token)
            || ignored.contains(&index)
        {
            index += 1;
        } else if is_in(TYPES, token) || !has_type {
            (index, has_type) = (index + 1, true);
        } else {
            return Some(index);
        }
    }
}

/// The parenthesis that opens a function's parameters.
pub fn parameters(source: &Source<'_>, name: usize) -> Option<usize> {
    let (mut left, mut right) = (name, skip_attributes(source, name + 1));
    while (source.before(left), source.at(right)) == ("(", ")") {
        (left, right) = (left - 1, right + 1);
    }
    (source.at(right) == "(").then_some(right)
}

fn check_declaration(source: &Source<'_>, head: Range<usize>, name: usize) -> Option<String> {
    let has = |token| source.outer(head.clone()).any(|index| source.at(index) == token);
    let why = match parameters(source, name) {
        Some(_) if has("typedef") => "is a type; put `virtine` on each function instead",
        Some(open) if source.is_word(skip_attributes(source, source.after(open))) => {
            "has old-style parameters; give their types between the parentheses"
        }
        Some(_) if has(",") => "shares its declaration; give each virtine its own",
        Some(_) if has("{") => "defines a type in its result; define the type first",
        Some(_) => return None,
        None => "is not a function with a parameter list, so it cannot be a virtine",
    };
    Some(format!("`{}` {why}", source.at(name)))
}
