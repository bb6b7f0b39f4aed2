// SPDX-License-Identifier: MIT OR Apache-2.0

//! C to an eBPF object. Nothing here is trusted: the checks start from the object.

use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs, io};

use crate::error::{Flaw, Place, flaw};
use crate::explore::STACK_SIZE;
use crate::{Error, Rejection, Rule, file};

const HEADER: &str = include_str!("../include/fastcall_function.h");
const FILE_MAX: usize = 4 << 20;

const FLAGS: &str = "-target bpfel -mcpu=v3 -O2 -g -fdebug-compilation-dir=. -ffreestanding \
    -nostdlibinc -fno-stack-protector -fno-crash-diagnostics -fno-caret-diagnostics \
    -fno-color-diagnostics -mllvm -inline-threshold=100000";
/// Undefined behaviour must reach the checks or be an error, and not be optimised away.
const LITERAL: &str = "-fno-strict-aliasing -fno-finite-loops -fno-delete-null-pointer-checks \
    -Werror=uninitialized -Werror=return-type -Werror=array-bounds -Werror=division-by-zero \
    -Werror=implicit-function-declaration";
/// Otherwise the accesses of two branches are merged into one, through a pointer to either region.
const APART: &str = "-mllvm -simplifycfg-sink-common=false";

/// The eBPF object in this file, or else that of the C in it.
pub fn object_of(path: &Path) -> Result<Vec<u8>, Error> {
    let contents = file::read(path, FILE_MAX)?;
    if contents.starts_with(b"\x7fELF") || path.extension().is_some_and(|it| it == "o") {
        return Ok(contents);
    }
    let folder = tempfile::tempdir().map_err(Error::system("make a temporary folder"))?;
    let object = folder.path().join("function.o");
    fs::write(folder.path().join("fastcall_function.h"), HEADER)
        .map_err(Error::system("write a temporary file"))?;

    let clang = env::var_os("FCLAB_CLANG").unwrap_or_else(|| "clang".into());
    // clang takes an argument that starts with one of these for options, even after `--`.
    let is_plain = !matches!(path.as_os_str().as_encoded_bytes().first(), Some(b'-' | b'@'));
    let output = Command::new(&clang)
        .args([FLAGS, LITERAL, APART].into_iter().flat_map(str::split_whitespace))
        .arg("-I")
        .arg(folder.path())
        .arg("-o")
        .arg(&object)
        .args(["-c", "-x", "c"])
        .arg(if is_plain { path.into() } else { Path::new(".").join(path) })
        .stdin(Stdio::null())
        .output()
        .map_err(|cause| {
            let fix = "install Debian's package clang, or name one in FCLAB_CLANG";
            Error::system(format!("run {}", clang.display()))(io::Error::other(format!(
                "{cause}; {fix}"
            )))
        })?;
    if output.status.success() {
        return file::read(&object, FILE_MAX);
    }
    let messages = String::from_utf8_lossy(&output.stderr);
    Err(match messages.lines().find_map(|line| rejection(line, path, &contents)) {
        Some(rejection) => rejection.into(),
        None => Error::system(format!("compile {}", path.display()))(io::Error::other(format!(
            "clang ended with {}: {}",
            output.status,
            messages.lines().next().unwrap_or_default()
        ))),
    })
}

/// The rejection in a line of clang's messages, if that is an error in the source.
fn rejection(message: &str, path: &Path, contents: &[u8]) -> Option<Rejection> {
    let own = path.to_string_lossy();
    let (file, line, text) = match message.strip_prefix("Error at line ") {
        Some(rest) => rest.split_once(": ").map(|(line, text)| (&*own, line.parse().ok(), text))?,
        None => {
            let (place, text) = message.split_once("error: ")?;
            let mut parts = place.rsplitn(4, ':').skip(2);
            match (parts.next().and_then(|line| line.parse().ok()), parts.next()) {
                (Some(line), Some(file)) => (file, Some(line), text),
                _ if place.starts_with("clang") => return None,
                _ => (&*own, None, text),
            }
        }
    };
    let contents = String::from_utf8_lossy(contents);
    let source = (line.filter(|_| file.trim_start_matches("./") == own.trim_start_matches("./")))
        .and_then(|line: u32| contents.lines().nth(line.checked_sub(1)? as usize));
    let place = Place { file: file.into(), line, source: source.map(|it| it.trim().into()) };
    Some(explain(text).at(place))
}

fn explain(text: &str) -> Flaw {
    let has = |part| text.contains(part);
    let plain = text.split(" [-W").next().unwrap_or(text);
    if has("stack limit") || has("dynamic stack") || has("dynamic_stackalloc") {
        flaw!(Stack, "the stack is fixed, and has {STACK_SIZE} bytes; make large arrays static")
    } else if has("signed division") {
        flaw!(Language, "eBPF has no signed division; cast the operands to unsigned")
    } else if has("built-in function") {
        flaw!(Call, "this needs a library function, as floating point and large copies do: {plain}")
    } else {
        let rules = [
            ("uninitialized]", Rule::Uninitialised),
            ("return-type]", Rule::Uninitialised),
            ("array-bounds]", Rule::Bounds),
            ("function-declaration]", Rule::Call),
            ("too many args", Rule::Signature),
            ("const-qualified", Rule::ReadOnly),
        ];
        let rule = rules.into_iter().find(|(part, _)| has(part));
        Flaw(rule.map_or(Rule::Language, |(_, rule)| rule), plain.into())
    }
}
