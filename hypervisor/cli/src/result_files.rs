// SPDX-License-Identifier: MIT OR Apache-2.0

//! The result files of a long run, which are whole at every moment.

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use fclab_campaign::Report;
use fclab_campaign::search::SearchReport;
use fclab_util::output::{Error, Output};

use crate::vm_args::VmArgs;

/// At most so much is lost to `SIGKILL`, while writing takes under a twentieth of the time.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(1);

/// Results that can be written before they are complete.
pub trait Results {
    fn json(&self, is_complete: bool) -> String;
    fn junit(&self, is_complete: bool) -> io::Result<Vec<u8>>;
}

macro_rules! results {
    ($($report:ty),*) => {$(
        impl Results for $report {
            fn json(&self, is_complete: bool) -> String {
                self.json(is_complete)
            }

            fn junit(&self, is_complete: bool) -> io::Result<Vec<u8>> {
                self.junit(is_complete)
            }
        }
    )*};
}
results!(Report, SearchReport);

#[derive(Clone, Copy)]
enum Format {
    Json,
    Junit,
}

pub struct Files {
    files: Vec<(Format, Output)>,
    /// Until then the files are those of an earlier run, and stay as they are.
    has_started: bool,
    next_checkpoint: Instant,
}

impl Files {
    /// Refuses a bad path, and changes no file.
    pub fn claim(vm: &VmArgs, junit: Option<&Path>) -> Result<Self, Error> {
        let json = vm.claim_results()?.into_iter().map(|file| (Format::Json, file));
        let junit = junit.map(Output::claim).transpose()?;
        let files = json.chain(junit.map(|file| (Format::Junit, file))).collect();
        Ok(Self { files, has_started: false, next_checkpoint: Instant::now() })
    }

    /// From here on, the files are this run's.
    pub fn start(&mut self, report: &dyn Results) -> Result<(), Error> {
        self.files.iter().try_for_each(|(_, file)| file.set_aside())?;
        self.has_started = true;
        self.checkpoint(report);
        Ok(())
    }

    /// Saves the results so far. What fails here is reported by the last write.
    pub fn checkpoint(&mut self, report: &dyn Results) {
        let started = Instant::now();
        if started >= self.next_checkpoint {
            for (format, file) in self.files.iter().filter(|(_, file)| file.is_regular()) {
                let _ = save(*format, file, report, false);
            }
            self.next_checkpoint = started + CHECKPOINT_INTERVAL.max(20 * started.elapsed());
        }
    }

    pub fn write(&self, report: &dyn Results, is_complete: bool) -> Result<(), Error> {
        let files = self.files.iter().filter(|_| self.has_started);
        let saved = files.map(|(format, file)| save(*format, file, report, is_complete));
        saved.fold(Ok(()), Result::and)
    }
}

fn save(
    format: Format,
    file: &Output,
    report: &dyn Results,
    is_complete: bool,
) -> Result<(), Error> {
    match format {
        Format::Json => file.write(format!("{}\n", report.json(is_complete))),
        Format::Junit => file.write(report.junit(is_complete).map_err(Error::at(file.path()))?),
    }
}
