// SPDX-License-Identifier: MIT OR Apache-2.0
//! Benchmark results: their format, their statistics and their comparison.
//!
//! ```
//! use fclab_results::{Folder, Measurement, Results, Status, Suite, engine, unit};
//!
//! let mut results = Results::default();
//! results.host.cpu = "AMD EPYC 9B14".into();
//! results.suites.push(Suite::new("calls", Status::Passed));
//! let samples = vec![710.0, 700.0, 705.0];
//! let time = Measurement::new("calls", "noop/syscall", engine::QEMU, unit::NS, samples)?;
//! assert!(time.emulated && time.median == 705.0);
//! results.results.push(time.with_variant("pti=on"));
//!
//! let folder = tempfile::tempdir()?;
//! Folder::claim(folder.path())?.save(&results)?; // results.json and results.csv
//! assert_eq!(Results::load(folder.path())?, results);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Names
//!
//! A result is identified by its suite, name, variant, engine and unit. Names are paths. Reports
//! draw these as figures, and show every other result in a plain table.
//!
//! | suite | names |
//! | --- | --- |
//! | `calls` | `OPERATION/MECHANISM`. Operations: `noop`, `copy64`, `copy64-nt`. Mechanisms: `function`, `vdso`, `fastcall`, `syscall`, `ioctl`, `io_uring` |
//! | `control` | `register/plain`, `register/mappings`, `remove/plain`, `remove/mappings`; `fork/off`, `fork/0`, `fork/100`, and the same for `vfork` |
//! | `syscall-cost` | `getpid`, `close`, and `copy/BUFFER-BYTES`, which is the cost of copying one MiB |
//! | `isolation` | `work/MECHANISM/ROUNDS`. Mechanisms: `native`, `fastcall`, `syscall`, `virtine-pooled`, `virtine-cold`, `thread`, `process`, `container-reused`, `container-cold`. Also `virtine/…` and `apps/…` |
//! | `function` | `NAME/WAY`, where [`Results::function`] has the name and the ways |
//! | `vmm` | `boot/fclab`, `boot/microvm`, `memory/fclab`, `memory/microvm`, `exit` |
//!
//! The variant says how the guest was booted: `default`, `pti=on`, `nopti`, `mitigations=off`, or
//! `stock` for an unpatched kernel. The rows that a figure sets side by side share their variant,
//! so `fork/off` has the variant `default`. Every result is a cost, unless it has
//! [`Measurement::higher_is_better`].

mod comparability;
mod compare;
mod csv_file;
mod error;
mod file;
mod folder;
mod function;
mod measurement;
mod permutation;
mod rounds;
mod run;
mod secrets;
pub mod stats;
mod verdict;

pub use compare::{Change, Comparison, compare};
pub use error::Error;
pub use file::{CSV_FILE, JSON_FILE, MAX_FILE_BYTES};
pub use folder::Folder;
pub use function::{Function, Way};
pub use measurement::{
    DEFAULT_VARIANT, ENOUGH_BOOTS, Key, Measurement, Noise, PER_ITERATION, Target, engine, unit,
};
pub use run::{Guest, Host, Results, Status, Suite};
pub use secrets::Secrets;
pub use verdict::{DEFAULT_ROUNDS, Estimate, Gate, Verdict};
