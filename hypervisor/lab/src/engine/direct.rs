// SPDX-License-Identifier: MIT OR Apache-2.0

//! The `qemu` engine: the guest straight on QEMU.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::sync::mpsc::{self, SyncSender};
use std::thread;

use fclab_agent::protocol::AGENT_PORT;
use fclab_vmm::{PANIC_PORT, Stop};
use serde_json::Value;

use super::qemu::{Microvm, Qemu};
use super::{AgentLink, Blueprint, Running};
use crate::supervisor::News;
use crate::watchdog::Sign;

/// QEMU reports events only after the first command, so it waits for the second to run the guest.
const QMP_START: &[u8] = br#"{"execute": "qmp_capabilities"} {"execute": "cont"}"#;

pub fn launch(blueprint: &Blueprint, icount: bool, news: &SyncSender<News>) -> io::Result<Running> {
    let machine = Microvm {
        cpus: blueprint.machine.cpus,
        memory_bytes: blueprint.machine.memory_bytes,
        cpu_features: &blueprint.machine.cpu_features,
        kernel: blueprint.kernel.bytes(),
        initramfs: &blueprint.initramfs,
        cmdline: &blueprint.cmdline,
        console: News::Console,
    };
    let mut qemu = Qemu::new(&machine, news)?;
    if icount {
        qemu.args(["-icount", "shift=0,sleep=off"]);
    }
    qemu.args(["-device", &format!("pvpanic,ioport={PANIC_PORT}"), "-action", "panic=none"]);

    let mut agent = qemu.port(AGENT_PORT)?;
    qemu.launcher.listen(agent.try_clone()?, News::Agent)?;
    for name in &blueprint.machine.shares {
        let (port, export) = (qemu.port(name)?, blueprint.export.clone());
        thread::Builder::new()
            .spawn(move || fclab_share::serve(export, BufReader::new(&port), &port))?;
    }

    let mut monitor = qemu.chardev("monitor")?;
    qemu.args(["-mon", "chardev=monitor,mode=control", "-S"]);
    monitor.write_all(QMP_START)?;
    let (verdict, stop) = mpsc::channel();
    qemu.launcher.read_with(move |news| drop(verdict.send(watch_monitor(monitor, news))))?;

    // The monitor calls a triple fault a reset. Only this log tells them apart.
    let (mut resets, path) = qemu.launcher.file(&[])?;
    qemu.args(["-d", "cpu_reset", "-D", &path]);
    let epilogue = move || {
        let log = io::read_to_string(&mut resets).unwrap_or_default();
        match stop.recv().ok()?? {
            Stop::Reset if log.contains("Triple fault") => Some(News::Stopped(Stop::TripleFault)),
            stop => Some(News::Stopped(stop)),
        }
    };

    let process = qemu.launcher.spawn(Stdio::null(), epilogue)?;
    Ok(Running { process, agent: AgentLink::new(move |frame| agent.write_all(&frame))? })
}

/// Follows QMP's events until QEMU ends, and says whether the guest ended it.
fn watch_monitor(monitor: UnixStream, news: &SyncSender<News>) -> Option<Stop> {
    let mut stop = None;
    for line in BufReader::new(monitor).lines().map_while(Result::ok) {
        let message: Value = serde_json::from_str(&line).unwrap_or_default();
        match (message["event"].as_str(), message["data"]["reason"].as_str()) {
            (Some("GUEST_PANICKED"), _) => drop(news.send(News::Suspect(Sign::Panicked))),
            (Some("SHUTDOWN"), Some("guest-shutdown")) => stop = Some(Stop::PowerOff),
            (Some("SHUTDOWN"), Some("guest-reset")) => stop = Some(Stop::Reset),
            _ => {}
        }
    }
    stop
}
