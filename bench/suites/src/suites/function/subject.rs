// SPDX-License-Identifier: MIT OR Apache-2.0

//! The call that a user wants measured: checked, verified, and not built yet.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::slice;

use fclab_protocol::bench::Variable;
use fclab_protocol::verified::Catalog;
use fclab_util::input;
use fclab_verify::{Kind, Offer, Verified, read_offers};

use crate::error::{Error, Result};
use crate::gcc::Source;
use crate::suites::user::check_name;

/// One call of a user's function. Start from the default and change fields.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct FunctionCall {
    /// A C file that `fclab verify` accepts, or a policy with one such function.
    pub file: PathBuf,
    /// Missing ones are 0.
    pub arguments: Vec<i128>,
    /// For input and shared variables, the files with their first bytes. The rest is zero.
    pub inputs: Vec<(String, PathBuf)>,
    /// Values for its `FASTCALL_CONSTANT`s.
    pub constants: Vec<(String, Vec<i128>)>,
    /// In place of the verifier's default limit.
    pub max_instructions: Option<u32>,
    /// Starts the names of its results, in place of the function's name.
    pub label: Option<String>,
}

pub struct Subject {
    pub label: String,
    /// As a report shows it.
    pub call: String,
    pub arguments: [u64; 4],
    /// Those of all inputs, one after another.
    pub contents: Vec<u8>,
    pub source: Source,
    pub catalog: Catalog,
    pub reads_clock: bool,
    /// The name of a variable that is a device's registers.
    pub device: Option<String>,
}

impl Subject {
    pub fn new(request: &FunctionCall) -> Result<Self> {
        let offer = offer(request)?;
        let files = slice::from_ref(&request.file);
        let (catalog, verified) = fclab_verify::catalog(files, slice::from_ref(&offer))?;
        let Verified { function: name, parameters, regions, .. } = &verified[0];
        let Some(widths) = parameters.as_ref().filter(|_| offer.is_c()) else {
            let fix = "give its C file, which gcc compiles for the other ways";
            return Err(Error::Usage(format!("{} is an object; {fix}", offer.label)));
        };
        let arguments = arguments(name, widths, &request.arguments)?;
        let shown = (0..widths.len()).map(|it| request.arguments.get(it).unwrap_or(&0).to_string());
        let label = request.label.clone().unwrap_or_else(|| catalog.functions[0].name.clone());
        check_name(&label).map_err(Error::Usage)?;

        let variables = |kind| {
            let chosen = regions.iter().filter(|it| it.kind == kind || it.kind == Kind::Shared);
            chosen.map(|it| Variable { name: it.name.clone(), size: it.size_bytes }).collect()
        };
        let source = Source {
            file: offer.file.clone(),
            name: name.clone(),
            parameters: widths.len(),
            inputs: variables(Kind::Input),
            outputs: variables(Kind::Output),
            constants: offer.terms.constants.into_iter().collect(),
        };
        Ok(Self {
            label,
            call: format!("{name}({})", shown.collect::<Vec<_>>().join(", ")),
            arguments,
            contents: contents(&source, &request.inputs)?,
            source,
            catalog,
            reads_clock: verified[0].reads_clock(),
            device: regions.iter().find(|it| it.kind == Kind::Mmio).map(|it| it.name.clone()),
        })
    }
}

fn offer(request: &FunctionCall) -> Result<Offer> {
    let offers = <[_; 1]>::try_from(read_offers(slice::from_ref(&request.file))?);
    let [mut offer] = offers.map_err(|all| {
        Error::Usage(format!(
            "{} has {} functions, and a run measures one; give its C file, and its constants with --set",
            request.file.display(),
            all.len()
        ))
    })?;
    offer.users = None;
    offer.terms.constants.extend(request.constants.iter().cloned());
    offer.terms.max_instructions = request.max_instructions.or(offer.terms.max_instructions);
    Ok(offer)
}

/// As the registers hold them.
fn arguments(name: &str, widths: &[u32], given: &[i128]) -> Result<[u64; 4]> {
    if given.len() > widths.len() {
        let (takes, has) = (widths.len(), given.len());
        let plural = if takes == 1 { "" } else { "s" };
        return Err(Error::Usage(format!(
            "`{name}` takes {takes} argument{plural}, and --args has {has}; leave the rest out"
        )));
    }
    let mut arguments = [0; 4];
    for ((number, place), (&value, &bits)) in
        (1..).zip(&mut arguments).zip(given.iter().zip(widths))
    {
        if !(-1 << (bits - 1)..1 << bits).contains(&value) {
            return Err(Error::Usage(format!(
                "argument {number} of `{name}` has {bits} bits, which cannot hold {value}; give a smaller one"
            )));
        }
        #[allow(
            clippy::cast_possible_truncation,
            clippy::cast_sign_loss,
            reason = "two's complement"
        )]
        let register = value as u64;
        *place = register;
    }
    Ok(arguments)
}

fn contents(source: &Source, files: &[(String, PathBuf)]) -> Result<Vec<u8>> {
    let mut given = BTreeMap::new();
    for (name, path) in files {
        let Some(Variable { size, .. }) = source.inputs.iter().find(|it| it.name == *name) else {
            let names: Vec<_> = source.inputs.iter().map(|it| &*it.name).collect();
            let known = if names.is_empty() { "none".into() } else { names.join(", ") };
            let function = &source.name;
            return Err(Error::Usage(format!(
                "`{function}` has no input or shared variable `{name}`; it has {known}"
            )));
        };
        let bytes = input::read(path, *size as u64).map_err(|cause| {
            let cause = match cause.kind() {
                std::io::ErrorKind::FileTooLarge => {
                    format!("`{name}` has only {size} bytes; shorten the file")
                }
                _ => cause.to_string(),
            };
            Error::Usage(format!("cannot use {}: {cause}", path.display()))
        })?;
        if given.insert(name, bytes).is_some() {
            return Err(Error::Usage(format!("--input names `{name}` twice; leave one out")));
        }
    }
    let padded = source.inputs.iter().flat_map(|Variable { name, size }| {
        let mut bytes = given.remove(name).unwrap_or_default();
        bytes.resize(*size, 0);
        bytes
    });
    Ok(padded.collect())
}
