// SPDX-License-Identifier: MIT OR Apache-2.0

//! Calls on other threads, and their cancellation.

use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use virtine::{Cancellation, Error, Grants, spawn, virtine};

#[virtine(time_limit = Duration::MAX)]
fn double(number: u32) -> u32 {
    2 * number
}

/// Tells the host that it runs, and then spins, or reads from a descriptor.
#[virtine(time_limit = Duration::MAX)]
fn never_return(descriptor: Option<i32>) {
    virtine::hypercall(0, &[], &mut []).unwrap();
    if let Some(descriptor) = descriptor {
        // SAFETY: nothing else in the virtine has the descriptor.
        drop(unsafe { std::fs::File::from_raw_fd(descriptor) }.read_exact(&mut [0]));
    }
    loop {
        std::hint::spin_loop();
    }
}

fn reporting_to<'a>(running: mpsc::Sender<()>) -> Grants<'a> {
    let mut grants = Grants::new();
    grants.serve(0, move |_| running.send(()).map(|()| Vec::new()).map_err(io::Error::other));
    grants
}

#[test]
fn a_cancellation_ends_running_and_later_calls_and_no_others() {
    needs_kvm!();
    let (silent, _writer) = io::pipe().unwrap();
    for descriptor in [None, Some(silent.as_raw_fd())] {
        let (cancellation, (running, is_running)) = (Cancellation::new(), mpsc::channel());
        thread::scope(|scope| {
            let call = || never_return::with(reporting_to(running).read(&silent), descriptor);
            let caller = scope.spawn(|| cancellation.run(call));
            is_running.recv().unwrap();
            cancellation.cancel();
            assert!(matches!(caller.join().unwrap(), Err(Error::Cancelled)), "{descriptor:?}");
        });
        assert!(matches!(cancellation.run(|| double(1)), Err(Error::Cancelled)));
        assert_eq!(double(2).unwrap(), 4);
    }
}

#[test]
fn a_task_is_a_handle() {
    needs_kvm!();
    let tasks: Vec<_> = (0..100).map(|number| spawn(move || double(number))).collect();
    assert!(tasks.into_iter().map(|task| task.join().unwrap()).eq((0..200).step_by(2)));

    let (running, is_running) = mpsc::channel();
    let task = spawn(|| never_return::with(&mut reporting_to(running), None));
    is_running.recv().unwrap();
    assert!(!task.is_finished());
    task.cancel();
    assert!(matches!(task.join(), Err(Error::Cancelled)));
}

#[test]
fn tokio_awaits_a_task_and_its_timeout_stops_the_vm() {
    needs_kvm!();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let ((running, is_running), (ended, ending)) = (mpsc::channel(), mpsc::channel());
    let endless = spawn(move || {
        ended.send(never_return::with(&mut reporting_to(running), None)).unwrap();
        Ok(())
    });
    is_running.recv().unwrap();
    runtime.block_on(async {
        assert_eq!(tokio::spawn(spawn(|| double(21))).await.unwrap().unwrap(), 42);
        tokio::time::timeout(Duration::from_millis(10), endless).await.unwrap_err();
    });
    assert!(matches!(ending.recv().unwrap(), Err(Error::Cancelled)));
}
