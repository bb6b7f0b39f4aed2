// SPDX-License-Identifier: MIT OR Apache-2.0

//! The threads that run vCPUs.

use std::ffi::{c_int, c_void};
use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use kvm_ioctls::VcpuExit;
use vmm_sys_util::signal::{Killable, SIGRTMIN, register_signal_handler};

use super::Vcpu;
use crate::Stop;
use crate::devices::Board;

const KICK_INTERVAL: Duration = Duration::from_micros(200);

/// The running vCPUs of a machine. Dropping this stops them.
pub struct VcpuThreads {
    board: Arc<Board>,
    threads: Vec<JoinHandle<()>>,
}

/// The signal only has to make `KVM_RUN` return.
extern "C" fn on_kick(_: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {}

impl VcpuThreads {
    pub fn spawn(vcpus: Vec<Vcpu>, board: &Arc<Board>) -> io::Result<Self> {
        register_signal_handler(SIGRTMIN(), on_kick)?;
        let mut all = Self { board: Arc::clone(board), threads: Vec::new() };
        for vcpu in vcpus {
            let board = Arc::clone(board);
            let thread = thread::Builder::new().name(format!("vcpu{}", vcpu.index));
            all.threads.push(thread.spawn(move || vcpu.run(&board))?);
        }
        Ok(all)
    }
}

impl Drop for VcpuThreads {
    fn drop(&mut self) {
        self.board.halt();
        for thread in self.threads.drain(..) {
            // A kick that lands between the thread's check and its `KVM_RUN` is lost, so repeat.
            while !thread.is_finished() && thread.kill(SIGRTMIN()).is_ok() {
                thread::sleep(KICK_INTERVAL);
            }
            // A thread that panicked has already said so.
            let _ = thread.join();
        }
    }
}

impl Vcpu {
    fn run(mut self, board: &Board) {
        while !board.is_halted() {
            if let Some(stop) = self.run_once(board) {
                board.stop(stop);
            }
        }
    }

    fn run_once(&mut self, board: &Board) -> Option<Stop> {
        let failure = match self.fd.run() {
            Ok(VcpuExit::IoOut(port, data)) => return board.port_out(port, data),
            Ok(VcpuExit::IoIn(port, data)) => {
                board.port_in(port, data);
                return None;
            }
            Ok(VcpuExit::MmioRead(address, data)) => {
                board.read(address, data);
                return None;
            }
            Ok(VcpuExit::MmioWrite(address, data)) => {
                board.write(address, data);
                return None;
            }
            Ok(VcpuExit::Shutdown) => return Some(Stop::TripleFault),
            Ok(VcpuExit::Intr) => return None,
            // EAGAIN follows the INIT that wakes a secondary CPU.
            Err(error) if matches!(error.errno(), libc::EINTR | libc::EAGAIN) => return None,
            Ok(VcpuExit::InternalError) => "KVM cannot emulate the instruction".into(),
            Ok(VcpuExit::FailEntry(reason, _)) => format!("VM entry failed with code {reason:#x}"),
            Ok(exit) => format!("unexpected exit {exit:?}"),
            Err(error) => format!("KVM_RUN failed: {error}"),
        };
        let place = self.fd.get_regs().map(|regs| format!(" at {:#x}", regs.rip));
        Some(Stop::KvmFailed(format!(
            "vCPU {}{}: {failure}",
            self.index,
            place.unwrap_or_default()
        )))
    }
}
