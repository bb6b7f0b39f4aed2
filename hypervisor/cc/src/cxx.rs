// SPDX-License-Identifier: MIT OR Apache-2.0

//! C++, which may call virtines through their C headers, and cannot define any.

use crate::declaration::{KEYWORD, Unit, is_keyword, skip_attributes};
use crate::error::Diagnostic;
use crate::tokens::{Source, is_in};

/// It finds no keyword if anything else is called `virtine`.
pub fn find<'a>(source: &Source<'a>) -> Unit<'a> {
    let keywords: Vec<_> = (0..source.len()).filter(|it| source.at(*it) == KEYWORD).collect();
    let is_a_name = |at: &usize| !is_keyword(source, *at) || source.before(*at) == "class";
    if keywords.is_empty() || keywords.iter().any(is_a_name) {
        return Unit::default();
    }
    let Functions { accepted, declared, defined } = Functions::new(source);
    let is_marked = |at: &usize| declared.iter().any(|it| source.at(*it) == source.at(*at));
    let uses = (0..source.len()).filter(|at| is_marked(at) && !declared.contains(at));
    let mut expected: Vec<_> = uses.map(|at| source.at(at)).collect();
    expected.sort_unstable();
    expected.dedup();

    let misplaced = keywords.iter().filter(|at| !accepted.contains(at)).map(|&at| Diagnostic {
        at,
        why: "C++ can only declare a virtine, as `extern \"C\"`; define it in a C file".into(),
    });
    let defined = defined.into_iter().filter(is_marked).map(|at| Diagnostic {
        at,
        why: format!("virtine `{}` is defined in C++; move it to a C file", source.at(at)),
    });
    let errors = misplaced.chain(defined).collect();
    Unit { keywords, expected, errors, ..Unit::default() }
}

/// Those outside any class, as indices of tokens.
#[derive(Default)]
struct Functions {
    /// The keywords of the `extern "C"` prototypes, and the names that those declare.
    accepted: Vec<usize>,
    declared: Vec<usize>,
    /// The name in each definition.
    defined: Vec<usize>,
}

impl Functions {
    fn new(source: &Source<'_>) -> Self {
        let (mut found, mut scopes) = (Self::default(), vec![(0..source.len(), false)]);
        while let Some((scope, is_all_c)) = scopes.pop() {
            // Since the last declaration ended.
            let (mut keyword, mut name, mut opens_scope, mut is_c) = (None, None, false, is_all_c);
            for at in source.outer(scope) {
                match source.at(at) {
                    KEYWORD => keyword = Some(at),
                    "namespace" => opens_scope = true,
                    language if source.before(at) == "extern" && language.starts_with('"') => {
                        is_c = language == "\"C\"";
                    }
                    "{" if opens_scope || source.before(at).starts_with('"') => {
                        scopes.push((at + 1..source.after(at) - 1, is_c));
                    }
                    "{" => found.defined.extend(name),
                    ";" if is_c && keyword.is_some() && name.is_some() => {
                        found.accepted.extend(keyword);
                        found.declared.extend(name);
                    }
                    word if source.at(at + 1) == "(" && skip_attributes(source, at) == at => {
                        let is_name = source.is_word(at)
                            && source.before(at) != ":"
                            && !is_in("noexcept throw decltype typeof __typeof__", word);
                        name = name.or(is_name.then_some(at));
                    }
                    _ => {}
                }
                if is_in("{ ; =", source.at(at)) {
                    (keyword, name, opens_scope, is_c) = (None, None, false, is_all_c);
                }
            }
        }
        found
    }
}
