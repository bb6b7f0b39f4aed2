// SPDX-License-Identifier: MIT OR Apache-2.0

//! Finds arithmetic on bit-fields of 33 to 63 bits, whose type C leaves to the compiler.
//!
//! gcc computes in the field's own width, and clang in 64 bits. With a field `x` of 40 bits they
//! disagree on `x << 30`, `x - 1` and `x == -1`. They agree once the value has been converted.

use std::collections::HashSet;

use crate::error::{Flaw, flaw};

pub fn is_wide(bits: u64) -> bool {
    (33..64).contains(&bits)
}

/// A line of `clang -ast-dump`, such as `|-MemberExpr 0x10 <col:3> 'long' lvalue bitfield .x 0x20`.
struct Node<'a> {
    indent: usize,
    kind: &'a str,
    rest: &'a str,
}

/// What matters about an operand.
#[derive(Clone, Copy)]
enum Value<'a> {
    /// For gcc it has the width of this field.
    Wide(&'a str),
    /// A number as written, which is never negative.
    Literal,
    /// clang converts it to suit the other operand.
    Converted,
    Plain,
}

/// `tree` is the output of `clang -ast-dump`.
pub fn check(tree: &str) -> Result<(), Flaw> {
    let nodes: Vec<_> = tree.lines().filter_map(Node::parse).collect();
    let wide = nodes.windows(3).filter_map(|it| {
        let bits = it[2].rest.strip_prefix("Int ")?.parse().ok()?;
        it[0].rest.split(' ').next().filter(|_| it[0].kind == "FieldDecl" && is_wide(bits))
    });
    let (wide, mut values) = (wide.collect(), Vec::new());
    // Backwards, each node comes right after its operands.
    for node in nodes.iter().rev() {
        let first = values.partition_point(|&(indent, _)| indent <= node.indent);
        let operands: Vec<_> = values.drain(first..).rev().map(|(_, value)| value).collect();
        values.push((node.indent, node.value(&operands, &wide)?));
    }
    Ok(())
}

impl<'a> Node<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let text = line.trim_start_matches([' ', '|', '`', '-']);
        let (kind, rest) = text.split_once(' ')?;
        Some(Self { indent: line.len() - text.len(), kind, rest })
    }

    /// `wide` has the addresses of the declarations of wide fields.
    fn value(&self, operands: &[Value<'a>], wide: &HashSet<&str>) -> Result<Value<'a>, Flaw> {
        let mut words = self.rest.rsplit(' ');
        Ok(match (self.kind, operands) {
            ("MemberExpr", _) if words.next().is_some_and(|it| wide.contains(it)) => {
                Value::Wide(words.next().unwrap_or_default().trim_start_matches(['.', '-', '>']))
            }
            ("IntegerLiteral", _) => Value::Literal,
            ("ImplicitCastExpr", [Value::Plain]) if !self.rest.contains("<LValueToRValue>") => {
                Value::Converted
            }
            ("ImplicitCastExpr" | "ParenExpr" | "StmtExpr" | "CompoundStmt", [.., last]) => *last,
            ("ConditionalOperator", [_, choices @ ..]) => apply("?:", choices)?,
            (kind, _) if kind.ends_with("Operator") => {
                let mut quoted = self.rest.split('\'').skip(1).step_by(2);
                let is_symbol = |it: &&str| it.bytes().all(|it| it.is_ascii_punctuation());
                apply(quoted.find(is_symbol).unwrap_or_default(), operands)?
            }
            _ => Value::Plain,
        })
    }
}

fn apply<'a>(operator: &str, operands: &[Value<'a>]) -> Result<Value<'a>, Flaw> {
    use Value::*;
    let Some(&Wide(name)) = operands.iter().find(|it| matches!(it, Wide(_))) else {
        return Ok(Plain);
    };
    Ok(match (operator, operands) {
        ("!" | "&&" | "||", _) => Plain,
        (",", [.., last]) => *last,
        ("=" | "++" | "--" | "+=" | "-=" | "*=" | "&=" | "|=" | "^=", [first, ..])
        | ("<<=" | ">>=" | ">>", [first, ..]) => {
            if let Wide(_) = first {
                *first
            } else {
                Plain
            }
        }
        ("<<", [Plain | Literal | Converted, _]) => Plain,
        // The other operand has 64 bits, so gcc widens the field too.
        (_, [Plain, _] | [_, Plain]) if operator != "<<" => Plain,
        ("==" | "!=" | "<" | ">" | "<=" | ">=", [Literal, _] | [_, Literal]) => Plain,
        ("&" | "|" | "^" | "/" | "%" | "?:", [Literal, _] | [_, Literal]) => Wide(name),
        _ => {
            return Err(flaw!(
                Language,
                "gcc computes `{operator}` in the width of the bit-field `{name}`, and clang in 64 \
                 bits; cast the field to long or unsigned long first"
            ));
        }
    })
}
