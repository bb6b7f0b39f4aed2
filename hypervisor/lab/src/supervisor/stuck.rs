// SPDX-License-Identifier: MIT OR Apache-2.0

//! Finds a vCPU that does not come back from a fastcall, even while the others answer pings.
//!
//! Each vCPU is sampled a few times within the limit. Samples alone cannot tell one endless call
//! from many long ones, so a suspect is then watched through the guest's own count of timer
//! interrupts, which rises between two calls. Only that needs debug information.

use std::cell::OnceCell;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, TryRecvError};
use std::thread;
use std::time::{Duration, Instant};

use fclab_engine::Process;
use fclab_probe::{Control, Kernel, Stall};
use fclab_util::text::printable;
use fclab_vmm::{DebugReply, DebugRequest, Sample};
use nix::time::ClockId;

use crate::control::server::Server;
use crate::event::Event;
use crate::{Connection, Engine, Failure, Outcome};

const SAMPLES_IN_LIMIT: u32 = 8;
const INTERVAL_MIN: Duration = Duration::from_millis(50);

/// Watches on a thread of its own, until it is dropped.
pub struct StallDetector {
    _stop_on_drop: Sender<()>,
}

impl StallDetector {
    pub fn start(server: &Arc<Server>, engine: &Process, limit: Duration) -> Option<Self> {
        let emulator = match server.info().engine {
            _ if limit == Duration::MAX => return None,
            Engine::Qemu => return None,
            Engine::Kvm => None,
            // An emulated kernel takes the time in which QEMU did not run for CPU time too.
            Engine::EmulatedKvm => Some(engine.cpu_clock()?),
        };
        let (stop_on_drop, stop) = mpsc::channel();
        let sampler = Sampler { server: Arc::clone(server), emulator, limit, stop };
        let watch = move || {
            // Once this is dropped, the guest may be another.
            let is_wanted = |_: &String| sampler.stop.try_recv() == Err(TryRecvError::Empty);
            if let Some(reason) = sampler.until_stuck().filter(is_wanted) {
                let failure = Failure::new(Outcome::GuestHung, printable(reason));
                let _ = sampler.server.events.send(Event::Stuck(failure));
            }
        };
        thread::Builder::new().name("stall-detector".into()).spawn(watch).ok()?;
        Some(Self { _stop_on_drop: stop_on_drop })
    }
}

struct Sampler {
    server: Arc<Server>,
    emulator: Option<ClockId>,
    limit: Duration,
    stop: Receiver<()>,
}

/// Samples of one vCPU that all have interrupts off, in one address space.
#[derive(Default)]
struct Streak {
    last: Option<Sample>,
    length: Duration,
    /// The guest's count of timer interrupts, once the streak is half the limit long.
    ticks: Option<u64>,
    /// It has halted in the kernel's own code, as an offline CPU does.
    is_parked: bool,
}

impl Streak {
    /// `passed` is the wall time since the last sample, unless the vCPU was held meanwhile.
    fn extend(&mut self, sample: Sample, passed: Option<Duration>) {
        let has_interrupts_off = sample.state.is_in_kernel_with_irqs_off();
        match self.last.filter(|last| has_interrupts_off && last.state.cr3 == sample.state.cr3) {
            None => *self = Self::default(),
            // It uses no CPU time, and nothing will wake it.
            Some(last) if last.is_halted && sample.is_halted => {
                self.length += passed.unwrap_or_default();
            }
            Some(last) if passed.is_some() => {
                self.length += sample.cpu_time.saturating_sub(last.cpu_time);
            }
            Some(_) => {}
        }
        self.last = has_interrupts_off.then_some(sample);
    }
}

/// Divides the emulator's CPU time among the vCPUs, as the emulated kernel has divided its own.
#[derive(Default)]
struct CpuTimeShares {
    /// The emulator's time at the last sample.
    total: Duration,
    /// Each vCPU's time then, as reported and as corrected.
    times: Vec<(Duration, Duration)>,
}

impl CpuTimeShares {
    fn correct(&mut self, samples: &mut [Sample], total: Duration) {
        self.times.resize(samples.len(), Default::default());
        let real = total.saturating_sub(std::mem::replace(&mut self.total, total));
        let pairs = samples.iter().zip(&self.times);
        let all: Duration = pairs.map(|(new, (old, _))| new.cpu_time.saturating_sub(*old)).sum();
        for (sample, (reported, corrected)) in samples.iter_mut().zip(&mut self.times) {
            let own = sample.cpu_time.saturating_sub(std::mem::replace(reported, sample.cpu_time));
            if !own.is_zero() {
                *corrected += real.mul_f64(own.div_duration_f64(all));
            }
            sample.cpu_time = *corrected;
        }
    }
}

impl Sampler {
    /// `None` if the watch ends otherwise, or the guest cannot be examined.
    fn until_stuck(&self) -> Option<String> {
        let interval = (self.limit / SAMPLES_IN_LIMIT).max(INTERVAL_MIN);
        let mut streaks: Vec<_> = (0..self.server.info().cpus).map(|_| Streak::default()).collect();
        let (machine, kernel) = (OnceCell::new(), OnceCell::new());
        let (mut last_round, mut shares) = (Instant::now(), CpuTimeShares::default());
        while self.stop.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
            let then = std::mem::replace(&mut last_round, Instant::now());
            let Some(samples) = self.sample(&mut shares) else { continue };
            for (cpu, (streak, sample)) in streaks.iter_mut().zip(samples).enumerate() {
                streak.extend(sample, (!self.server.has_held(cpu, then)).then_some(interval));
                if streak.length < self.limit / 2 || streak.is_parked {
                    continue;
                }
                let machine = machine.get_or_init(|| self.server.connect()).as_ref().ok()?;
                let kernel = kernel.get_or_init(|| open(machine)).as_ref()?;
                let Ok(ticks) = kernel.timer_ticks(cpu) else { continue };
                match streak.ticks.replace(ticks) {
                    // The second half is the evidence, so it must be whole.
                    None => streak.length = self.limit / 2,
                    Some(before) if before != ticks => *streak = Streak::default(),
                    Some(_) if streak.length < self.limit => {}
                    Some(_) => match paused(machine, || Stall::of(kernel, cpu).ok()?) {
                        Some(stall) => return Some(self.reason(&stall)),
                        // It is the kernel's own code, which the pings look after.
                        None if sample.is_halted => streak.is_parked = true,
                        None => *streak = Streak::default(),
                    },
                }
            }
        }
        None
    }

    fn sample(&self, shares: &mut CpuTimeShares) -> Option<Vec<Sample>> {
        let Ok(DebugReply::Sample(mut samples)) = self.server.ask(DebugRequest::Sample) else {
            return None;
        };
        if let Some(clock) = self.emulator {
            shares.correct(&mut samples, clock.now().ok()?.into());
        }
        Some(samples)
    }

    fn reason(&self, stall: &Stall) -> String {
        format!(
            "the guest hung: {stall}, after {:?} of CPU time (FCLAB_FASTCALL_TIMEOUT sets the limit)",
            self.limit
        )
    }
}

fn open(machine: &Connection) -> Option<Kernel<'_>> {
    paused(machine, || Kernel::open(machine, &machine.info().debug_files()).ok())
}

fn paused<T>(machine: &Connection, look: impl FnOnce() -> Option<T>) -> Option<T> {
    machine.pause().ok()?;
    let seen = look();
    machine.resume().ok().and(seen)
}

#[cfg(test)]
mod tests {
    use fclab_vmm::Registers;

    use super::*;

    const INTERRUPTS_ON: u64 = 1 << 9;
    const SECOND: Duration = Duration::from_secs(1);

    fn deaf(cpu_seconds: u32) -> Sample {
        Sample { state: Registers::default(), is_halted: false, cpu_time: cpu_seconds * SECOND }
    }

    fn length_after(samples: &[(Sample, Option<Duration>)]) -> Duration {
        let mut streak = Streak::default();
        samples.iter().for_each(|&(sample, passed)| streak.extend(sample, passed));
        streak.length
    }

    #[test]
    fn only_cpu_time_outside_pauses_counts() {
        let hour = Some(3600 * SECOND);
        let samples = [(deaf(10), hour), (deaf(11), hour), (deaf(50), None), (deaf(52), hour)];
        assert_eq!(length_after(&samples), 3 * SECOND);
    }

    #[test]
    fn vcpus_that_take_turns_share_the_emulators_time() {
        let mut samples = [deaf(30), deaf(10), deaf(0)];
        CpuTimeShares::default().correct(&mut samples, 4 * SECOND);
        assert_eq!(samples.map(|sample| sample.cpu_time), [3 * SECOND, SECOND, Duration::ZERO]);
    }

    #[test]
    fn a_halted_vcpu_counts_wall_time() {
        let halted = (Sample { is_halted: true, ..deaf(1) }, Some(SECOND));
        assert_eq!(length_after(&[halted; 3]), 2 * SECOND);
    }

    #[test]
    fn any_sign_of_life_ends_the_streak() {
        let (mut listening, mut elsewhere) = (deaf(2), deaf(2));
        listening.state.rflags = INTERRUPTS_ON;
        elsewhere.state.cr3 = 0x1000;
        for alive in [listening, elsewhere] {
            let samples = [deaf(0), deaf(1), alive, deaf(3)].map(|it| (it, Some(SECOND)));
            assert_eq!(length_after(&samples), Duration::ZERO);
        }
    }
}
