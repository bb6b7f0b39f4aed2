// SPDX-License-Identifier: MIT OR Apache-2.0

//! Runs one function in a KVM virtual machine of its own: a *virtine*.
//!
//! ```no_run
//! use virtine::{Error, virtine};
//!
//! #[virtine]
//! fn longest(text: &str) -> String {
//!     text.split(' ').max_by_key(|word| word.len()).unwrap().to_owned()
//! }
//!
//! #[virtine(time_limit = std::time::Duration::from_millis(50))]
//! fn spin() {
//!     loop {}
//! }
//!
//! assert_eq!(longest("an isolated call")?, "isolated");
//! assert!(matches!(spin(), Err(Error::TimedOut(_))));
//! # Ok::<(), Error>(())
//! ```
//!
//! The VM holds a fresh copy of the program and its libraries, stopped just before `main`. So the
//! function can call whatever the program links, and sees none of its live data. Every call starts
//! from that same snapshot, and reaches the outside only through what [`Grants`] allow.
//!
//! [`Pool`] is the same without the macro, for the functions of any [`Image`]. An [`Instance`] keeps a
//! virtine's state between calls. [`spawn`] makes a call a future, which can be cancelled, and
//! [`backtrace()`] says where a call has failed.
//!
//! # What it takes from the process
//!
//! One descriptor for `/dev/kvm`, one for each pool and two for each VM; one thread that enforces
//! time limits, one for each pool with [`Reset::Background`], and one for each running [`Task`]; a `pthread_atfork` handler
//! that counts forks; and a constructor that notes which file each library came from. It uses no
//! signal, and leaves the host's panic hook alone.

#![cfg_attr(
    not(feature = "macros"),
    allow(dead_code, reason = "only `#[virtine]` uses some parts")
)]

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("virtines need KVM on x86-64 Linux");

mod abi;
mod address;
mod backtrace;
mod call;
#[cfg(feature = "macros")]
mod call_site;
mod cancel;
mod error;
mod fork;
mod guest;
mod heap;
mod hypercall;
mod image;
mod machine;
#[cfg(feature = "macros")]
mod nested;
mod options;
mod pool;
#[cfg(feature = "macros")]
mod serve;
mod start_up;
mod stdout;
mod task;
#[cfg(feature = "macros")]
mod wire;

pub use abi::Hypercall;
pub use backtrace::{Backtrace, Frame, backtrace};
pub use call::Arg;
pub use cancel::Cancellation;
pub use error::{Error, Result};
pub use guest::{hypercall, is_inside};
pub use hypercall::{Grants, Request};
#[doc(hidden)]
pub use image::keep_loaded;
pub use image::{Function, Image, ImageError};
pub use machine::check_host;
#[cfg(feature = "macros")]
pub use nested::Nested;
pub use options::{Options, Reset};
pub use pool::{Instance, Pool};
pub use task::{Task, spawn};
/// Makes every call of a function run in a VM of its own.
///
/// `fn f(…) -> T` becomes `fn f(…) -> virtine::Result<T>`. Beside it stand
/// `f::with(&mut grants, …)`, which may make the hypercalls in [`Grants`], and `f::native(…)`, the
/// function as written.
///
/// Arguments and the result are copied, and need serde's `Serialize` and `Deserialize`. An argument
/// may also be a reference to such a type, to a slice or to `str`. A `&mut` argument is copied back
/// if the call succeeds. A value that serde would change, as by skipping a field, is
/// [`Error::Encoding`]. Derive `PartialEq` or `Debug` for your types, by which a copy is checked.
///
/// The attribute takes the settings of [`Options`], where `init` names a `fn()`. Functions with
/// equal settings share a pool, which their first call starts.
///
/// ```no_run
/// use std::sync::OnceLock;
/// use virtine::{Grants, virtine};
///
/// static SQUARES: OnceLock<Vec<u64>> = OnceLock::new();
///
/// fn tabulate() {
///     SQUARES.get_or_init(|| (0..1000).map(|n| n * n).collect());
/// }
///
/// #[virtine(memory = 1 << 20, init = tabulate)]
/// fn square_all(numbers: &mut [u64]) {
///     println!("squaring {} numbers", numbers.len());
///     for number in numbers {
///         *number = SQUARES.get().unwrap()[*number as usize];
///     }
/// }
///
/// let mut numbers = [2, 3];
/// square_all::with(Grants::new().write(std::io::stdout()), &mut numbers)?;
/// assert_eq!(numbers, [4, 9]);
/// # Ok::<(), virtine::Error>(())
/// ```
#[cfg(feature = "macros")]
pub use virtine_macros::virtine;

/// What `#[virtine]` expands to. Not for direct use.
#[cfg(feature = "macros")]
#[doc(hidden)]
pub mod __private {
    pub use crate::call_site::CallSite;
    pub use crate::nested::is_plain_call;
    pub use crate::serve::{Call, Reply, abort_call};
    pub use crate::wire::{Fallback, Probe, Traits, copy_back};
}
