// SPDX-License-Identifier: MIT OR Apache-2.0

//! A pool for each set of limits, and for each library that `dlopen` has loaded.

use std::sync::{Arc, Mutex, PoisonError};

use virtine::{Function, Image, Options, Pool, Result};

use crate::guest;
use crate::lock::without_fork;

/// A program may compute its limits anew for each call.
const MAX_FOR_ONE_IMAGE: usize = 8;
/// It may also load and unload libraries for ever.
const MAX_IN_ALL: usize = 64;

pub struct Known {
    options: Options,
    pub pool: Pool,
    /// Where each call begins.
    pub enter: Function,
}

/// The most recently used comes last.
static POOLS: Mutex<Vec<Arc<Known>>> = Mutex::new(Vec::new());

fn with_pools<T>(work: impl FnOnce(&mut Vec<Arc<Known>>) -> T) -> T {
    without_fork(|| work(&mut POOLS.lock().unwrap_or_else(PoisonError::into_inner)))
}

/// The pool for the function that the host has at `entry`.
pub fn find(options: &Options, entry: *const ()) -> Result<Arc<Known>> {
    let look_up = |pools: &mut Vec<Arc<Known>>| {
        let place = pools.iter().rposition(|it| it.options == *options && it.pool.is_for(entry))?;
        pools[place..].rotate_left(1);
        pools.last().cloned()
    };
    if let Some(known) = with_pools(look_up) {
        return Ok(known);
    }
    // Outside the lock, so that other pools' calls go on meanwhile.
    let image = without_fork(|| Image::own_with(entry))?;
    let init = image.function_at(guest::prepare as *const ())?;
    let enter = image.function_at(guest::enter as *const ())?;
    let pool = Pool::new(&image, options.clone().init(init))?;
    let new = Arc::new(Known { options: options.clone(), pool, enter });
    let (known, _evicted) = with_pools(|pools| match look_up(pools) {
        Some(of_another_thread) => (of_another_thread, None),
        None => {
            pools.push(new.clone());
            (new.clone(), evict(pools, entry))
        }
    });
    Ok(known)
}

/// Takes out the oldest that is not in use, if there are too many.
fn evict(pools: &mut Vec<Arc<Known>>, entry: *const ()) -> Option<Arc<Known>> {
    let is_full = pools.len() > MAX_IN_ALL;
    let counts = |known: &Known| is_full || known.pool.is_for(entry);
    if pools.iter().filter(|it| counts(it)).count() <= MAX_FOR_ONE_IMAGE {
        return None;
    }
    let oldest = pools.iter().position(|it| counts(it) && Arc::strong_count(it) == 1)?;
    Some(pools.remove(oldest))
}
