// SPDX-License-Identifier: MIT OR Apache-2.0
//! Kconfig fragments, and whether a `.config` honours them.

use std::fmt;

use crate::{Error, Sources};

/// Option names and values, in order. An option that is not set has the value `n`.
#[derive(Default)]
pub(crate) struct Options(Vec<(String, String)>);

impl Options {
    /// What guest-kernel/config/ asks for.
    pub(crate) fn requested(sources: &Sources, debug: bool) -> Result<Self, Error> {
        let mut options = Self::default();
        for name in ["base"].into_iter().chain(debug.then_some("debug")) {
            let fragment = sources.require(&format!("guest-kernel/config/{name}.config"))?;
            options.merge(&String::from_utf8_lossy(fragment));
        }
        Ok(options)
    }

    /// Adds a fragment, whose values replace earlier ones.
    fn merge(&mut self, fragment: &str) {
        for (name, value) in fragment.lines().filter_map(parse_line) {
            self.0.retain(|(earlier, _)| earlier != name);
            self.0.push((name.to_owned(), value.to_owned()));
        }
    }

    pub(crate) fn value(&self, name: &str) -> &str {
        self.0.iter().find(|(option, _)| option == name).map_or("n", |(_, value)| value)
    }

    /// Kconfig silently drops an option that is misspelt or lacks a dependency.
    pub(crate) fn check(&self, config: &str) -> Result<(), Error> {
        let mut actual = Self::default();
        actual.merge(config);
        let lost = self.0.iter().filter(|(name, value)| actual.value(name) != value);
        let lost: Vec<_> = lost
            .map(|(name, value)| format!("{name}={value} (is {})", actual.value(name)))
            .collect();
        if lost.is_empty() { Ok(()) } else { Err(Error::Options(lost)) }
    }
}

fn parse_line(line: &str) -> Option<(&str, &str)> {
    let line = line.trim();
    let (name, value) = match line.strip_prefix("# ") {
        Some(comment) => (comment.strip_suffix(" is not set")?, "n"),
        None => line.split_once('=')?,
    };
    name.starts_with("CONFIG_").then_some((name, value))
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
    fn every_option_that_did_not_take_is_named() {
        let mut options = Options::default();
        options.merge("CONFIG_A=y\nCONFIG_B=y\nCONFIG_C=n\nCONFIG_D=n\nCONFIG_E=8\n");
        let Err(Error::Options(lost)) = options.check("CONFIG_A=y\nCONFIG_C=y\nCONFIG_E=4\n")
        else {
            panic!("the check passed");
        };
        assert_eq!(lost, ["CONFIG_B=y (is n)", "CONFIG_C=n (is y)", "CONFIG_E=8 (is 4)"]);
    }
}
