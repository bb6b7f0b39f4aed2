// SPDX-License-Identifier: MIT OR Apache-2.0

//! The host's container runtimes, which a guest sees too.

use std::env;
use std::path::{self, PathBuf};

use fclab_util::text::printable;

/// Names the one runtime to use.
const VARIABLE: &str = "FCLAB_CONTAINER_RUNTIME";
/// crun starts a container in a fraction of runc's time.
const RUNTIMES: [&str; 2] = ["crun", "runc"];

/// Those to try, in order, or why there is none.
pub fn runtimes() -> Result<Vec<PathBuf>, String> {
    let find = |name: &_| {
        // Debian has runc where only root's PATH leads.
        let found = which::which(name).or_else(|_| which::which_in(name, Some("/usr/sbin"), "."));
        path::absolute(found.ok()?).ok()
    };
    if let Some(name) = env::var_os(VARIABLE).filter(|it| !it.is_empty()) {
        let problem = || format!("{VARIABLE} is {name:?}, which is no program; name crun or runc");
        return find(name.as_os_str()).map(|it| vec![it]).ok_or_else(|| printable(problem()));
    }
    let found: Vec<_> = RUNTIMES.iter().filter_map(|name| find(name.as_ref())).collect();
    if found.is_empty() {
        Err("neither crun nor runc is installed; install one".into())
    } else {
        Ok(found)
    }
}
