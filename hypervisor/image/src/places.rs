// SPDX-License-Identifier: MIT OR Apache-2.0
//! Where the whole files of a fastcall-lab checkout are in a Linux tree.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::Sources;
use crate::custom::PROVIDERS;
use crate::files::Contents;

pub(crate) const SELFTESTS: &str = "tools/testing/selftests/fastcall";
/// Builds the selftests without Linux. A tree gets kselftest's kind of Makefile, from the overlay.
pub(crate) const OWN_MAKEFILE: &str = "guest-user/selftests/Makefile";

/// Paths in the checkout and in the tree. The first match counts.
const PLACES: [(&str, &str); 4] = [
    ("guest-user/include/fastcall.h", "tools/testing/selftests/fastcall/lib/fastcall.h"),
    ("guest-user/selftests", SELFTESTS),
    ("guest-kernel/providers", PROVIDERS),
    ("guest-kernel/overlay", ""),
];

fn moved(path: &Path, from: &str, to: &str) -> Option<PathBuf> {
    Some(Path::new(to).components().chain(path.strip_prefix(from).ok()?.components()).collect())
}

/// Where a file of the checkout goes, if it goes into a tree.
pub(crate) fn in_tree(path: &Path) -> Option<PathBuf> {
    let place = PLACES.iter().find_map(|(ours, theirs)| moved(path, ours, theirs));
    place.filter(|_| path != Path::new(OWN_MAKEFILE))
}

/// Where a file of a tree is in `checkout`, or else where it belongs.
pub(crate) fn in_checkout(path: &Path, checkout: &Sources) -> PathBuf {
    let places = PLACES.iter().filter_map(|(ours, theirs)| moved(path, theirs, ours));
    let places: Vec<_> = places.filter(|it| in_tree(it).is_some()).collect();
    let present = places.iter().find(|it| checkout.get(it).is_some());
    present.or(places.first()).cloned().unwrap_or_default()
}

/// All that `checkout` has for a tree, by the paths there.
pub(crate) fn whole_files(checkout: &Sources) -> BTreeMap<PathBuf, &Contents> {
    checkout.files().filter_map(|(path, contents)| Some((in_tree(path)?, contents))).collect()
}
