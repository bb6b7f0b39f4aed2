// SPDX-License-Identifier: MIT OR Apache-2.0

//! `fclab bench function`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use clap::builder::{OsStringValueParser, TypedValueParser};
use fclab_bench::{FunctionCall, Selection};
use fclab_report::{Run, function_json, function_report};
use fclab_util::json;
use fclab_util::text::printable;

use super::choice::{self, Method};
use super::interrupt;
use crate::commands::verify::{TermsArgs, integer};
use crate::log::notice;
use crate::output::{line, status};

pub const EXAMPLES: &str = "\
Examples:
  fclab bench function counter.c --args 7 -o out
  fclab bench function bucket.c --args 1 --set capacity=1000 -o out
  fclab bench function net_policy.c --args 64 --input frame=udp.bin -o out --json

Exit status:
  0  all ways that ran agree; each that is left out has its reason
  1  the function is rejected, a way failed, or the ways disagree
  2  a file or an argument cannot be used";

#[derive(clap::Args)]
pub struct Args {
    /// A C file that `fclab verify` accepts, or a policy (.toml) with one such function
    file: PathBuf,
    /// The folder for results.json and results.csv
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// The function's arguments, as in 7,-1,0xff; missing ones are 0
    #[arg(long, value_name = "A,B…", allow_hyphen_values = true, value_parser = arguments)]
    args: Option<Arguments>,
    /// Fill a FASTCALL_INPUT or FASTCALL_SHARED variable with the bytes of a file [default: zeros]
    #[arg(long, value_name = "NAME=FILE", value_parser = OsStringValueParser::new().try_map(input))]
    input: Vec<(String, PathBuf)>,
    #[command(flatten)]
    terms: TermsArgs,
    /// What to call the results [default: the function's name]
    #[arg(long, value_name = "NAME")]
    label: Option<String>,
    /// Boot each guest this often [default: 1]
    #[arg(long, value_name = "N", value_parser = choice::boot_count())]
    boots: Option<u32>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    method: Method,
}

#[derive(Clone, Debug, PartialEq)]
struct Arguments(Vec<i128>);

fn arguments(text: &str) -> Result<Arguments, String> {
    let words = text.split(',').map(str::trim).filter(|_| !text.trim().is_empty());
    let values = words.map(|word| match word {
        "" => {
            Err("a number is missing beside a comma; write the list without spaces, or quote it"
                .into())
        }
        _ if word.contains(char::is_whitespace) => {
            Err("separate the arguments with commas, as in 2,3".into())
        }
        _ => integer(&word.to_lowercase()).map_err(|fix| format!("{word:?} will not do; {fix}")),
    });
    values.collect::<Result<_, _>>().map(Arguments)
}

fn input(text: OsString) -> Result<(String, PathBuf), &'static str> {
    let mut parts = text.as_bytes().splitn(2, |&byte| byte == b'=').filter(|it| !it.is_empty());
    let (name, file) =
        parts.next().zip(parts.next()).ok_or("give NAME=FILE, as in frame=udp.bin")?;
    Ok((String::from_utf8_lossy(name).into(), OsStr::from_bytes(file).into()))
}

pub fn main(args: &Args) -> Result<u8, fclab_bench::Error> {
    let mut settings = args.method.settings()?;
    settings.boots = args.boots;
    let mut call = FunctionCall::default();
    (call.file, call.label) = (args.file.clone(), args.label.clone());
    (call.arguments, call.inputs) =
        (args.args.iter().flat_map(|it| it.0.clone()).collect(), args.input.clone());
    (call.constants, call.max_instructions) = (args.terms.set.clone(), args.terms.max_instructions);
    interrupt::watch(Some(&args.output));
    let results = fclab_bench::run(&Selection::of_function(&call)?, &settings, &args.output)?;

    let run = Run::new("", &results);
    if args.json {
        line(json::ascii(&json::document("bench-function", function_json(&run))));
    } else {
        line(function_report(&run).text());
    }
    notice(printable(format!("the results are in {}", args.output.display())));
    Ok(status::of_check(results.failed_suites().next().is_none()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_are_read_as_people_type_them() {
        for (text, values) in [
            ("", &[][..]),
            ("7", &[7]),
            (" -1, 0xFF ,0X10,-0x2", &[-1, 255, 16, -2]),
            ("18446744073709551615", &[u64::MAX.into()]),
        ] {
            assert_eq!(arguments(text), Ok(Arguments(values.into())), "{text}");
        }
        for (text, problem) in [
            ("1,", "missing"),
            ("1,,2", "missing"),
            ("1 2", "commas"),
            ("1.5", "\"1.5\" will not do"),
            ("18446744073709551616", "64 bits"),
        ] {
            assert!(arguments(text).unwrap_err().contains(problem), "{text}");
        }
    }
}
