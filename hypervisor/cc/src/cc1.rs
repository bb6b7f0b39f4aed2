// SPDX-License-Identifier: MIT OR Apache-2.0

//! The command line of the compiler proper, gcc's `cc1` or `clang -cc1`, in the regular form that
//! the driver gives it.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::LazyLock;

use crate::Error;
use crate::tokens::is_in;

const WITH_VALUE: &str = "-o -A -D -F -I -U -MD -MMD -MF -MQ -MT --param --output-pch= -aux-info \
    -dumpbase -dumpbase-ext -dumpdir -idirafter -imacros -imultiarch -imultilib -include -iprefix \
    -iquote -isysroot -isystem -iwithprefix -iwithprefixbefore";
/// Any other option of clang's has a value if a word without a dash follows.
const CLANG_WITH_VALUE: &str = "-o -D -MT -dependency-file -main-file-name -mllvm -target-feature";
/// clang takes only one.
const CLANG_ACTIONS: &str = "-S -emit-obj -emit-llvm -emit-llvm-bc -emit-pch -fsyntax-only";
/// Unlike gcc, clang applies them to preprocessed text too.
const CLANG_MACROS: &str = "-D -U -include -imacros -include-pch";
/// They write something beside the result, or change the form of preprocessed text.
const FOR_ONE_PASS: &str = "-H -v -version -P -C -CC -dD -dI -dM -dN -dU -fdirectives-only \
    -dependency-file -header-include-file -serialize-diagnostic-file -sys-header-deps";
/// They decide how declarations are read.
const DIALECT: &str = "-std= -ansi -m -fasm -fno-asm -fms-extensions -fplan9-extensions \
    -fgnu89-inline -fpermissive -fshort- -fpack-struct -fsigned- -funsigned- -fopenmp";
const CLANG_DIALECT: &str = "-triple -target- -std= -malign-double -mlong-double -mms-bitfields \
    -fblocks -fdeclspec -fgnu -fno-gnu -fms- -fshort- -fwchar-type -fpack-struct -fno-signed- -fopenmp";

pub struct Cc1<'a> {
    program: &'a OsStr,
    pub is_clang: bool,
    pub is_cxx: bool,
    /// Each with its value, if that is a separate argument.
    options: Vec<&'a [OsString]>,
    input: &'a OsStr,
    /// The source, if it can be read only once.
    piped: Option<Vec<u8>>,
}

fn starts(option: &OsStr, prefix: &str) -> bool {
    option.as_encoded_bytes().starts_with(prefix.as_bytes())
}

impl<'a> Cc1<'a> {
    /// `None` for another step, or another language, or without an input, as for `--help`. `name` is
    /// that of the program's file.
    pub fn parse(program: &'a OsStr, name: &str, args: &'a [OsString]) -> Option<Self> {
        match args {
            [first, args @ ..] if first == "-cc1" => Self::of_clang(program, args),
            _ if is_in("cc1 cc1plus", name) => Self::of_gcc(program, name == "cc1plus", args),
            _ => None,
        }
    }

    fn of_gcc(program: &'a OsStr, is_cxx: bool, mut args: &'a [OsString]) -> Option<Self> {
        let (mut options, mut input) = (Vec::new(), None);
        while let Some(first) = args.first() {
            let option;
            (option, args) = args.split_at_checked(1 + usize::from(is_in(WITH_VALUE, first)))?;
            if starts(first, "--help") || first == "--target-help" || first == "--version" {
                return None;
            } else if input.is_none()
                && (first == "-" || !(starts(first, "-") || starts(first, "@")))
            {
                input = Some(first);
            } else {
                options.push(option);
            }
        }
        Some(Self { program, is_clang: false, is_cxx, options, input: input?, piped: None })
    }

    /// The input follows its language.
    fn of_clang(program: &'a OsStr, all: &'a [OsString]) -> Option<Self> {
        let language = all.iter().rposition(|arg| arg == "-x")? + 1;
        let (before, [input, after @ ..]) = all.split_at_checked(language + 1)? else {
            return None;
        };
        let is_cxx = starts(&all[language], "c++");
        if !is_cxx && !is_in("c c-header cpp-output", &all[language]) {
            return None;
        }
        let mut options = Vec::new();
        for mut args in [before, after] {
            while let Some(first) = args.first() {
                let has_value = is_in(CLANG_WITH_VALUE, first)
                    || args.get(1).is_some_and(|it| !starts(it, "-"));
                let option;
                (option, args) = args.split_at_checked(1 + usize::from(has_value))?;
                options.push(option);
            }
        }
        Some(Self { program, is_clang: true, is_cxx, options, input, piped: None })
    }

    pub fn has(&self, name: &str) -> bool {
        self.options.iter().any(|option| option[0] == name)
    }

    pub fn only_preprocesses(&self) -> bool {
        self.has("-E") || self.has("-Eonly")
    }

    pub fn precompiles_a_header(&self) -> bool {
        self.options.iter().any(|option| starts(&option[0], "--output-pch"))
            || self.has("-emit-pch")
    }

    /// An option for preprocessing, so that `#ifndef virtine`, in code that is also for other
    /// compilers, does not erase the keyword. The user's own `-Dvirtine=` does.
    pub fn keep_keyword(&self) -> Option<&'static str> {
        let defines = |option: &&[OsString]| matches!(option, [name, value] if name == "-D" && starts(value, "virtine="));
        (!self.options.iter().any(defines)).then_some("-Dvirtine=virtine")
    }

    /// Whether macros no longer work on the input.
    pub fn is_preprocessed(&self) -> bool {
        let says_so = |option: &&[OsString]| matches!(option, [name, language] if name == "-x" && is_in("cpp-output c++-cpp-output", language));
        self.options.iter().any(says_so)
            || self.has("-fpreprocessed") && !self.has("-fdirectives-only")
    }

    /// A command that turns preprocessed `text` into the object file `to`, with the types in DWARF.
    pub fn describe_types(&self, text: &[u8], to: &Path) -> Result<Command, Error> {
        let is_of = |list: &str, name: &OsStr| list.split(' ').any(|prefix| starts(name, prefix));
        let (mut command, rest);
        if self.is_clang {
            command = self.command(|name| is_of(CLANG_DIALECT, name));
            // For gdb, clang would give the places of bit-fields in an older form.
            rest = "-undef -emit-obj -debug-info-kind=standalone -dwarf-version=5 -debugger-tuning=lldb";
        } else {
            command = compiler();
            command.args(self.options.iter().map(|it| &it[0]).filter(|name| is_of(DIALECT, name)));
            rest = "-gdwarf-5 -gz=none -c";
        }
        command.args(rest.split(' ')).args(["-w", "-x", "cpp-output", "-", "-o"]).arg(to);
        command.stdin(as_input(text)?);
        Ok(command)
    }

    /// The command that only preprocesses, with the options that `keep` accepts.
    pub fn preprocessor(&self, keep: impl Fn(&OsStr) -> bool) -> Result<Command, Error> {
        let is_action = |name: &OsStr| self.is_clang && is_in(CLANG_ACTIONS, name);
        let mut command = self.on_input(|name| name != "-o" && !is_action(name) && keep(name))?;
        command.arg("-E").args(self.keep_keyword());
        Ok(command)
    }

    /// The input, with its headers and macros. Errors are left for the next pass to report.
    pub fn preprocess(&mut self) -> Result<Vec<u8>, Error> {
        let is_pipe = |file: fs::Metadata| file.file_type().is_fifo();
        if self.input == "-" || fs::metadata(self.input).is_ok_and(is_pipe) {
            let mut bytes = Vec::new();
            let read = match self.input == "-" {
                true => io::stdin().read_to_end(&mut bytes),
                false => File::open(self.input).and_then(|mut pipe| pipe.read_to_end(&mut bytes)),
            };
            read.map_err(Error::io("read", self.input))?;
            (self.input, self.piped) = ("-".as_ref(), Some(bytes));
        }
        let output = self
            .preprocessor(|name| !is_for_one_pass(name))?
            .arg("-w")
            .stderr(Stdio::null())
            .output();
        Ok(output.map_err(Error::io("run", self.program))?.stdout)
    }

    /// The command as the driver gave it, with only the options that `keep` accepts.
    pub fn on_input(&self, keep: impl Fn(&OsStr) -> bool) -> Result<Command, Error> {
        let mut command = self.command(keep);
        command.arg(self.input);
        if let Some(bytes) = &self.piped {
            command.stdin(as_input(bytes)?);
        }
        Ok(command)
    }

    /// The same, on preprocessed `text` in place of the input.
    pub fn on_text(&self, text: &[u8], keep: impl Fn(&OsStr) -> bool) -> Result<Command, Error> {
        let is_done = |name: &OsStr| {
            is_for_one_pass(name)
                || starts(name, "-finput-charset=")
                || self.is_clang && (is_in(CLANG_MACROS, name) || name == "-x")
        };
        let mut command = self.command(|name| keep(name) && !is_done(name));
        match (self.is_clang, self.is_cxx) {
            (true, true) => command.args(["-undef", "-x", "c++-cpp-output"]),
            (true, false) => command.args(["-undef", "-x", "cpp-output"]),
            (false, _) => command.arg("-fpreprocessed"),
        };
        command.arg("-").stdin(as_input(text)?);
        Ok(command)
    }

    /// Has large frames probed page by page, so that none can end beyond the stack. The user's own
    /// choice comes later, and so counts.
    pub fn probe_stack(&mut self) {
        static OPTION: LazyLock<[OsString; 1]> =
            LazyLock::new(|| ["-fstack-clash-protection".into()]);
        self.options.insert(0, &*OPTION);
    }

    fn command(&self, keep: impl Fn(&OsStr) -> bool) -> Command {
        let mut command = Command::new(self.program);
        command.args(self.is_clang.then_some("-cc1"));
        command.args(self.options.iter().filter(|option| keep(&option[0])).copied().flatten());
        command
    }
}

/// The driver that the user has chosen.
pub fn compiler() -> Command {
    Command::new(
        std::env::var_os("FCLAB_GCC").filter(|name| !name.is_empty()).unwrap_or("gcc".into()),
    )
}

fn is_for_one_pass(option: &OsStr) -> bool {
    starts(option, "-M") || is_in(FOR_ONE_PASS, option)
}

fn as_input(bytes: &[u8]) -> Result<File, Error> {
    let write = |mut file: File| file.write_all(bytes).and_then(|()| file.rewind()).map(|()| file);
    tempfile::tempfile().and_then(write).map_err(Error::io("write a file in", std::env::temp_dir()))
}

/// Becomes `command`.
pub fn exec(command: &mut Command) -> Error {
    let cause = command.exec();
    Error::io("run", command.get_program())(cause)
}

/// Runs `command`, and gives its status as a shell would.
pub fn status(command: &mut Command) -> Result<u8, Error> {
    command.status().map(exit_code).map_err(Error::io("run", command.get_program()))
}

/// Runs `command`, and keeps its stderr only if it fails.
pub fn run_quietly(command: &mut Command) -> Result<u8, Error> {
    let output = command.stdout(Stdio::inherit()).output();
    let output = output.map_err(Error::io("run", command.get_program()))?;
    match exit_code(output.status) {
        0 => Ok(0),
        status => Err(Error::Diagnostics { text: output.stderr, status }),
    }
}

pub fn exit_code(status: ExitStatus) -> u8 {
    let number = status.code().or(status.signal().map(|signal| 128 + signal));
    number.and_then(|number| number.try_into().ok()).unwrap_or(1)
}
