// SPDX-License-Identifier: MIT OR Apache-2.0

//! The threads that run vCPUs.

use std::ffi::{c_int, c_void};
use std::io;
use std::os::unix::thread::JoinHandleExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use kvm_bindings::{KVM_INTERNAL_ERROR_DELIVERY_EV, KVM_INTERNAL_ERROR_EMULATION};
use kvm_ioctls::{VcpuExit, VcpuFd};
use nix::time::ClockId;
use vmm_sys_util::signal::{Killable, SIGRTMIN, register_signal_handler};

use super::Vcpu;
use super::gate::{Gate, Return, Turn};
use crate::debug::breakpoints::Breakpoints;
use crate::debug::state;
use crate::devices::Board;
use crate::{Event, Stop};

const KICK_INTERVAL: Duration = Duration::from_millis(2);

/// What the vCPU threads and the machine's owner share.
pub struct Shared {
    pub vcpus: Vec<Vcpu>,
    pub board: Board,
    pub gate: Gate,
    pub breakpoints: Breakpoints,
    /// How often `KVM_RUN` has returned with work for the VMM.
    pub exits: AtomicU64,
    pub trap_at_first_device: AtomicBool,
}

/// The running vCPUs of a machine. Dropping this stops them.
pub struct VcpuThreads {
    pub shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

/// The signal only has to make `KVM_RUN` return.
extern "C" fn on_kick(_: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {}

impl VcpuThreads {
    pub fn spawn(shared: Shared) -> io::Result<Self> {
        register_signal_handler(SIGRTMIN(), on_kick)?;
        let mut all = Self { shared: Arc::new(shared), threads: Vec::new() };
        for cpu in 0..all.shared.vcpus.len() {
            let shared = Arc::clone(&all.shared);
            let thread = thread::Builder::new().name(format!("vcpu{cpu}"));
            all.threads.push(thread.spawn(move || shared.serve(cpu))?);
        }
        Ok(all)
    }

    /// Ends the turn of `cpu`, and waits until it is parked.
    pub fn recall(&self, cpu: usize) {
        let (gate, thread) = (&self.shared.gate, &self.threads[cpu]);
        // A kick that lands between the thread's check and its `KVM_RUN` is lost, so repeat.
        let mut patience = Duration::ZERO;
        while !gate.await_parked(cpu, patience) && !thread.is_finished() {
            gate.recall(cpu);
            let _ = thread.kill(SIGRTMIN());
            patience = KICK_INTERVAL;
        }
    }

    /// The CPU time that the thread of `cpu` has used, in the guest and out of it.
    pub fn cpu_time(&self, cpu: usize) -> Duration {
        let mut clock = 0;
        // SAFETY: the thread is not joined before `self` is dropped, and the call writes one id.
        match unsafe { libc::pthread_getcpuclockid(self.threads[cpu].as_pthread_t(), &mut clock) } {
            0 => ClockId::from_raw(clock).now().map_or(Duration::ZERO, Duration::from),
            _ => Duration::ZERO,
        }
    }

    /// Adds a reason for no vCPU to run, and waits until none does.
    pub fn pause(&self) {
        self.shared.gate.update(|state| state.pauses += 1);
        (0..self.threads.len()).for_each(|cpu| self.recall(cpu));
    }

    /// Takes such a reason away.
    pub fn resume(&self) {
        self.shared.gate.update(|state| state.pauses = state.pauses.saturating_sub(1));
    }
}

impl Drop for VcpuThreads {
    fn drop(&mut self) {
        self.pause();
        self.shared.gate.update(|state| state.is_closing = true);
        // A thread that panicked has already said so.
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

/// What one `KVM_RUN` came to.
enum Run {
    Handled,
    Interrupted,
    Stepped,
    MmioWrite,
    /// A 32-bit `out`, which no device here takes. It may be a breakpoint.
    WideOut,
    /// The access that [`Shared::trap_at_first_device`] waited for.
    FirstDevice,
    Stop(Stop),
    Failed(String),
}

impl Shared {
    fn serve(&self, cpu: usize) {
        loop {
            let is_step = match self.gate.next_turn(cpu, || self.board.is_halted()) {
                Turn::Exit => return,
                Turn::Run => false,
                Turn::Step => true,
            };
            let mut fd = self.vcpus[cpu].fd.lock();
            let end = self.take_turn(cpu, &mut fd, is_step);
            // Whoever asked for a step learns where it ended.
            let is_news = end == Return::Trapped && !is_step;
            let state = is_news.then(|| state::read(&fd));
            drop(fd);
            self.gate.update(|gate| {
                let seat = &mut gate.seats[cpu];
                (seat.is_out, seat.last_return) = (false, Some(end));
                seat.is_trapped |= is_news;
            });
            match state {
                Some(Ok(state)) => {
                    self.board.report(Event::Trapped { cpu, state: Box::new(state) })
                }
                Some(Err(error)) => self.board.stop(Stop::KvmFailed(error.to_string())),
                None => {}
            }
        }
    }

    fn take_turn(&self, cpu: usize, fd: &mut VcpuFd, is_step: bool) -> Return {
        while !self.gate.is_recalled(cpu) && !self.board.is_halted() {
            let failure = match self.run_once(fd) {
                // KVM is past the instruction already. It reports no step, and drops the trap flag.
                Run::MmioWrite if is_step => {
                    self.settle(fd);
                    return Return::Stepped;
                }
                Run::Handled | Run::MmioWrite | Run::Interrupted => continue,
                Run::Stepped => return Return::Stepped,
                Run::FirstDevice => {
                    self.settle(fd);
                    return Return::Trapped;
                }
                Run::WideOut => {
                    let Some(before) = self.breakpoints.hit(fd) else { continue };
                    self.settle(fd);
                    match fd.set_regs(&before) {
                        Ok(()) => return Return::Trapped,
                        Err(error) => format!("KVM_SET_REGS failed: {error}"),
                    }
                }
                Run::Stop(stop) => {
                    self.board.stop(stop);
                    return Return::Recalled;
                }
                Run::Failed(failure) => failure,
            };
            let place =
                fd.get_regs().map(|regs| format!(" at {:#x}", regs.rip)).unwrap_or_default();
            self.board.stop(Stop::KvmFailed(format!("vCPU {cpu}{place}: {failure}")));
        }
        self.settle(fd)
    }

    /// Lets KVM finish the instruction of the last exit, without entering the guest. Until then the
    /// registers are neither those before it nor those after.
    fn settle(&self, fd: &mut VcpuFd) -> Return {
        let mut end = Return::Recalled;
        fd.set_kvm_immediate_exit(1);
        loop {
            match self.run_once(fd) {
                Run::Handled | Run::MmioWrite | Run::WideOut | Run::FirstDevice => {}
                Run::Stepped => end = Return::Stepped,
                Run::Stop(stop) => self.board.stop(stop),
                Run::Interrupted | Run::Failed(_) => break,
            }
        }
        fd.set_kvm_immediate_exit(0);
        end
    }

    fn run_once(&self, fd: &mut VcpuFd) -> Run {
        let exit = match fd.run() {
            Ok(VcpuExit::Intr) => return Run::Interrupted,
            // EAGAIN follows the INIT that wakes a secondary CPU.
            Err(error) if matches!(error.errno(), libc::EINTR | libc::EAGAIN) => {
                return Run::Interrupted;
            }
            Err(error) => return Run::Failed(format!("KVM_RUN failed: {error}")),
            Ok(exit) => exit,
        };
        self.exits.fetch_add(1, Ordering::Relaxed);
        match exit {
            VcpuExit::IoOut(_, [_, _, _, _]) => return Run::WideOut,
            VcpuExit::IoOut(port, data) => {
                return self.board.port_out(port, data).map_or(Run::Handled, Run::Stop);
            }
            VcpuExit::IoIn(port, data) => self.board.port_in(port, data),
            VcpuExit::MmioRead(address, data) => {
                let is_device = self.board.read(address, data);
                if is_device && self.trap_at_first_device.swap(false, Ordering::Relaxed) {
                    return Run::FirstDevice;
                }
            }
            VcpuExit::MmioWrite(address, data) => {
                self.board.write(address, data);
                return Run::MmioWrite;
            }
            VcpuExit::Debug(_) => return Run::Stepped,
            VcpuExit::Shutdown => return Run::Stop(Stop::TripleFault),
            VcpuExit::InternalError => return Run::Failed(internal_error(fd)),
            VcpuExit::FailEntry(code, _) => {
                return Run::Failed(format!("VM entry failed: {code:#x}"));
            }
            exit => return Run::Failed(format!("unexpected exit {exit:?}")),
        }
        Run::Handled
    }
}

/// Only Intel's KVM reports a failed delivery, as when a stack or the IDT points at no RAM.
fn internal_error(fd: &mut VcpuFd) -> String {
    // SAFETY: this is the member that KVM fills for this exit, and it is plain integers.
    let error = unsafe { fd.get_kvm_run().__bindgen_anon_1.internal };
    let details = &error.data[..error.data.len().min(error.ndata as usize)];
    match error.suberror {
        KVM_INTERNAL_ERROR_EMULATION => "KVM cannot emulate the instruction".into(),
        KVM_INTERNAL_ERROR_DELIVERY_EV => format!("KVM cannot deliver an event: {details:x?}"),
        other => format!("internal error {other} of KVM: {details:x?}"),
    }
}
