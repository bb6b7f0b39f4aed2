// SPDX-License-Identifier: MIT OR Apache-2.0

//! The part of the demo that looks at the guest from the host.

use std::error::Error;
use std::time::{Duration, Instant};

use fclab_lab::{Engine, Vm};
use fclab_probe::{
    Audit, Call, Control, Damage, Inspection, Kernel, Query, TraceOptions, Tracer, Verdict, audit,
    inspect,
};
use serde::{Serialize, Serializer};

use crate::probing::{audit_text, inspection_text};
use crate::trace::format;

const TRACED_CALLS: usize = 3;
/// Only a guest that has stopped calling takes this long.
const PATIENCE: Duration = Duration::from_secs(30);

/// What the host sees of a process that keeps making fastcalls.
#[derive(Serialize)]
pub struct Outside {
    inspect: Inspection,
    audit: Audit,
    /// The `qemu` engine cannot trace.
    #[serde(serialize_with = "as_records")]
    trace: Option<Vec<Call>>,
}

fn as_records<S: Serializer>(calls: &Option<Vec<Call>>, serializer: S) -> Result<S::Ok, S::Error> {
    calls
        .as_ref()
        .map(|calls| calls.iter().map(format::record).collect::<Vec<_>>())
        .serialize(serializer)
}

impl Outside {
    pub fn look(vm: &Vm) -> Result<Self, Box<dyn Error>> {
        let machine = vm.connect()?;
        machine.pause()?;
        let kernel = Kernel::open(&machine, &machine.info().debug_files())?;
        let inspect = inspect(&kernel, &Query::default(), Damage::default())?;
        let audit = audit(&kernel, None, Damage::default())?;
        if machine.info().engine == Engine::Qemu {
            return Ok(Self { inspect, audit, trace: None });
        }

        let mut tracer = Tracer::attach(&kernel, &machine, TraceOptions::default())?;
        machine.resume()?;
        let (mut calls, started) = (Vec::new(), Instant::now());
        while calls.len() < TRACED_CALLS && started.elapsed() < PATIENCE {
            calls.extend(tracer.poll(Duration::from_secs(1))?);
        }
        Ok(Self { inspect, audit, trace: Some(calls) })
    }

    pub fn is_well(&self) -> bool {
        self.audit.verdict == Verdict::Passed
            && self.trace.as_ref().is_none_or(|it| it.len() == TRACED_CALLS)
    }

    pub fn text(&self) -> Vec<String> {
        let trace = match &self.trace {
            Some(calls) => calls.iter().flat_map(format::text).collect::<Vec<_>>().join("\n"),
            None => "(needs our VMM: the engine kvm or emulated-kvm)".into(),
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
