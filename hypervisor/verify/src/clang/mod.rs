// SPDX-License-Identifier: MIT OR Apache-2.0

//! C to LLVM IR that does what gcc's build for x86-64 does.
//!
//! clang only parses: an optimiser may take out the very faults that the checks look for. Safety
//! rests on none of this, as the checks start from the IR.

mod bit_fields;
mod messages;
mod process;

use std::ffi::OsStr;
use std::path::Path;

use nix::errno::Errno;

use self::messages::Source;
use self::process::{Clang, INCLUDE};
use crate::{Error, llvm};

/// Of IR, or of a syntax tree.
pub const TEXT_MAX: usize = 16 << 20;

/// With `-O2`, it defines each `inline` function.
const FLAGS: &str = "-target x86_64-linux-gnu -O2 -Xclang -disable-llvm-passes \
    -Xclang -disable-lifetime-markers -fno-discard-value-names -g -fdebug-compilation-dir=. \
    -fintegrated-cc1 -fno-crash-diagnostics -fno-caret-diagnostics -fno-color-diagnostics \
    -ffreestanding -nostdlibinc -fno-stack-protector -fwrapv -fno-strict-aliasing \
    -include fclab_library.h -x c";
/// What gcc 12 only warns of, and newer versions of clang refuse.
const AS_GCC: &str = "-Wno-error=int-conversion -Wno-error=incompatible-function-pointer-types";
const UNDEFINED: &str = "-Werror=uninitialized -Werror=return-type -Werror=array-bounds \
    -Werror=division-by-zero -Werror=implicit-function-declaration -Werror=shift-count-overflow \
    -Werror=shift-count-negative -Werror=unsequenced";

/// `contents` are those of the file at `path`.
pub fn compile(path: &Path, contents: &[u8]) -> Result<String, Error> {
    let common = headers();
    let mut all: Vec<_> = common.iter().map(|(name, text)| (*name, text.as_str())).collect();
    all.push(("stdint.h", include_str!("stdint.h")));
    let clang = Clang::new(&all)?;
    let source = Source { path, contents };
    // clang takes an argument that starts with one of these for options, even after `--`.
    let is_plain = !matches!(path.as_os_str().as_encoded_bytes().first(), Some(b'-' | b'@'));
    let argument = if is_plain { path.into() } else { Path::new(".").join(path) };
    let run = |action| -> Result<String, Error> {
        let flags = [FLAGS, AS_GCC, UNDEFINED, action, "-I", INCLUDE];
        let flags = flags.iter().flat_map(|it| it.split_whitespace()).map(OsStr::new);
        let text = clang.run(&flags.chain([argument.as_os_str()]).collect::<Vec<_>>(), TEXT_MAX);
        Ok(String::from_utf8_lossy(&text.map_err(|it| source.diagnose(it))?).into())
    };

    let ir = run("-S -emit-llvm -o -")?;
    if llvm::bit_field_widths(&ir).any(bit_fields::is_wide) {
        let tree = run("-fsyntax-only -Xclang -ast-dump")?;
        bit_fields::check(&tree).map_err(|flaw| source.reject(None, flaw))?;
    }
    Ok(ir)
}

/// The name and the text of each header that a function gets beyond a compiler's own.
pub fn headers() -> [(&'static str, String); 4] {
    [
        ("fastcall_function.h", include_str!("../../include/fastcall_function.h").into()),
        ("fclab_library.h", include_str!("library.h").into()),
        ("errno.h", error_numbers()),
        ("string.h", include_str!("string.h").into()),
    ]
}

/// `<errno.h>`.
fn error_numbers() -> String {
    let known = (1..200).map(Errno::from_raw).filter(|&it| it != Errno::UnknownErrno);
    let defines = known.map(|it| format!("#define {it:?} {}\n", it as i32));
    defines.collect::<String>() + "#define ENOTSUP EOPNOTSUPP\n#define EWOULDBLOCK EAGAIN\n"
}
