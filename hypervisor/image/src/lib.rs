// SPDX-License-Identifier: MIT OR Apache-2.0
//! Builds the guest kernel, its providers and the C guest programs into a cache.
//!
//! The guest's sources are embedded in this crate, so a binary needs no checkout.
//!
//! ```no_run
//! use fclab_image::{Cache, Recipe};
//!
//! let image = Cache::locate()?.kernel(&Recipe::default())?;
//! println!("Linux {} is at {}", image.release(), image.bzimage().display());
//! # Ok::<(), fclab_image::Error>(())
//! ```
//!
//! The cache has two halves. *Work folders* are mutable, locked, and make rebuilds incremental.
//! *Stores* hold immutable results under a hash of their inputs, and are read without a lock.

mod base;
mod bundled;
mod cache;
mod copies;
mod cross_rust;
mod custom;
mod download;
mod error;
mod files;
mod image;
mod kbuild;
mod kconfig;
mod key;
mod location;
mod lock;
mod mirror;
mod module;
mod packages;
mod patching;
mod places;
mod prerequisites;
mod privacy;
mod programs;
mod progress;
mod recovery;
mod runner;
mod select;
mod series;
mod sources;
mod store;
mod template;
mod tree;
mod version;
mod workdir;

pub use base::Recipe;
pub use cache::{Cache, CacheEntry, Cleaning, InstalledModules, missing_prerequisites};
pub use custom::CustomKernel;
pub use download::{PINNED_RELEASE, set_download_prompt};
pub use error::Error;
pub use fclab_arch::Arch;
pub use image::Image;
pub use kbuild::is_clean_tree;
pub use packages::{DEBIAN_SOURCE, Prerequisite, install_command};
pub use progress::PROGRESS;
pub use series::{BASE_TAG, Export, Series};
pub use sources::Sources;
pub use template::new_provider;
pub use tree::WorkTree;
