// SPDX-License-Identifier: MIT OR Apache-2.0

//! Decides how each value is copied, from the debug information for its type.

mod dwarf;
mod padding;

use std::fs;

use self::dwarf::{Type, Types};
pub use self::padding::{Gap, Padding};
use crate::Error;
use crate::cc1::Cc1;
use crate::error::Diagnostic;
use crate::signature::{Parameter, Signature};
use crate::tokens::Source;

pub enum Passing {
    Value(Padding),
    String,
    Array { is_constant: bool, padding: Padding },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Returning {
    Nothing,
    /// The guest may leave any byte there, and the host's code relies on 0 or 1.
    Bool,
    Value,
}

pub struct Plan {
    pub parameters: Vec<Passing>,
    pub result: Returning,
}

/// The name of the probe's pointer to a parameter's type, or with no `place` to the result's.
pub fn probe_name(function: usize, place: Option<usize>) -> String {
    format!("__virtine_type_{function}_{}", place.map_or("result".into(), |n| n.to_string()))
}

/// A plan for each signature, which counts only if nothing is added to `errors`.
pub fn plan(
    cc1: &Cc1<'_>,
    probe: &[u8],
    source: &Source<'_>,
    signatures: &[Signature<'_>],
    errors: &mut Vec<Diagnostic>,
) -> Result<Vec<Plan>, Error> {
    let types = Types::read(&assemble(cc1, probe)?).map_err(|why| Error::Types(why.to_string()))?;
    let mut plans = Vec::new();
    for (number, signature) in signatures.iter().enumerate() {
        let find = |place| {
            let found = types.pointee(&probe_name(number, place));
            found.ok_or_else(|| Error::Types(format!("the compiler left out `{}`", signature.name)))
        };
        let mut parameters = Vec::new();
        for (place, parameter) in signature.parameters.iter().enumerate() {
            match passing(cc1, find(Some(place))?, source, parameter) {
                Ok(passing) => parameters.push(passing),
                Err(why) => {
                    let (text, function) = (parameter.text(source), signature.name);
                    let why = format!("`{text}` of virtine `{function}` {why}");
                    errors.push(Diagnostic { at: parameter.name, why });
                }
            }
        }
        match returning(find(None)?) {
            Ok(result) => plans.push(Plan { parameters, result }),
            Err(why) => {
                let why = format!("the result of virtine `{}` {why}", signature.name);
                errors.push(Diagnostic { at: signature.definition.name, why });
            }
        }
    }
    Ok(plans)
}

fn assemble(cc1: &Cc1<'_>, probe: &[u8]) -> Result<Vec<u8>, Error> {
    let temporary = std::env::temp_dir();
    let folder = tempfile::tempdir().map_err(Error::io("make a folder in", temporary))?;
    let object = folder.path().join("probe.o");
    let mut command = cc1.describe_types(probe, &object)?;
    let output =
        command.output().map_err(|it| Error::NoCompiler(command.get_program().into(), it))?;
    if !output.status.success() {
        return Err(Error::Types(String::from_utf8_lossy(&output.stderr).trim_end().into()));
    }
    fs::read(&object).map_err(Error::io("read", &object))
}

fn passing(
    cc1: &Cc1<'_>,
    of: Type<'_>,
    source: &Source<'_>,
    parameter: &Parameter,
) -> Result<Passing, String> {
    let name = source.at(parameter.name);
    if of.is_named("virtine_string") {
        return Ok(Passing::String);
    }
    if of.is_function() || of.pointee().is_some_and(Type::is_function) {
        return Err("points to the host's code; call the function by name instead".into());
    }
    // clang gives a variable dimension no size.
    let lacks_size = of.lacks_size() && parameter.bound(source).is_none_or(|it| it.is_empty());
    if let Some(element) = of.pointee().or_else(|| of.element().filter(|_| lacks_size)) {
        return Err(pointer_hint(element, name));
    }
    let Some(element) = of.element() else {
        of.copy_error(name).map_or(Ok(()), Err)?;
        return padding(cc1, of).map(Passing::Value);
    };
    element.copy_error(&format!("{name}[0]")).map_or(Ok(()), Err)?;
    let innermost = std::iter::successors(Some(element), |it| it.element()).last();
    let padding = padding(cc1, innermost.unwrap_or(element))?;
    Ok(Passing::Array { is_constant: of.is_constant(), padding })
}

fn padding(cc1: &Cc1<'_>, of: Type<'_>) -> Result<Padding, String> {
    if !cc1.is_clang {
        return Ok(if of.may_have_padding() { Padding::Builtin } else { Padding::None });
    }
    let why = "has padding that clang does not describe; pass its parts, or compile with gcc";
    Padding::find(of, !cc1.has("-mlong-double-128")).ok_or(why.into())
}

/// What to write for a pointer to `element`.
fn pointer_hint(element: Type<'_>, name: &str) -> String {
    if element.pointee().is_some() {
        return "is an array of pointers; pass what they point to in one array".into();
    }
    if element.is_opaque() || element.copy_error(name).is_some() {
        return "points to what cannot be copied; pass the data itself, or a granted descriptor"
            .into();
    }
    let constant = if element.is_constant() { "const " } else { "" };
    let n = if name == "n" { "count" } else { "n" };
    let kind = element.name().or_else(|| element.is_void().then(|| "char".into()));
    let advice = match kind.map(|kind| format!("{constant}{kind}")) {
        None => "write it as an array, with every dimension".into(),
        Some(kind) => {
            let other = match &*kind {
                "const char" => format!("`virtine_string {name}` from <virtine.h>"),
                _ => format!("`{kind} {name}[1]` for just one"),
            };
            format!("write `size_t {n}, {kind} {name}[{n}]`, or {other}")
        }
    };
    format!("is a pointer without a size, so it cannot be copied; {advice}")
}

fn returning(of: Type<'_>) -> Result<Returning, String> {
    if of.pointee().is_some() {
        let why = "is a pointer into a VM that is reset when it returns; \
                   return a struct, or fill a parameter such as `char out[n]`";
        return Err(why.into());
    }
    of.copy_error("result").map_or(Ok(()), Err)?;
    Ok(match (of.is_void(), of.is_bool()) {
        (true, _) => Returning::Nothing,
        (_, true) => Returning::Bool,
        _ => Returning::Value,
    })
}
