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
use parking_lot::{Mutex, MutexGuard};
use vmm_sys_util::signal::{Killable, SIGRTMIN, register_signal_handler};

use super::recorder::Recorder;
use super::run_control::{Command, ParkReason, RunControl};
use crate::arch::{self, Breakpoints, CpuModel, Loan};
use crate::devices::Board;
use crate::memory::Vm;
use crate::{DebugError, Event, KvmError, Stop};

const KICK_INTERVAL: Duration = Duration::from_millis(2);

/// What the vCPU threads and the machine's owner share.
pub struct Shared {
    /// A thread holds its lock while the vCPU runs.
    pub vcpus: Vec<Mutex<VcpuFd>>,
    pub board: Board,
    pub run_control: RunControl,
    pub breakpoints: Breakpoints,
    /// By vCPU: the guest's own state, while the host uses the vCPU.
    pub loans: Vec<Mutex<Option<Loan>>>,
    /// By vCPU: what its thread is to record when it is next asked for a step.
    pub recorders: Vec<Mutex<Option<Recorder>>>,
    /// How often `KVM_RUN` has returned with work for the VMM.
    pub exits: AtomicU64,
    pub trap_at_first_device: AtomicBool,
    pub model: CpuModel,
    /// Also keeps the guest's RAM mapped while `vcpus` can run.
    pub vm: Arc<Vm>,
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

    /// Kicks `cpu` out of the guest, and waits until it is parked.
    pub fn kick(&self, cpu: usize) {
        let (run_control, thread) = (&self.shared.run_control, &self.threads[cpu]);
        // A kick that lands between the thread's check and its `KVM_RUN` is lost, so repeat.
        let mut timeout = Duration::ZERO;
        while !run_control.await_parked(cpu, timeout) && !thread.is_finished() {
            run_control.kick(cpu);
            let _ = thread.kill(SIGRTMIN());
            timeout = KICK_INTERVAL;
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
        self.shared.run_control.update(|state| state.pauses += 1);
        (0..self.threads.len()).for_each(|cpu| self.kick(cpu));
    }

    /// Does `work` while no vCPU runs. Code must not change under a CPU that may be fetching it.
    pub fn while_paused<T>(&self, work: impl FnOnce() -> T) -> T {
        self.pause();
        let result = work();
        self.resume();
        result
    }

    /// The descriptor of a vCPU that is parked and will stay so.
    pub fn stopped(&self, cpu: usize) -> Result<MutexGuard<'_, VcpuFd>, DebugError> {
        let vcpu = self.shared.vcpus.get(cpu).ok_or(DebugError::NoSuchCpu(cpu))?;
        if !self.shared.run_control.is_held(cpu) {
            return Err(DebugError::Running(cpu));
        }
        Ok(vcpu.lock())
    }

    /// Undoes one [`pause`](Self::pause).
    pub fn resume(&self) {
        self.shared.run_control.update(|state| state.pauses = state.pauses.saturating_sub(1));
    }
}

impl Drop for VcpuThreads {
    fn drop(&mut self) {
        self.pause();
        self.shared.run_control.update(|state| state.is_closing = true);
        // A thread that panicked has already said so.
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

/// The result of one `KVM_RUN`.
enum Exit {
    Handled,
    Interrupted,
    Stepped,
    MmioWrite,
    /// A port write of the size that a breakpoint makes.
    MaybeBreakpoint,
    /// The access that [`Shared::trap_at_first_device`] waited for.
    FirstDevice,
    /// A lent vCPU has used an I/O port.
    LoanOver,
    Stop(Stop),
    Failed(String),
}

impl Shared {
    fn serve(&self, cpu: usize) {
        loop {
            let is_step = match self.run_control.next_command(cpu, || self.board.is_halted()) {
                Command::Exit => return,
                Command::Run => false,
                Command::Step => true,
            };
            let mut fd = self.vcpus[cpu].lock();
            let end = match self.recorders[cpu].lock().as_mut() {
                Some(recorder) => self.record(cpu, &mut fd, recorder),
                None => self.run(cpu, &mut fd, is_step),
            };
            // Whoever asked for a step learns where it ended.
            let is_new_trap = end == ParkReason::Trapped && !is_step;
            let state = is_new_trap.then(|| arch::read_state(&fd));
            let stepped_to = match end {
                ParkReason::Stepped => arch::program_counter(&fd).ok(),
                ParkReason::Trapped => None,
                ParkReason::Kicked => (self.run_control.status(cpu).stepped_to)
                    .filter(|&pc| arch::program_counter(&fd).is_ok_and(|now| now == pc)),
            };
            drop(fd);
            self.run_control.update(|state| {
                let status = &mut state.vcpus[cpu];
                status.stepped_to = stepped_to;
                (status.is_running, status.park_reason) = (false, Some(end));
                status.is_trapped |= is_new_trap;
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

    fn record(&self, cpu: usize, fd: &mut VcpuFd, recorder: &mut Recorder) -> ParkReason {
        // KVM drops the trap flag when it emulates an instruction, so each step sets it again.
        let step = |fd: &mut VcpuFd| {
            arch::set_debug(fd, arch::debug_control(false)).map(|()| self.run(cpu, fd, true))
        };
        let end = recorder.record(fd, &self.breakpoints, step);
        recorder.end = arch::set_debug(fd, 0).and(end);
        ParkReason::Stepped
    }

    /// Gives the guest its vCPU back, if that is lent.
    pub fn end_loan(&self, cpu: usize, fd: &VcpuFd) -> Result<(), KvmError> {
        self.loans[cpu].lock().take().map_or(Ok(()), |loan| loan.restore(fd))
    }

    fn run(&self, cpu: usize, fd: &mut VcpuFd, is_step: bool) -> ParkReason {
        while !self.run_control.is_kicked(cpu) && !self.board.is_halted() {
            let failure = match self.run_once(cpu, fd) {
                // KVM is past the instruction already. It reports no step, and drops the trap flag.
                Exit::MmioWrite if is_step => {
                    self.complete_exit(cpu, fd);
                    return ParkReason::Stepped;
                }
                Exit::Handled | Exit::MmioWrite | Exit::Interrupted => continue,
                Exit::Stepped => return ParkReason::Stepped,
                Exit::LoanOver => {
                    self.complete_exit(cpu, fd);
                    match (!is_step).then(|| self.end_loan(cpu, fd)) {
                        None => return ParkReason::Trapped,
                        Some(Ok(())) => continue,
                        Some(Err(error)) => error.to_string(),
                    }
                }
                Exit::FirstDevice => {
                    self.complete_exit(cpu, fd);
                    return ParkReason::Trapped;
                }
                Exit::MaybeBreakpoint => {
                    let stepped_to = self.run_control.status(cpu).stepped_to;
                    let Some(before) = self.breakpoints.hit(fd, stepped_to) else { continue };
                    self.complete_exit(cpu, fd);
                    match arch::set_regs(fd, &before) {
                        Ok(()) => return ParkReason::Trapped,
                        Err(error) => error.to_string(),
                    }
                }
                Exit::Stop(stop) => {
                    self.board.stop(stop);
                    break;
                }
                Exit::Failed(failure) => failure,
            };
            let place =
                arch::program_counter(fd).map(|pc| format!(" at {pc:#x}")).unwrap_or_default();
            self.board.stop(Stop::KvmFailed(format!("vCPU {cpu}{place}: {failure}")));
        }
        self.complete_exit(cpu, fd)
    }

    /// Lets KVM finish the instruction of the last exit, without entering the guest. Until then the
    /// registers are neither those before it nor those after.
    fn complete_exit(&self, cpu: usize, fd: &mut VcpuFd) -> ParkReason {
        let mut end = ParkReason::Kicked;
        fd.set_kvm_immediate_exit(1);
        loop {
            match self.run_once(cpu, fd) {
                Exit::Handled | Exit::MmioWrite | Exit::MaybeBreakpoint => {}
                Exit::FirstDevice | Exit::LoanOver => {}
                Exit::Stepped => end = ParkReason::Stepped,
                Exit::Stop(stop) => self.board.stop(stop),
                Exit::Interrupted | Exit::Failed(_) => break,
            }
        }
        fd.set_kvm_immediate_exit(0);
        end
    }

    fn run_once(&self, cpu: usize, fd: &mut VcpuFd) -> Exit {
        let exit = match fd.run() {
            Ok(VcpuExit::Intr) => return Exit::Interrupted,
            // EAGAIN follows the INIT that wakes a secondary CPU.
            Err(error) if matches!(error.errno(), libc::EINTR | libc::EAGAIN) => {
                return Exit::Interrupted;
            }
            Err(error) => return Exit::Failed(format!("KVM_RUN failed: {error}")),
            Ok(exit) => exit,
        };
        self.exits.fetch_add(1, Ordering::Relaxed);
        match exit {
            VcpuExit::IoOut(_, data) if data.len() == Breakpoints::IO_SIZE => {
                return Exit::MaybeBreakpoint;
            }
            VcpuExit::IoOut(..) | VcpuExit::IoIn(..) if self.loans[cpu].lock().is_some() => {
                return Exit::LoanOver;
            }
            VcpuExit::IoOut(port, data) => {
                return self.board.port_out(port, data).map_or(Exit::Handled, Exit::Stop);
            }
            VcpuExit::IoIn(port, data) => self.board.port_in(port, data),
            VcpuExit::MmioRead(address, data) => {
                let is_device = self.board.read(address, data);
                if is_device && self.trap_at_first_device.swap(false, Ordering::Relaxed) {
                    return Exit::FirstDevice;
                }
            }
            VcpuExit::MmioWrite(address, data) => {
                self.board.write(address, data);
                return Exit::MmioWrite;
            }
            VcpuExit::Debug(_) => return Exit::Stepped,
            VcpuExit::Shutdown => return Exit::Stop(Stop::TripleFault),
            VcpuExit::InternalError => return Exit::Failed(internal_error(fd)),
            VcpuExit::FailEntry(code, _) => {
                return Exit::Failed(format!("VM entry failed: {code:#x}"));
            }
            exit => return Exit::Failed(format!("unexpected exit {exit:?}")),
        }
        Exit::Handled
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
