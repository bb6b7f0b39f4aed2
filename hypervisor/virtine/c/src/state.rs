// SPDX-License-Identifier: MIT OR Apache-2.0

//! The virtine of a policy that has `VIRTINE_STATEFUL`.

use std::sync::{Arc, Mutex};

use virtine::Instance;

use crate::failure::{Code, Failure};
use crate::pools::Known;

/// With its pool, which is not evicted while the virtine lives.
#[derive(Default)]
pub struct State(Mutex<(Instance, Option<Arc<Known>>)>);

impl State {
    /// Makes `call` run in this virtine. It never waits: the other call may be the caller's own, or
    /// that of a thread which `fork` has left behind.
    pub fn run<T>(
        &self,
        pool: &Arc<Known>,
        call: impl FnOnce() -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let Ok(mut state) = self.0.try_lock() else {
            let why = "a virtine that keeps its state takes one call at a time; use a lock, or a \
                       policy for each thread";
            return Err(Failure::new(Code::Failed, why));
        };
        state.1.get_or_insert_with(|| pool.clone());
        state.0.run(call)
    }
}
