// SPDX-License-Identifier: MIT OR Apache-2.0

//! The TOML file of a user's suite.

use std::collections::BTreeSet;
use std::path::Path;

use fclab_protocol::bench::Task;
use fclab_results::{DEFAULT_VARIANT, PER_ITERATION};
use fclab_util::input::{self, decode, parse_toml};
use serde::Deserialize;

use super::UserSuite;
use crate::error::Error;
use crate::settings::STOCK;

const VERSION: u32 = 1;
const FILE_MAX: u64 = 64 << 10;
pub const NAME_MAX: usize = 120;

#[derive(Deserialize)]
struct Header {
    version: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Contents {
    #[serde(rename = "version")]
    _version: Option<u32>,
    name: Option<String>,
    variants: Option<Vec<String>>,
    #[serde(default)]
    benchmark: Vec<Benchmark>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Benchmark {
    name: String,
    #[serde(default)]
    setup: String,
    command: Words,
    iterations: Option<u64>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a command is a string for sh, or an array of strings")]
enum Words {
    Script(String),
    Argv(Vec<String>),
}

impl UserSuite {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let bytes = input::read(path, FILE_MAX).map_err(|error| error.to_string());
        let suite = bytes.and_then(|bytes| parse(&bytes, &stem));
        suite.map_err(|problem| Error::SuiteFile { path: path.into(), problem })
    }
}

fn parse(bytes: &[u8], default_name: &str) -> Result<UserSuite, String> {
    let text = decode(bytes)?;
    let header: Header = parse_toml(&text)?;
    if let Some(version) = header.version.filter(|&version| version != VERSION) {
        return Err(format!("it has version {version}, and this fclab reads version {VERSION}"));
    }
    let contents: Contents = parse_toml(&text)?;
    let name = contents.name.unwrap_or_else(|| default_name.into());
    let variants = contents.variants.unwrap_or_else(|| vec![DEFAULT_VARIANT.into()]);
    check_name(&name)?;
    check_names("variant", variants.iter())?;
    if variants.iter().all(|variant| variant == STOCK) {
        return Err("its only variant is stock, which needs --stock; add default".into());
    }
    check_names("[[benchmark]]", contents.benchmark.iter().map(|it| &it.name))?;
    for iterated in contents.benchmark.iter().filter(|it| it.iterations.is_some()) {
        let taken = format!("{}{PER_ITERATION}", iterated.name);
        if contents.benchmark.iter().any(|it| it.name == taken) {
            return Err(format!("{taken:?} is the name of one iteration of another; rename it"));
        }
    }
    let tasks = contents.benchmark.into_iter().map(Benchmark::task).collect::<Result<_, _>>()?;
    Ok(UserSuite { name, variants, tasks })
}

impl Benchmark {
    fn task(self) -> Result<Task, String> {
        let argv = match self.command {
            Words::Script(script) if script.trim().is_empty() => Vec::new(),
            Words::Script(script) => vec!["sh".into(), "-ec".into(), script],
            Words::Argv(argv) => argv,
        };
        if argv.first().is_none_or(String::is_empty) {
            return Err(format!("the command of {:?} is empty", self.name));
        }
        if argv.iter().chain([&self.setup]).any(|word| word.contains('\0')) {
            return Err(format!("a command of {:?} holds a NUL", self.name));
        }
        super::task(self.name, self.setup, argv, self.iterations)
    }
}

pub fn check_name(name: &str) -> Result<(), String> {
    if name.trim().is_empty() || name.chars().count() > NAME_MAX || name.contains(char::is_control)
    {
        let shown: String = name.chars().take(NAME_MAX).collect();
        return Err(format!("the name {shown:?} must be one line of 1 to {NAME_MAX} characters"));
    }
    Ok(())
}

fn check_names<'a>(kind: &str, names: impl Iterator<Item = &'a String>) -> Result<(), String> {
    let mut seen = BTreeSet::new();
    for name in names {
        check_name(name)?;
        if !seen.insert(name) {
            return Err(format!("the {kind} {name:?} is there twice"));
        }
    }
    if seen.is_empty() { Err(format!("it has no {kind}")) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "version = 1\n[[benchmark]]\nname = 'größe'\ncommand = '''\ncd /\nls'''\n";

    fn command(name: &str, setup: &str, argv: &[&str]) -> Task {
        let argv = argv.iter().map(|&word| word.into()).collect();
        Task::Command { name: name.into(), setup: setup.into(), argv, iterations: None }
    }

    #[test]
    fn the_first_release_s_file_opens() {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/first-release.toml");
        let expected = UserSuite {
            name: "mine".into(),
            variants: vec!["default".into(), "pti=on".into()],
            tasks: vec![
                command("read", "head -c 1M /dev/zero >/tmp/data", &["cat", "/tmp/data"]),
                command("script", "", &["sh", "-ec", "cd /tmp && wc -c data"]),
            ],
        };
        assert_eq!(UserSuite::read(&path).unwrap(), expected);
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let clean = parse(CLEAN.as_bytes(), "mine").unwrap();
        assert_eq!(clean.tasks, [command("größe", "", &["sh", "-ec", "cd /\nls"])]);
        let windows = format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"));
        let utf16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [windows.as_bytes(), &utf16, CLEAN.trim_end().as_bytes()] {
            assert_eq!(parse(bytes, "mine").unwrap(), clean);
        }
    }

    #[test]
    fn iterations_reach_a_command_that_asks_for_them() {
        let task = |rest: &str| {
            let suite = parse(format!("[[benchmark]]\nname = 'a'\n{rest}").as_bytes(), "mine");
            let Task::Command { argv, iterations, .. } = suite.unwrap().tasks.remove(0) else {
                panic!()
            };
            (
                argv.join(" "),
                iterations.map(|it| (it.name, it.count, it.doubled.map(|it| it.join(" ")))),
            )
        };
        let each = |doubled: Option<&str>| Some(("a/iteration".into(), 5, doubled.map(Into::into)));
        let told = "command = ['x', '-n{iterations}']\n";
        assert_eq!(task(&format!("{told}iterations = 5")), ("x -n5".into(), each(Some("x -n10"))));
        assert_eq!(task("command = ['x']\niterations = 5"), ("x".into(), each(None)));
        assert_eq!(task(told), ("x -n{iterations}".into(), None));
    }

    #[test]
    fn each_mistake_is_named() {
        let one = |rest: &str| format!("[[benchmark]]\nname = 'a'\n{rest}\n");
        for (text, problem) in [
            (String::new(), "no [[benchmark]]"),
            ("version = 2\nnews = 1".into(), "version 2"),
            (one("comand = 'true'"), "line 3: unknown field `comand`"),
            (one("command =\u{a0}'true'"), "U+00A0 is not a plain space"),
            (one("command = 3"), "a string for sh"),
            (one("command = []"), "is empty"),
            (one("command = \"a\\u0000\""), "NUL"),
            (one("command = 'true'\niterations = 0"), "from 1 to"),
            (one("command = 'true'\niterations = -1"), "line 4"),
            (
                one(
                    "command = 'true'\niterations = 2\n[[benchmark]]\nname = 'a/iteration'\ncommand = 'true'",
                ),
                "rename it",
            ),
            (one("command = 'true'").repeat(2), "twice"),
            (format!("name = \"a\\nb\"\n{}", one("command = 'true'")), "one line"),
            (format!("variants = []\n{}", one("command = 'true'")), "no variant"),
            (format!("a = {}", "[".repeat(60_000)), "line 1"),
        ] {
            let error = parse(text.as_bytes(), "mine").unwrap_err();
            assert!(error.contains(problem), "{error}");
        }
    }
}
