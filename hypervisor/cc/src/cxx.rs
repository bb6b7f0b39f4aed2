// SPDX-License-Identifier: MIT OR Apache-2.0

//! C++, which may call virtines through their C headers, and cannot define any.

use std::ops::Range;

use crate::declaration::{KEYWORD, Unit, is_keyword, skip_attributes};
use crate::error::Diagnostic;
use crate::tokens::{Source, is_in};

pub fn find<'a>(source: &Source<'a>) -> Unit<'a> {
    let keywords: Vec<_> = (0..source.len()).filter(|it| source.at(*it) == KEYWORD).collect();
    let is_a_name = |at: &usize| !is_keyword(source, *at) || source.before(*at) == "class";
    if keywords.is_empty() || keywords.iter().any(is_a_name) {
        return Unit::default();
    }
    let declared: Vec<_> = keywords.iter().filter_map(|it| function_after(source, *it)).collect();
    let is_marked = |at: &usize| declared.iter().any(|it| source.at(*it) == source.at(*at));
    let uses = (0..source.len()).filter(|at| is_marked(at) && !declared.contains(at));
    let mut expected: Vec<_> = uses.map(|at| source.at(at)).collect();
    expected.sort_unstable();
    expected.dedup();

    let refuse = |at| Diagnostic {
        at,
        why: format!("virtine `{}` is defined in C++; move it to a C file", source.at(at)),
    };
    let errors = definitions(source).into_iter().filter(is_marked).map(refuse).collect();
    Unit { keywords, expected, errors, ..Unit::default() }
}

fn function_after(source: &Source<'_>, keyword: usize) -> Option<usize> {
    let next = |at: &usize| Some(skip_attributes(source, at + 1));
    let mut tokens =
        std::iter::successors(next(&keyword), next).take_while(|at| *at < source.len());
    tokens.find(|at| source.at(at + 1) == "(")
}

/// The names of the functions that are defined outside any class.
fn definitions(source: &Source<'_>) -> Vec<usize> {
    let (mut names, mut scopes) = (Vec::new(), Vec::<Range<usize>>::new());
    scopes.push(0..source.len());
    while let Some(scope) = scopes.pop() {
        // Since the last declaration ended.
        let (mut function, mut opens_scope) = (None, false);
        for at in source.outer(scope) {
            match source.at(at) {
                "namespace" => opens_scope = true,
                "{" if opens_scope || source.before(at).starts_with('"') => {
                    scopes.push(at + 1..source.after(at) - 1);
                }
                "{" => names.extend(function),
                word if source.at(at + 1) == "(" && skip_attributes(source, at) == at => {
                    let is_member = source.before(at) == ":";
                    let is_name = source.is_word(at) && !is_in("noexcept throw decltype", word);
                    function = function.or((is_name && !is_member).then_some(at));
                }
                _ => {}
            }
            if is_in("{ ; =", source.at(at)) {
                (function, opens_scope) = (None, false);
            }
        }
    }
    names
}
