// SPDX-License-Identifier: MIT OR Apache-2.0

//! `fclab check`, `race` and `fuzz`, and `trace --coverage`, on the providers in fixtures/bugs.

mod bundled;
mod coverage;
mod planted;
mod replays;
mod usage;

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::detached::Detached;
use crate::support::*;

/// A provider with one bug, as its file describes itself.
struct Provider {
    name: String,
    tool: String,
    kind: String,
    /// The client's arguments.
    test: Vec<String>,
    lines: Vec<u64>,
}

static PROVIDERS: LazyLock<Vec<Provider>> = LazyLock::new(|| {
    let read = |path: PathBuf| {
        let text = fs::read_to_string(&path).unwrap();
        let field = |key| {
            Some(text.lines().find_map(|it| it.strip_prefix(key))?.split(' ').map(String::from))
        };
        let (name, mut finds) = (path.file_stem()?.to_str()?.to_owned(), field(" * finds: ")?);
        let test = [name.clone()].into_iter().chain(field(" * test: ")?).collect();
        let lines =
            (1..).zip(text.lines()).filter(|(_, it)| it.ends_with("/* BUG */")).map(|it| it.0);
        Some(Provider {
            name,
            tool: finds.next()?,
            kind: finds.next()?,
            test,
            lines: lines.collect(),
        })
    };
    let mut paths: Vec<_> =
        fs::read_dir(fixture("bugs")).unwrap().map(|it| it.unwrap().path()).collect();
    paths.sort();
    paths.into_iter().filter_map(read).collect()
});

/// The same module with each bug fixed. Its place is fixed, so that its build is kept.
static TWINS: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("twins");
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    for entry in fs::read_dir(fixture("bugs")).unwrap().map(Result::unwrap) {
        let fixed =
            if entry.file_name() == "Kbuild" { "fastcall-cflags-y := -DFIXED\n" } else { "" };
        fs::write(
            folder.join(entry.file_name()),
            fs::read_to_string(entry.path()).unwrap() + fixed,
        )
        .unwrap();
    }
    folder
});

impl Provider {
    fn is_shown_by(&self, finding: &Value) -> bool {
        let is_marked = |place: &Value| {
            place["file"].as_str().unwrap().ends_with(&format!("/{}.h", self.name))
                && self.lines.contains(&place["line"].as_u64().unwrap())
        };
        finding["kind"] == self.kind
            && finding["fastcall"] == format!("{0}/{0}_call", self.name)
            && finding["places"].as_array().unwrap().iter().any(is_marked)
    }

    fn finding<'a>(&self, report: &'a Value) -> Option<&'a Value> {
        report["findings"].as_array().unwrap().iter().find(|it| self.is_shown_by(it))
    }
}

fn providers(is_wanted: impl Fn(&Provider) -> bool) -> Vec<&'static Provider> {
    PROVIDERS.iter().filter(|it| is_wanted(it)).collect()
}

fn named(name: &str) -> Vec<&'static Provider> {
    providers(|it| it.name == name)
}

/// A folder with the client.
struct Bench(Detached);

impl Bench {
    fn new() -> Self {
        let folder = Detached::new();
        compile(&fixture("bugs/client.c"), &folder.path(""));
        Self(folder)
    }

    /// `arguments` are the command and its options. The client tests each of `providers`.
    fn command(&self, arguments: &str, is_fixed: bool, providers: &[&Provider]) -> Command {
        let mut command =
            self.0.fclab(&format!("{arguments} --engine {} --timeout 20m --module", vmm_engine()));
        command
            .arg(if is_fixed { TWINS.clone() } else { fixture("bugs") })
            .args(["--", "./client"]);
        command.args(providers.iter().flat_map(|it| &it.test));
        command
    }

    /// Lets a search run until it has found each bug, and then presses Ctrl-C. Gives its result file.
    fn search_until_found(&self, arguments: &str, providers: &[&Provider]) -> Value {
        let path = self.0.path("result.json");
        let _ = fs::remove_file(&path);
        let mut command =
            self.command(&format!("{arguments} --result result.json"), false, providers);
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let has_all =
            || path.exists() && providers.iter().all(|it| it.finding(&read_json(&path)).is_some());
        let was_cut = loop {
            if child.try_wait().unwrap().is_some() {
                break false;
            } else if has_all() {
                kill_process(Pid::from_child(&child), Signal::INT).unwrap();
                break true;
            }
            std::thread::sleep(std::time::Duration::from_millis(100));
        };
        let (status, report) = (child.wait().unwrap().code(), read_json(&path));
        let missed: Vec<_> = providers
            .iter()
            .filter(|it| it.finding(&report).is_none())
            .map(|it| &it.name)
            .collect();
        assert!(missed.is_empty(), "{missed:?} in {report:#}");
        // It may have ended by itself just before the signal.
        assert!(
            status == Some(1) && report["complete"] == true || was_cut && status == Some(130),
            "{status:?}"
        );
        report
    }

    /// The replay command of a finding, with further options, as a shell runs it.
    fn replay(&self, finding: &Value, options: &str) -> Command {
        let line = finding["replay"].as_str().unwrap().strip_prefix("fclab ").unwrap();
        let line = format!(
            "exec \"$0\" {}",
            line.replacen(" --replay ", &format!(" {options} --replay "), 1)
        );
        let mut shell = Command::new("sh");
        shell.args(["-c", &line, FCLAB]).current_dir(self.0.path("")).stdin(Stdio::null());
        shell.env("FCLAB_RUNTIME_DIR", self.0.path(""));
        shell
    }

    #[track_caller]
    fn assert_replays(&self, finding: &Value) {
        let report = self.replay(finding, "--json").finish().json(1);
        let facts =
            |it: &Value| ["kind", "fastcall", "places", "message"].map(|key| it[key].clone());
        assert_eq!(
            report["findings"].as_array().unwrap().iter().map(facts).collect::<Vec<_>>(),
            [facts(finding)]
        );
    }
}
