// SPDX-License-Identifier: MIT OR Apache-2.0
//! Versions of Linux, and the conditions on them that options and patches can carry.

use std::fmt;
use std::path::Path;

use fclab_arch::Arch;

use crate::{Error, files};

/// `VERSION` and `PATCHLEVEL`. Stable updates do not count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Version(pub(crate) u32, pub(crate) u32);

impl Version {
    /// The oldest that guest-kernel/ fits, and that of the default source.
    pub(crate) const OLDEST: Self = Self(6, 12);

    /// What the top Makefile of `tree` says.
    pub(crate) fn of(tree: &Path) -> Option<Self> {
        Self::in_makefile(&files::read_text(&tree.join("Makefile")).ok()?)
    }

    /// The version to build `tree` as, which is the oldest if its Makefile names none.
    pub(crate) fn of_or_oldest(tree: &Path) -> Self {
        Self::of(tree).unwrap_or(Self::OLDEST)
    }

    pub(crate) fn in_makefile(makefile: &str) -> Option<Self> {
        let variable = |wanted| {
            let mut assignments = makefile.lines().filter_map(|line| line.split_once('='));
            assignments.find(|(name, _)| name.trim() == wanted)?.1.trim().parse().ok()
        };
        Some(Self(variable("VERSION")?, variable("PATCHLEVEL")?))
    }

    /// Only x86's patches follow later versions.
    pub(crate) fn require_port_to(self, arch: Arch) -> Result<(), Error> {
        match arch.is_native() || self == Self::OLDEST {
            true => Ok(()),
            false => Err(Error::NotPorted { arch, linux: self.to_string() }),
        }
    }

    /// Whether `before X.Y` or `since X.Y` holds. Other text is no condition, and so holds.
    pub(crate) fn meets(self, condition: &str) -> bool {
        let test = || {
            let (word, version) = condition.trim().split_once(' ')?;
            let (major, minor) = version.split_once('.')?;
            let is_before = self < Self(major.parse().ok()?, minor.parse().ok()?);
            [("before", is_before), ("since", !is_before)].into_iter().find(|it| it.0 == word)
        };
        test().is_none_or(|(_, holds)| holds)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}.{}", self.0, self.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conditions_compare_numbers_and_not_text() {
        let meets = |condition| {
            [Version(6, 9), Version(6, 16), Version(7, 0)].map(|it| it.meets(condition))
        };
        assert_eq!(meets("before 6.16"), [true, false, false]);
        assert_eq!(meets(" since 6.16"), [false, true, true]);
        assert_eq!(meets("since it is cheap"), [true; 3]);
    }
}
