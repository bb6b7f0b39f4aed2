// SPDX-License-Identifier: MIT OR Apache-2.0

//! `fclab verify`.

use std::path::{Path, PathBuf};
use std::slice;

use fclab_util::text::printable;
use fclab_verify::{Error, LIMIT_MAX, Offer, Rejection, Verified, read_offers};
use serde::Serialize;

use crate::output::{self, status};

pub const EXAMPLES: &str = "\
Examples:
  fclab verify counter.c
  fclab verify bucket.c --set capacity=100 --asm
  fclab verify policy.toml
  fclab run --verified counter.c -- fclab call counter 7

The status is 1 if a function is rejected, and 2 if a file cannot be read.";

#[derive(clap::Args)]
pub struct Args {
    /// A function in C or as an object file, or a policy (.toml) with any number of them
    file: PathBuf,
    #[command(flatten)]
    terms: TermsArgs,
    /// Show the x86 code
    #[arg(long)]
    asm: bool,
    /// Save an accepted function as an object file, with its constants, for use where there is no clang
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct TermsArgs {
    /// Set a FASTCALL_CONSTANT
    #[arg(long, value_name = "NAME=N[,N...]", value_parser = constant)]
    pub set: Vec<(String, Vec<i128>)>,
    /// The most x86 instructions that a call may take [default: 10000]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(LIMIT_MAX)))]
    pub max_instructions: Option<u32>,
}

#[derive(Serialize)]
struct Report {
    accepted: bool,
    functions: Vec<Accepted>,
    rejections: Vec<Rejection>,
}

#[derive(Serialize)]
struct Accepted {
    name: String,
    file: String,
    #[serde(flatten)]
    verified: Verified,
    code_bytes: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    asm: Option<Vec<String>>,
}

/// A decimal or hexadecimal integer of 64 bits, signed or not.
pub fn integer(text: &str) -> Result<i128, String> {
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
    let size = digits.strip_prefix("0x").map_or(digits.parse(), |hex| u64::from_str_radix(hex, 16));
    let value = size.ok().map(|size| sign * i128::from(size)).filter(|&it| it >= i64::MIN.into());
    value.ok_or("give an integer of 64 bits, such as 42, -1 or 0xff".into())
}

fn constant(text: &str) -> Result<(String, Vec<i128>), String> {
    let (name, values) = text.split_once('=').ok_or("give NAME=N")?;
    Ok((name.into(), values.split(',').map(integer).collect::<Result<_, _>>()?))
}

pub fn main(args: &Args) -> crate::error::Result {
    let mut report = Report { accepted: false, functions: Vec::new(), rejections: Vec::new() };
    match report.fill(args) {
        Ok(()) => {}
        Err(Error::Rejected(rejection)) => report.rejections.push(*rejection),
        Err(error) => return Err(error.into()),
    }
    report.accepted = report.rejections.is_empty();
    if args.json {
        output::line(fclab_util::json::ascii(&fclab_util::json::document("verify", &report)));
    } else {
        report.lines().iter().for_each(|line| output::line(printable(line)));
    }
    Ok(status::of_check(report.accepted))
}

impl Report {
    fn fill(&mut self, args: &Args) -> Result<(), Error> {
        let offers = read_offers(slice::from_ref(&args.file))?;
        if args.output.is_some() && offers.len() != 1 {
            let problem = "-o needs one function".into();
            return Err(Error::Input { path: args.file.clone(), problem });
        }
        for mut offer in offers {
            offer.terms.constants.extend(args.terms.set.iter().cloned());
            offer.terms.max_instructions =
                args.terms.max_instructions.or(offer.terms.max_instructions);
            match offer.verify() {
                Ok(verified) => {
                    args.output.iter().try_for_each(|path| save(&offer, path))?;
                    let name = offer.name.unwrap_or_else(|| verified.function.clone());
                    let (file, code_bytes) = (offer.label, verified.code().len());
                    let asm = args.asm.then(|| verified.listing());
                    self.functions.push(Accepted { name, file, verified, code_bytes, asm });
                }
                Err(Error::Rejected(rejection)) => self.rejections.push(*rejection),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for Accepted { name, file, verified, code_bytes, asm } in &self.functions {
            let Verified { max_instructions, stack_bytes, regions, .. } = verified;
            lines.push(format!(
                "{file}: accepted: {name} takes at most {max_instructions} instructions"
            ));
            lines.push(format!("  {code_bytes} bytes of code, {stack_bytes} of stack"));
            for region in regions {
                let (kind, name) = (region.kind.name(), &region.name);
                let name = if name == kind { String::new() } else { format!(" {name}") };
                lines.push(format!("  {kind} region{name}: {} bytes", region.size_bytes));
            }
            lines.extend(asm.iter().flatten().cloned());
        }
        for rejection in &self.rejections {
            lines.push(rejection.to_string());
            let quoted = rejection.place.line.zip(rejection.place.source.as_ref());
            lines.extend(quoted.map(|(line, source)| format!("{line:5} | {source}")));
        }
        lines
    }
}

fn save(offer: &Offer, path: &Path) -> Result<(), Error> {
    let refuse = |problem| Error::Input { path: path.into(), problem };
    // A slip of the finger must not cost the source.
    if path.extension().is_none_or(|it| it != "o") {
        return Err(refuse("the name of an object must end in .o".into()));
    }
    fclab_util::output::write(path, offer.object()).map_err(|error| refuse(error.cause.to_string()))
}
