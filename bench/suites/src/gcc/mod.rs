// SPDX-License-Identifier: MIT OR Apache-2.0

//! gcc's builds of a function in the verifier's form: a library, a program and a module's code.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use fclab_protocol::bench::Variable;
use fclab_util::text::printable;

use crate::error::{Error, IoContext, Result};
use crate::process;

/// C as the verifier reads it. Only `calls.h` stays visible, so no name of the user's can clash with
/// the kernel's or the C library's.
const LANGUAGE: &str = "-std=gnu17 -O2 -w -Wno-int-conversion -Wno-incompatible-pointer-types \
    -fwrapv -fno-strict-aliasing -ffreestanding -mpopcnt -fno-stack-protector \
    -fno-asynchronous-unwind-tables -D__fclab__ -Dmain=fclab_main";
const USER: &str = "-fpic -fcf-protection=none";
const KERNEL: &str = "-fno-pic -mcmodel=kernel -mno-red-zone -mgeneral-regs-only \
    -mpreferred-stack-boundary=3 -fno-jump-tables -fcf-protection=branch";

const SOURCES: [(&str, &str); 4] = [
    ("calls.h", include_str!("calls.h")),
    ("calls.c", include_str!("calls.c")),
    ("server.c", include_str!("server.c")),
    ("string.c", include_str!("string.c")),
];

/// A function, and what its callers need of its file.
#[derive(Default)]
pub struct Source {
    pub file: PathBuf,
    pub name: String,
    pub parameters: usize,
    pub inputs: Vec<Variable>,
    pub outputs: Vec<Variable>,
    /// Values in place of those that the file gives its constants.
    pub constants: Vec<(String, Vec<i128>)>,
}

/// The builds of one function, in a folder that must outlive their use.
pub struct Builds {
    folder: PathBuf,
    file: PathBuf,
}

impl Builds {
    /// Builds the library and the program. If gcc cannot, the error is [`Error::Unavailable`].
    pub fn new(source: &Source, folder: &Path) -> Result<Self> {
        let file = std::path::absolute(&source.file).doing("find the working directory")?;
        let builds = Self { folder: folder.into(), file };
        let write =
            |name: &str, text: &str| fs::write(folder.join(name), text).doing("write a C file");
        fs::create_dir(folder.join("include")).doing("make a folder")?;
        for (name, text) in fclab_verify::headers() {
            write(&format!("include/{name}"), &(text + source.addition_to(name)))?;
        }
        SOURCES.iter().try_for_each(|(name, text)| write(name, text))?;
        write("sizes.h", &source.definitions())?;
        builds.compile(USER, folder)?;
        for link in ["-shared -Wl,-Bsymbolic -o function.so", "-static server.c -o function"] {
            let parts = "-nostdlib calls.S string.S -lgcc";
            run(&mut builds.gcc(&[USER, link, parts]))?;
        }
        Ok(builds)
    }

    pub fn library(&self) -> PathBuf {
        self.folder.join("function.so")
    }

    /// Answers calls on a socket, and is the image of a virtine.
    pub fn program(&self) -> PathBuf {
        self.folder.join("function")
    }

    /// Puts `calls.S`, `string.S` and `calls.h` into the folder of a module.
    pub fn add_to_module(&self, module: &Path) -> Result {
        for name in ["calls.h", "sizes.h"] {
            fs::copy(self.folder.join(name), module.join(name)).doing("copy a header")?;
        }
        self.compile(KERNEL, module)
    }

    fn compile(&self, flags: &str, to: &Path) -> Result {
        let mut gcc = self.gcc(&[flags, "-S -fwhole-program calls.c"]);
        run(gcc.arg("-include").arg(&self.file).arg("-o").arg(to.join("calls.S")))?;
        run(self.gcc(&[flags, "-S string.c -o"]).arg(to.join("string.S")))
    }

    fn gcc(&self, flags: &[&str]) -> Command {
        let mut gcc = process::command("gcc");
        let flags = [LANGUAGE, "-I include"].iter().chain(flags);
        gcc.current_dir(&self.folder).env("LC_ALL", "C");
        gcc.args(flags.flat_map(|it| it.split_whitespace()));
        gcc
    }
}

fn run(gcc: &mut Command) -> Result {
    let output = process::output(gcc);
    let output = output.map_err(|error| Error::Unavailable(format!("{error}; install gcc")))?;
    if output.status.success() {
        return Ok(());
    }
    let said = String::from_utf8_lossy(&output.stderr);
    let cause = said.lines().find(|it| it.contains("error")).or(said.lines().next());
    let cause = cause.map_or(output.status.to_string(), |it| format!("{it:.400}"));
    Err(Error::Unavailable(printable(format!("gcc cannot build the function ({cause})"))))
}

impl Source {
    /// Lets gcc fold what the verifier folds, unless the constants are set once the code runs.
    fn addition_to(&self, header: &str) -> &'static str {
        match header {
            "fastcall_function.h" if self.constants.is_empty() => {
                "#undef FASTCALL_CONSTANT\n#define FASTCALL_CONSTANT const\n"
            }
            "fastcall_function.h" => "#undef FASTCALL_CONSTANT\n#define FASTCALL_CONSTANT\n",
            "string.h" => {
                "#define memcpy __builtin_memcpy\n#define memmove __builtin_memmove\n\
                 #define memset __builtin_memset\n"
            }
            _ => "",
        }
    }

    /// What `calls.c` leaves open. The verifier has seen each name in the file.
    fn definitions(&self) -> String {
        let size = |all: &[Variable]| all.iter().map(|it| it.size).sum::<usize>().to_string();
        let each = |name: &str, all: &[Variable]| -> String {
            all.iter().map(|it| format!("{name}({}) ", it.name)).collect()
        };
        let sets = self.constants.iter().map(|(name, values)| {
            let values: String = values.iter().map(|it| format!(", {it}ul")).collect();
            format!("FCLAB_SET({name}{values}) ")
        });
        let arguments: Vec<_> = (0..self.parameters).map(|it| format!("fclab_{it}")).collect();
        let definitions = [
            ("IN", size(&self.inputs)),
            ("OUT", size(&self.outputs)),
            ("PARAMETERS", self.parameters.to_string()),
            ("FUNCTION", format!("({})({})", self.name, arguments.join(", "))),
            ("STORES", each("FCLAB_STORE", &self.inputs) + &sets.collect::<String>()),
            ("LOADS", each("FCLAB_LOAD", &self.outputs)),
        ];
        definitions.map(|(name, value)| format!("#define FCLAB_{name} {value}\n")).concat()
    }
}
