// SPDX-License-Identifier: MIT OR Apache-2.0

//! A console's output, as lines that are safe to show.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::mem;

use fclab_util::output::Output;
use fclab_util::text::printable;
use tracing::warn;

use crate::options::ConsoleEcho;
use crate::sinks::Tail;

/// Enough for an oops with its registers and call trace, and the panic after it.
const LINES_KEPT: usize = 100;
const LINE_MAX: usize = 2048;

/// Keeps the last lines, and copies each to files and to stderr if asked.
#[derive(Default)]
pub struct Log {
    unfinished: Vec<u8>,
    last: VecDeque<String>,
    outputs: Vec<Output>,
    files: Vec<File>,
    echo: Option<ConsoleEcho>,
    /// For the clients of the VM.
    pub tail: Option<Tail>,
    /// Nobody reads the stderr that it echoes to.
    pub has_lost_reader: bool,
}

impl Log {
    pub fn new(echo: Option<ConsoleEcho>, outputs: Vec<Output>) -> Self {
        Self { outputs, echo, ..Self::default() }
    }

    /// Starts the files.
    pub fn open(&mut self) -> Result<(), fclab_util::output::Error> {
        self.files = self.outputs.iter().map(Output::stream).collect::<Result<_, _>>()?;
        Ok(())
    }

    /// Takes more output, and shows each line that it completes to `watch`.
    pub fn push(&mut self, bytes: &[u8], mut watch: impl FnMut(&str)) {
        for &byte in bytes {
            if byte != b'\n' && byte != b'\r' {
                self.unfinished.push(byte);
            }
            if byte == b'\n' || self.unfinished.len() == LINE_MAX {
                self.end_line(&mut watch);
            }
        }
    }

    /// Ends the line that the writer broke off.
    pub fn flush(&mut self) {
        if !self.unfinished.is_empty() {
            self.end_line(|_| {});
        }
    }

    /// The text of the line that is still being written.
    pub fn unfinished(&self) -> String {
        printable(&self.unfinished)
    }

    fn end_line(&mut self, mut watch: impl FnMut(&str)) {
        let line = printable(mem::take(&mut self.unfinished));
        watch(&line);
        let echoed = self.echo.map_or(Ok(()), |echo| echo(&line));
        if echoed.is_err_and(|it| it.kind() == ErrorKind::BrokenPipe) {
            self.has_lost_reader = true;
        }
        let with_end = format!("{line}\n");
        // A tail takes all that it is given.
        let _ = self.tail.as_mut().map(|tail| tail.write_all(with_end.as_bytes()));
        self.files.retain_mut(|file| {
            let written = file.write_all(with_end.as_bytes());
            written.map_err(|error| warn!("a log file ends early: {error}")).is_ok()
        });
        if self.last.len() == LINES_KEPT {
            self.last.pop_front();
        }
        self.last.push_back(line);
    }

    /// Forgets the last lines, since they are not the past of the guest as it is now.
    pub fn forget(&mut self) {
        self.flush();
        self.last.clear();
    }

    /// The last lines that the user has not seen.
    pub fn unseen(&self) -> Vec<String> {
        self.last.iter().filter(|line| self.echo.is_none() && !line.is_empty()).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_keeps_only_the_end() {
        let mut log = Log::new(None, Vec::new());
        log.push(&vec![b'x'; 500 * LINE_MAX], |_| {});
        log.push(b"one\r\ntw", |_| {});
        log.push(b"o\x1b", |_| {});
        log.flush();
        let lines = log.unseen();
        assert_eq!(lines.len(), LINES_KEPT);
        assert_eq!(lines[LINES_KEPT - 2..], ["one", "two\\u{1b}"]);
    }
}
