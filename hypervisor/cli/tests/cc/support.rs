// SPDX-License-Identifier: MIT OR Apache-2.0

//! A folder to compile in, and a KVM to run on.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use tempfile::TempDir;

pub const FCLAB: &str = env!("CARGO_BIN_EXE_fclab");
pub const COMPILERS: [&str; 2] = ["fclab cc", "FCLAB_GCC=clang fclab cc"];
/// Prints 1 only if its function runs in a virtine.
pub const INSIDE: &str = "int virtine_is_inside(void), printf(const char *, ...);
virtine int inside(void) { return virtine_is_inside(); }
int main(void) { printf(\"%d\\n\", inside()); return 0; }
";

pub fn has_kvm() -> bool {
    virtine::check_host().is_ok()
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

/// Its path has a space, and it has a cache of its own.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        let folder = Self(TempDir::with_prefix_in("a b", env!("CARGO_TARGET_TMPDIR")).unwrap());
        fs::create_dir(folder.path("bin")).unwrap();
        symlink(FCLAB, folder.path("bin/fclab")).unwrap();
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
        self
    }

    /// Runs a shell script, for which `$CRATE` is this package's folder.
    pub fn attempt(&self, script: &str) -> Output {
        let mut shell = Command::new("sh");
        shell.args(["-ec", &format!("PATH=\"$PWD/bin:$PATH\"; {script}")]).current_dir(&self.0);
        shell.env("FCLAB_CACHE", self.path("cache")).env("LC_ALL", "C").env_remove("MAKEFLAGS");
        shell.env("CRATE", env!("CARGO_MANIFEST_DIR")).output().unwrap()
    }

    /// The same, which must succeed without a warning. Gives its stdout.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        let output = self.attempt(script);
        assert!(
            output.status.success() && output.stderr.is_empty(),
            "{script}: {}",
            text(&output.stderr)
        );
        text(&output.stdout)
    }

    /// Builds one of the programs in `programs/`.
    #[track_caller]
    pub fn build(&self, compiler: &str, name: &str, flags: &str) {
        let source = format!("\"$CRATE/tests/cc/programs/{name}.c\"");
        // Some of them misbehave on purpose, in ways that clang notices.
        let warnings = if compiler.contains("clang") { "-w" } else { "-Wall -Wextra -Werror" };
        self.shell(&format!("{compiler} {warnings} {source} {flags} -lm -o {name}"));
    }

    /// Runs compiled programs, in a guest if this machine has no KVM. Gives stdout and stderr.
    pub fn run(&self, script: &str) -> String {
        if has_kvm() {
            return text(&self.attempt(&format!("exec 2>&1; set +e; {script}")).stdout);
        }
        // Past the harness, which hides what a passing test prints.
        io::stderr().write_all(b"NO KVM HERE: running C virtines in a guest\n").unwrap();
        in_guest(self.0.path(), script)
    }
}

pub fn in_guest(folder: &Path, script: &str) -> String {
    let mut fclab = Command::new(FCLAB);
    fclab.args("run --engine qemu --cpus 1 -m 1G --timeout 300 -- sh -c".split(' '));
    let output = fclab.arg(format!("exec 2>&1; {script}")).current_dir(folder).output().unwrap();
    assert!(!output.stdout.is_empty(), "{}", text(&output.stderr));
    text(&output.stdout)
}
