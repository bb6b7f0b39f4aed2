// SPDX-License-Identifier: MIT OR Apache-2.0

//! The part of the demo that looks at the guest from the host.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use fclab_lab::trace::{self, Request, format};
use fclab_lab::{Engine, Failure, Vm};
use fclab_probe::{Audit, Call, Inspection, Verdict};
use itertools::Itertools;
use serde::{Serialize, Serializer};

use crate::probing::{audit_text, inspection_text};

const TRACED_CALLS: usize = 3;
/// Only a guest that has stopped calling takes this long.
const TRACE_TIMEOUT: Duration = Duration::from_secs(30);

/// What the host sees of a process that keeps making fastcalls.
#[derive(Serialize)]
pub struct HostView {
    inspect: Inspection,
    audit: Audit,
    /// The `qemu` engine cannot trace.
    #[serde(serialize_with = "as_records")]
    trace: Option<Vec<Call>>,
}

fn as_records<S: Serializer>(calls: &Option<Vec<Call>>, serializer: S) -> Result<S::Ok, S::Error> {
    calls.as_ref().map(|calls| calls.iter().map(format::record).collect_vec()).serialize(serializer)
}

impl HostView {
    pub fn gather(vm: &Vm) -> Result<Self, Failure> {
        let (inspect, audit) = (vm.inspect()?, vm.audit()?);
        let (mut request, is_late) = (Request::default(), Arc::<AtomicBool>::default());
        request.count = Some(TRACED_CALLS as u64);
        let timer = Arc::clone(&is_late);
        thread::spawn(move || {
            thread::sleep(TRACE_TIMEOUT);
            timer.store(true, Ordering::Relaxed);
        });
        let record = || trace::record(&vm.connect()?, &request, &is_late, || Ok(Vec::new()));
        let trace = (vm.info().engine != Engine::Qemu).then(record).transpose()?;
        Ok(Self { inspect, audit, trace })
    }

    pub fn is_healthy(&self) -> bool {
        self.audit.verdict == Verdict::Passed
            && self.trace.as_ref().is_none_or(|it| it.len() == TRACED_CALLS)
    }

    pub fn text(&self) -> Vec<String> {
        let trace = match &self.trace {
            Some(calls) => calls.iter().flat_map(format::text).join("\n"),
            None if !self.inspect.kernel.arch.is_native() => "(needs an x86-64 guest)".into(),
            None => "(needs the engine kvm or emulated-kvm)".into(),
        };
        let sections = [
            (
                "`fclab inspect` shows another process's fastcall space from the host:",
                inspection_text::render(&self.inspect),
            ),
            ("`fclab audit` checks its page tables:", audit_text::render(&self.audit)),
            ("`fclab trace` records its calls:", trace),
        ];
        let mut text = Vec::new();
        for (heading, body) in sections {
            // The first line of the demo has said how the kernel was booted.
            let lines = body.lines().filter(|line| !line.is_empty() && !line.starts_with("KASLR"));
            text.push(heading.into());
            text.extend(lines.map(|line| format!("  {line}")));
            text.push(String::new());
        }
        text
    }
}
