// SPDX-License-Identifier: MIT OR Apache-2.0
//! Progress on stderr: a bar on a terminal, a few plain lines anywhere else.

use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

const PLAIN_INTERVAL: Duration = Duration::from_secs(30);

/// Prints a line. A closed stderr is no reason to stop a build, so errors are dropped.
pub(crate) fn notice(text: &str) {
    let _ = writeln!(io::stderr(), "fclab: {text}");
}

/// One step of a build.
pub(crate) struct Progress {
    title: String,
    bar: ProgressBar,
    /// A folder of copies, and the folder of their originals.
    copies: Option<[String; 2]>,
}

impl Progress {
    /// A step of unknown length.
    pub(crate) fn new(title: &str) -> Self {
        Self::start(title, ProgressBar::no_length(), "{spinner} {prefix} {elapsed} {wide_msg}")
    }

    /// A step that compiles about `total` files, of which `done` are compiled already.
    pub(crate) fn estimated(title: &str, done: u64, total: u64) -> Self {
        let bar = ProgressBar::new(total).with_position(done.min(total - 1));
        Self::start(title, bar, "{spinner} {prefix} [{bar:24}] {percent}% {elapsed} {wide_msg}")
    }

    fn start(title: &str, bar: ProgressBar, template: &str) -> Self {
        if bar.is_hidden() {
            notice(title);
        } else {
            if let Ok(style) = ProgressStyle::with_template(template) {
                bar.set_style(style.progress_chars("=> "));
            }
            bar.set_prefix(title.to_owned());
            bar.enable_steady_tick(Duration::from_millis(120));
        }
        Self { title: title.to_owned(), bar, copies: None }
    }

    /// Has diagnostics name the files in `original`, which are the ones to edit.
    pub(crate) fn of_copy(&mut self, copy: &Path, original: &Path) {
        self.copies = Some([copy, original].map(|dir| format!("{}/", dir.display())));
    }

    pub(crate) fn title(&self) -> &str {
        &self.title
    }

    /// A function to feed with each line of the tool's ordinary output.
    pub(crate) fn follower(&self) -> impl FnMut(&[u8]) {
        let mut reported = Instant::now();
        move |line| {
            let line = String::from_utf8_lossy(line);
            let compiled = line.starts_with("  CC ") || line.starts_with("  AS ");
            // The length is a guess, so the bar stops short of full until the step ends.
            if compiled && self.bar.length().is_none_or(|total| self.bar.position() + 1 < total) {
                self.bar.inc(1);
            }
            self.bar.set_message(line.trim().to_owned());
            if self.bar.is_hidden() && reported.elapsed() >= PLAIN_INTERVAL {
                reported = Instant::now();
                self.report();
            }
        }
    }

    fn report(&self) {
        let done = self.bar.position();
        let amount = match self.bar.length() {
            Some(total) => format!("about {}%", 100 * done / total),
            None => format!("{done} files"),
        };
        notice(&format!("{}: {amount} after {} s", self.title, self.bar.elapsed().as_secs()));
    }

    /// Shows a line of the tool's diagnostics, byte for byte but for the paths of copies.
    pub(crate) fn pass_on(&self, line: &[u8]) {
        let renamed = self.copies.as_ref().zip(str::from_utf8(line).ok());
        let renamed = renamed.map(|([copy, original], line)| line.replace(copy, original));
        let line = renamed.as_ref().map_or(line, String::as_bytes);
        let _ = self.bar.suspend(|| io::stderr().write_all(line));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
