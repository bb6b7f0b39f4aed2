// SPDX-License-Identifier: MIT OR Apache-2.0

//! Does what the README and some guides say, block by block.
//!
//! | block | is |
//! | --- | --- |
//! | `console` | commands after `$ `, their input after `(gdb) `, and what they print |
//! | `console fails` | the same, for a command that must fail |
//! | `console full` | the same, for commands that need the full kernel, and so `scripts/test --full` |
//! | `sh` | the set-up, which `scripts/test` has just done, and whose installs are in `packages` and `python` |
//! | `diff FILE` | edits, with `@@` between them |
//! | `c FILE` | a quotation from that file |
//! | `python FILE`, `ini FILE`, `json FILE` | a file to write |

use std::fs;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use tempfile::TempDir;

use crate::support::*;

struct Reader {
    /// Also holds the names of its VMs, so that they are its own.
    home: TempDir,
    folder: PathBuf,
}

impl Reader {
    fn shell(&self, line: &str) -> Command {
        let bin = Path::new(FCLAB).parent().unwrap();
        let (own, usual) = (self.home.path().join("venv/bin"), std::env::var("PATH").unwrap());
        let path = format!("{}:{}:{usual}:/usr/sbin:/sbin", own.display(), bin.display());
        let mut shell = Command::new("timeout");
        shell.args([&PATIENCE.as_secs().to_string(), "sh", "-c", line]).current_dir(&self.folder);
        shell.env("PATH", path).env("FCLAB_ENGINE", vmm_engine());
        shell.env("FCLAB_RUNTIME_DIR", self.home.path()).env("FCLAB_DRGN", python_tool("drgn"));
        shell
    }

    /// `step` is a command and the lines that follow it.
    fn type_in(&mut self, step: &str, must_fail: bool) {
        let mut lines = step.lines();
        let command = lines.next().unwrap();
        if let Some(folder) = command.strip_prefix("cd ") {
            return self.folder.push(folder);
        }
        let (mut input, mut expected) = (tempfile::tempfile().unwrap(), Vec::new());
        for line in lines {
            match line.strip_prefix("(gdb) ") {
                Some(typed) => writeln!(input, "{typed}").unwrap(),
                None => expected.extend(line.split('…')),
            }
        }
        input.rewind().unwrap();
        let (mut screen, writer) = io::pipe().unwrap();
        let mut shell = self.shell(command);
        shell.stdin(input).stdout(writer.try_clone().unwrap()).stderr(writer);
        let (mut child, mut output) = (shell.spawn().unwrap(), String::new());
        drop(shell);
        screen.read_to_string(&mut output).unwrap();
        assert_eq!(child.wait().unwrap().success(), !must_fail, "$ {command}\n{output}");

        let mut rest = output.as_str();
        for piece in expected {
            let found = rest.split_once(piece);
            rest = found.unwrap_or_else(|| panic!("no {piece:?} after $ {command}\n{output}")).1;
        }
    }

    fn edit(&self, file: &str, hunk: &str) {
        let side = |sign| {
            let lines = hunk.lines().filter_map(|line| line.strip_prefix([' ', sign]));
            lines.flat_map(|line| [line, "\n"]).collect::<String>()
        };
        let (text, old) = (self.read(file), side('-'));
        assert_eq!(text.matches(&old).count(), 1, "{old} in {text}");
        fs::write(self.folder.join(file), text.replace(&old, &side('+'))).unwrap();
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.folder.join(file)).unwrap()
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let _ = self.shell("fclab stop lab; fclab stop crash").output();
    }
}

fn follow(page: &str) -> Reader {
    follow_in(tempfile::tempdir().unwrap(), page, false)
}

fn follow_in(home: TempDir, page: &str, is_full: bool) -> Reader {
    LazyLock::force(&KERNEL);
    let mut reader = Reader { folder: home.path().into(), home };
    let page = fs::read_to_string(checkout(page)).unwrap();
    for block in page.split("```").skip(1).step_by(2) {
        let (kind, body) = block.split_once('\n').unwrap();
        match kind.split_once(' ').unwrap_or((kind, "")) {
            ("console", "full") if !is_full => {}
            ("python" | "ini" | "json", file) => fs::write(reader.folder.join(file), body).unwrap(),
            ("console", mark @ ("" | "fails" | "full")) => {
                let steps = body.strip_prefix("$ ").unwrap().split("\n$ ");
                steps.for_each(|step| reader.type_in(step, mark == "fails"));
            }
            ("diff", file) => body.split("@@\n").for_each(|hunk| reader.edit(file, hunk)),
            ("c", file) => assert_contains(&reader.read(file), body),
            ("sh", "") => assert!(body.lines().all(is_set_up), "{body}"),
            _ => panic!("this test cannot follow a block of {kind:?}"),
        }
    }
    reader
}

fn is_set_up(line: &str) -> bool {
    [
        "scripts/fclab demo ",
        "scripts/test ",
        "cargo install --locked --path hypervisor/cli ",
        "pip install ",
    ]
    .iter()
    .any(|command| line.starts_with(command))
}

#[test]
fn the_readme_works_as_written() {
    assert!(follow("README.md").folder.join("counter/test").exists());
}

#[test]
fn the_tutorial_works_as_written() {
    let reader = follow("docs/guides/tutorial.md");
    assert_contains(&reader.read("functions.fc.c"), "return -EAGAIN;");
}

#[test]
fn the_guide_to_scripting_works_as_written() {
    let home = tempfile::tempdir().unwrap();
    crate::python::install(home.path(), &checkout(""));
    follow_in(home, "docs/guides/scripting.md", false);
}

#[test]
fn the_guide_to_linuxs_tools_works_as_written() {
    assert!(follow("docs/guides/linux-tools.md").folder.join("box/config.json").exists());
}

#[test]
#[ignore = "builds a second kernel"]
fn full_so_do_its_tracers() {
    fclab("kernel build --full").finish().expect(0);
    follow_in(tempfile::tempdir().unwrap(), "docs/guides/linux-tools.md", true);
    crate::selftests::all_pass(&format!("--engine {} --full-kernel", vmm_engine()));
    let count = |options| {
        fclab(&format!("demo --icount --json {options}")).finish().json(0)["costs"][0]["tsc_ticks"]
            .clone()
    };
    assert_eq!(count("--full-kernel"), count(""));
}
