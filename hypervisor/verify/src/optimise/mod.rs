// SPDX-License-Identifier: MIT OR Apache-2.0

//! Makes a function shorter, and easier to check. Unlike a C compiler, it assumes nothing about what
//! the function does not do: what the checks must see stays in it.
//!
//! [`prepare`] runs before the checks, so safety does not rest on it.

mod atomics;
mod clean;
mod duplicate;
mod finish;
mod fold;
mod forward;
mod places;
mod promote;
mod regions;
mod simplify;
mod sink;
mod ssa;

pub use self::finish::finish;
pub use self::regions::separate;
use self::simplify::simplify;
use crate::error::flaw;
use crate::ir::Code;
use crate::memory::Memory;
use crate::source::Result;

const SIZE_MAX: usize = 8192;
/// How often a pass may run. Each run goes one level deeper, of pointers, of loops or of conditions.
const ROUNDS_MAX: usize = 6;

/// Changes the code, and says whether it did. It may leave variables that are set in several places.
type Pass = fn(&mut Code, &Memory) -> Result<bool>;

pub fn prepare(code: &mut Code, memory: &mut Memory) -> Result<()> {
    ssa::build(code)?;
    simplify(code, memory, false)?;
    let mut run = |passes: &[Pass], rounds| -> Result<()> {
        for _ in 0..rounds {
            let mut has_changed = false;
            for pass in passes {
                if pass(code, memory)? {
                    has_changed = true;
                    ssa::build(code)?;
                    simplify(code, memory, false)?;
                }
            }
            check_size(code, 8 * SIZE_MAX)?;
            if !has_changed {
                break;
            }
        }
        Ok(())
    };
    run(&[promote::promote], ROUNDS_MAX)?;
    run(
        &[duplicate::thread, duplicate::unroll, promote::promote, forward::forward, sink::sink],
        ROUNDS_MAX,
    )?;
    run(&[duplicate::rotate, forward::forward, atomics::find_bits], 1)?;
    run(&[duplicate::thread, duplicate::returns], 2)?;
    check_size(code, SIZE_MAX)?;
    clean::split_edges(code);
    memory.lay_out_stack(&code.objects())
}

fn check_size(code: &Code, most: usize) -> Result<()> {
    let size: usize = code.blocks.iter().map(|it| it.size() + it.parameters.len()).sum();
    if size > most {
        let flaw = flaw!(
            Size,
            "it has {size} operations once every call is inlined; the limit is {SIZE_MAX}"
        );
        return Err((0, flaw));
    }
    Ok(())
}
