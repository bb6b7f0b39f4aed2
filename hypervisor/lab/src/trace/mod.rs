// SPDX-License-Identifier: MIT OR Apache-2.0

//! Records the fastcalls of a running guest.

pub mod format;

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::Duration;
use std::{io, thread};

use fclab_probe::{Call, Control, Error, Kernel, TargetError, TraceOptions, Tracer};
use tracing::warn;

use crate::{Connection, Failure, GuestCommand, Output, Vm, VmState};

/// How soon the tracer notices that it should end.
const POLL: Duration = Duration::from_millis(50);

/// Takes the calls of a trace. An error ends the trace.
pub trait Sink {
    /// The next call.
    fn push(&mut self, call: Call) -> io::Result<()>;
    /// There is nothing to record at the moment.
    fn idle(&mut self) -> io::Result<()> {
        Ok(())
    }
    /// The trace has ended.
    fn finish(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Sink for Vec<Call> {
    fn push(&mut self, call: Call) -> io::Result<()> {
        Vec::push(self, call);
        Ok(())
    }
}

/// What to record, and for how long.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Request {
    /// Which calls, and in what detail.
    pub options: TraceOptions,
    /// Ends the trace after so many calls.
    pub count: Option<u64>,
    /// Whether to pause the VM at the end of the last of them.
    pub then_pause: bool,
    /// Gives the sink only the last so many calls, at the end.
    pub last: Option<usize>,
}

/// Records until `is_over` is set, the count is reached, or the VM ends, and returns the sink.
///
/// `open` makes the sink once the tracer is in place, so a trace that cannot start changes no file.
pub fn record<S: Sink>(
    machine: &Connection,
    request: &Request,
    is_over: &AtomicBool,
    open: impl FnOnce() -> Result<S, Failure>,
) -> Result<S, Failure> {
    let failed = |error: Error| machine.explain(&error);
    let unwritable = |error| Failure::unwritable("the trace", &error);
    machine.info().require_vmm("trace")?;
    machine.pause().map_err(|error| failed(error.into()))?;
    let kernel = Kernel::open(machine, &machine.info().debug_files()).map_err(failed)?;
    let mut tracer = Tracer::attach(&kernel, machine, request.options.clone()).map_err(failed)?;
    machine.resume().map_err(|error| failed(error.into()))?;
    if !tracer.has_fastcalls() {
        warn!("fastcalls are off in this guest, so there will be none to record");
    }

    let mut tail =
        Tail { sink: open()?, last: request.last, kept: VecDeque::new(), is_empty: true };
    let (mut wanted, mut end) = (request.count.unwrap_or(u64::MAX), Ok(()));
    while wanted > 0 && end.is_ok() && !is_over.load(Ordering::Relaxed) {
        match tracer.poll(POLL) {
            Ok(Some(call)) => {
                wanted -= 1;
                tail.push(call).map_err(unwritable)?;
            }
            Ok(None) => tail.sink.idle().map_err(unwritable)?,
            Err(error) => end = Err(error),
        }
    }
    let is_pausing = wanted == 0 && request.then_pause;
    if is_pausing {
        end = machine.keep_paused(true).map_err(Into::into);
    } else if wanted > 0 {
        tracer.unfinished().try_for_each(|call| tail.push(call)).map_err(unwritable)?;
    }
    let filter = &request.options.filter;
    if tail.is_empty
        && !(filter.pids.is_empty() && filter.names.is_empty() && filter.conditions.is_empty())
    {
        warn!(
            "no call passed the filters --pid, --name and --when; trace without them to see what is called"
        );
    }
    let sink = tail.finish().map_err(unwritable)?;

    let name = &machine.info().name;
    match end {
        Ok(()) if is_pausing => warn!("{name} is paused; `fclab resume {name}` lets it go on"),
        Ok(()) | Err(Error::Target(TargetError::Gone(_))) => {}
        // A request that was under way fails in the guest's death.
        Err(_) if is_dying(machine) => {}
        Err(error) => return Err(failed(error)),
    }
    Ok(sink)
}

impl Vm {
    /// Runs `command` as [`Vm::output`] does, and gives every fastcall of the guest meanwhile.
    pub fn trace(
        &self,
        command: &GuestCommand,
        options: TraceOptions,
    ) -> Result<(Output, Vec<Call>), Failure> {
        let request = Request { options, ..Request::default() };
        self.trace_during(&request, || Ok(Vec::new()), || self.output(command))
    }

    /// [Records](record) for as long as `work` takes. If the trace fails meanwhile, the VM ends,
    /// since a command that runs only to be traced may never end by itself.
    pub fn trace_during<T, S: Sink + Send>(
        &self,
        request: &Request,
        open: impl FnOnce() -> Result<S, Failure> + Send,
        work: impl FnOnce() -> Result<T, Failure>,
    ) -> Result<(T, S), Failure> {
        let (is_over, (begun, has_begun)) = (AtomicBool::new(false), mpsc::channel());
        thread::scope(|scope| {
            let tracer = scope.spawn(|| {
                let mut is_working = false;
                let flag = &mut is_working;
                let open = move || open().inspect(|_| *flag = begun.send(()).is_ok());
                let traced = record(&self.connect()?, request, &is_over, open);
                traced
                    .inspect_err(|failure| _ = is_working.then(|| self.stopper()(failure.clone())))
            });
            let result = has_begun.recv().map(|()| {
                // Even if `work` panics, as a failed assertion does.
                let _stop = SetOnDrop(&is_over);
                work()
            });
            let traced =
                tracer.join().unwrap_or_else(|_| Err(Failure::engine("the tracer failed")));
            match result {
                Ok(result) => Ok((result?, traced?)),
                Err(error) => traced.and(Err(Failure::engine(error))),
            }
        })
    }
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Whether the guest is dead, or its supervisor finds out that it is within a second.
fn is_dying(machine: &Connection) -> bool {
    (0..20).any(|_| {
        thread::sleep(POLL);
        machine.current_info().map_or(true, |info| info.state == VmState::Crashed)
    })
}

/// Passes calls on at once, or keeps the last few for the end.
struct Tail<S> {
    sink: S,
    last: Option<usize>,
    kept: VecDeque<Call>,
    is_empty: bool,
}

impl<S: Sink> Tail<S> {
    fn push(&mut self, call: Call) -> io::Result<()> {
        self.is_empty = false;
        let Some(last) = self.last else { return self.sink.push(call) };
        self.kept.push_back(call);
        self.kept.drain(..self.kept.len().saturating_sub(last));
        self.sink.idle()
    }

    fn finish(mut self) -> io::Result<S> {
        self.kept.into_iter().try_for_each(|call| self.sink.push(call))?;
        self.sink.finish().map(|()| self.sink)
    }
}
