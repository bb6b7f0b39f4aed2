// SPDX-License-Identifier: MIT OR Apache-2.0

//! Progress on stderr: a line that changes on a terminal, a line now and then anywhere else.

use std::time::{Duration, Instant};

use fclab_campaign::search::SearchReport;
use indicatif::{ProgressBar, ProgressStyle};

use super::text;
use crate::log::notice;

const INTERVAL: Duration = Duration::from_millis(100);
const PLAIN_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Progress {
    /// With the time of the last update.
    line: Option<(ProgressBar, Instant)>,
}

impl Progress {
    pub fn update(&mut self, report: &SearchReport) {
        // Until then, the command's own output is all that there is to see.
        if report.time_ms < 500 {
            return;
        }
        let (bar, last) = self.line.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{spinner} {wide_msg}");
            (
                ProgressBar::new_spinner()
                    .with_style(style.unwrap_or(ProgressStyle::default_spinner())),
                Instant::now(),
            )
        });
        if last.elapsed() >= if bar.is_hidden() { PLAIN_INTERVAL } else { INTERVAL } {
            let state = format!(
                "{} s, {}: {}",
                report.time_ms / 1000,
                text::findings(report),
                text::work(report)
            );
            if bar.is_hidden() {
                notice(state)
            } else {
                bar.set_message(state)
            }
            *last = Instant::now();
        }
    }

    /// Lets `print` write without mixing with the line.
    pub fn beside(&self, print: impl FnOnce()) {
        match &self.line {
            Some((bar, _)) => bar.suspend(print),
            None => print(),
        }
    }

    pub fn finish(&mut self) {
        self.line.take().inspect(|(bar, _)| bar.finish_and_clear());
    }
}
