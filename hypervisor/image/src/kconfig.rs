// SPDX-License-Identifier: MIT OR Apache-2.0
//! Kconfig fragments, and whether a `.config` honours them.

use std::fmt;
use std::path::Path;

use fclab_util::input;

use crate::version::Version;
use crate::{Error, Sources};

/// Twice a distribution's whole configuration.
const FRAGMENT_MAX: u64 = 512 << 10;

/// Option names and values, in order. An option that is not set has the value `n`.
#[derive(Default)]
pub(crate) struct Options(Vec<(String, String)>);

impl Options {
    /// What guest-kernel/config/ asks of this version of Linux.
    pub(crate) fn requested(
        sources: &Sources,
        fragments: &[&str],
        linux: Version,
    ) -> Result<Self, Error> {
        let mut options = Self::default();
        for line in requested_lines(sources, fragments)? {
            if line.rsplit_once(" # ").is_none_or(|(_, comment)| linux.meets(comment)) {
                options.merge(&line);
            }
        }
        Ok(options)
    }

    /// What the user asks for. Each argument is `NAME=VALUE`, a fragment's path, or `NAME` for
    /// `NAME=y`. A name needs no `CONFIG_`, and a string no quotes.
    pub(crate) fn from_arguments(arguments: &[String]) -> Result<Self, Error> {
        let mut options = Self::default();
        for argument in arguments {
            let invalid = |problem| Error::BadOption { argument: argument.clone(), problem };
            let (name, value) = argument.split_once('=').unwrap_or((argument, "y"));
            let name = name.strip_prefix("CONFIG_").unwrap_or(name);
            let line = format!("CONFIG_{name}={}", quoted(value));
            if Path::new(argument).is_file() {
                options.merge(&read_fragment(argument).map_err(invalid)?);
            } else if is_name(name)
                && !value.contains(char::is_control)
                && parse_line(&line).is_some()
            {
                options.merge(&line);
            } else {
                return Err(invalid("it is neither an option nor a file".into()));
            }
        }
        Ok(options)
    }

    /// Adds a fragment, whose values replace earlier ones.
    pub(crate) fn merge(&mut self, fragment: &str) {
        for (name, value) in fragment.lines().filter_map(parse_line) {
            self.0.retain(|(earlier, _)| earlier != name);
            self.0.push((name.to_owned(), value.to_owned()));
        }
    }

    pub(crate) fn value(&self, name: &str) -> &str {
        self.0.iter().find(|(option, _)| option == name).map_or("n", |(_, value)| value)
    }

    /// Kconfig silently drops an option that is misspelt or lacks a dependency.
    /// The error lists each such option.
    pub(crate) fn check(&self, config: &str) -> Result<(), Vec<String>> {
        let mut actual = Self::default();
        actual.merge(config);
        let lost = self.0.iter().filter(|(name, value)| actual.value(name) != value);
        let lost = lost.map(|(name, value)| format!("{name}={value} (is {})", actual.value(name)));
        let lost: Vec<_> = lost.collect();
        if lost.is_empty() { Ok(()) } else { Err(lost) }
    }
}

/// The lines of guest-kernel/config/ that set an option, for any version of Linux.
/// x86_64.config applies unless arm64.config does.
pub(crate) fn requested_lines(sources: &Sources, fragments: &[&str]) -> Result<Vec<String>, Error> {
    let mut lines = Vec::new();
    let x86 = (!fragments.contains(&"arm64")).then_some(&"x86_64");
    for name in ["base"].iter().chain(x86).chain(fragments) {
        let fragment = sources.require(&format!("guest-kernel/config/{name}.config"))?;
        let fragment = String::from_utf8_lossy(fragment);
        lines.extend(fragment.lines().filter(|line| parse_line(line).is_some()).map(String::from));
    }
    Ok(lines)
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Puts back the quotes that a shell takes off a string.
fn quoted(value: &str) -> String {
    let is_hex = value.strip_prefix("0x").is_some_and(|it| u64::from_str_radix(it, 16).is_ok());
    let is_bare = ["y", "m", "n"].contains(&value) || is_hex || value.parse::<i64>().is_ok();
    if is_bare || value.starts_with('"') {
        return value.into();
    }
    format!("\"{}\"", value.replace('\\', r"\\").replace('"', "\\\""))
}

fn read_fragment(path: &str) -> Result<String, String> {
    let bytes = input::read(path.as_ref(), FRAGMENT_MAX).map_err(|cause| cause.to_string())?;
    // A comment may be in any encoding.
    let (text, _) = input::decode_lossy(&bytes);
    let is_valid =
        |line: &str| line.is_empty() || line.starts_with('#') || parse_line(line).is_some();
    match text.lines().position(|line| !is_valid(line.trim())) {
        Some(index) => Err(format!("line {} is not CONFIG_NAME=VALUE", index + 1)),
        None => Ok(text),
    }
}

fn parse_line(line: &str) -> Option<(&str, &str)> {
    let line = line.trim();
    let (name, value) = match line.strip_prefix('#') {
        Some(comment) => {
            let mut words = without_comment(comment).split_whitespace();
            (words.next()?, words.eq(["is", "not", "set"]).then_some("n")?)
        }
        None => line.split_once('=').and_then(|(name, rest)| Some((name, parse_value(rest)?)))?,
    };
    (name.starts_with("CONFIG_") && is_name(name)).then_some((name, value))
}

fn without_comment(text: &str) -> &str {
    text.split('#').next().unwrap_or_default().trim_end()
}

/// As in Kconfig, what follows the value does not count. But a second option is not dropped.
fn parse_value(text: &str) -> Option<&str> {
    let text = text.trim_start();
    let end = if text.starts_with('"') {
        let mut is_escaped = true;
        1 + text.find(|c| {
            let is_end = c == '"' && !is_escaped;
            is_escaped = c == '\\' && !is_escaped;
            is_end
        })?
    } else {
        text.find(|c: char| c.is_whitespace() || "#;,".contains(c)).unwrap_or(text.len())
    };
    let (value, rest) = text.split_at(end);
    let value = match &*value.to_ascii_lowercase() {
        "y" | "yes" => "y",
        "m" => "m",
        "n" | "no" => "n",
        _ => value,
    };
    (!without_comment(rest).contains("CONFIG_")).then_some(value)
}

impl fmt::Display for Options {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().try_for_each(|(name, value)| match value.as_str() {
            "n" => writeln!(formatter, "# {name} is not set"),
            _ => writeln!(formatter, "{name}={value}"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_values_win_and_comments_are_dropped() {
        let mut options = Options::default();
        options.merge("# why\nCONFIG_A=y\n# CONFIG_B=y would be slow\nCONFIG_C=\"x=1\"\n");
        options.merge("# CONFIG_A is not set\n");
        assert_eq!(options.to_string(), "CONFIG_C=\"x=1\"\n# CONFIG_A is not set\n");
    }

    #[test]
    fn what_follows_a_value_is_dropped() {
        for (line, value) in [
            ("CONFIG_A=y # why", "y"),
            ("CONFIG_A=m\t# not CONFIG_B=y", "m"),
            ("CONFIG_A=n#why", "n"),
            ("CONFIG_A=Yes // why", "y"),
            ("CONFIG_A=0x10 # why", "0x10"),
            (r#"CONFIG_A="a # \"b\\" # "why""#, r#""a # \"b\\""#),
            ("# CONFIG_A is not set # why", "n"),
            ("#\tCONFIG_A is\u{a0}not  set", "n"),
        ] {
            assert_eq!(parse_line(line), Some(("CONFIG_A", value)), "{line}");
        }
        for line in ["CONFIG_A=y CONFIG_B=y", "CONFIG_A=\"open", "# CONFIG_A is not set, and so"] {
            assert_eq!(parse_line(line), None, "{line}");
        }
    }

    #[test]
    fn arguments_are_options_or_files() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let parse = |text: &str, more: &[&str]| {
            std::fs::write(&file, text).unwrap();
            let arguments = file.path().to_str().into_iter().chain(more.iter().copied());
            Options::from_arguments(&arguments.map(Into::into).collect::<Vec<_>>())
        };
        let options = parse("\u{feff}CONFIG_A=m\r\n\r\n", &["B", "CONFIG_C=-x", "D=0x10", "E=n"]);
        let expected =
            "CONFIG_A=m\nCONFIG_B=y\nCONFIG_C=\"-x\"\nCONFIG_D=0x10\n# CONFIG_E is not set\n";
        assert_eq!(options.unwrap().to_string(), expected);
        for (text, more, words) in [
            ("# why\nA=y\n", "B", "line 2"),
            ("", "A=\"open", "neither"),
            ("", "absent.config", "neither"),
            ("", "A=y\nCONFIG_B=y", "neither"),
        ] {
            assert!(parse(text, &[more]).is_err_and(|error| error.to_string().contains(words)));
        }
    }

    #[test]
    fn a_comment_need_not_be_utf8() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, b"# gr\xfc\xdf\nCONFIG_A=y\n").unwrap();
        let options = Options::from_arguments(&[file.path().display().to_string()]).unwrap();
        assert_eq!(options.to_string(), "CONFIG_A=y\n");
    }

    #[test]
    fn every_option_that_did_not_take_is_named() {
        let mut options = Options::default();
        options.merge("CONFIG_A=y\nCONFIG_B=y\nCONFIG_C=n\nCONFIG_D=n\nCONFIG_E=8\n");
        let Err(lost) = options.check("CONFIG_A=y\nCONFIG_C=y\nCONFIG_E=4\n") else {
            panic!("the check passed");
        };
        assert_eq!(lost, ["CONFIG_B=y (is n)", "CONFIG_C=n (is y)", "CONFIG_E=8 (is 4)"]);
    }
}
