// SPDX-License-Identifier: MIT OR Apache-2.0

//! What `--grant` asks of the machine, and what can be said of it before a boot.

use fastcall::abi::{
    FASTCALL_KIND_BLK, FASTCALL_KIND_NET, FASTCALL_KIND_PMEM, FASTCALL_KIND_WAKE,
    fastcall_net_policy,
};
use fastcall::devices::Terms;
use fclab_engine::VirtualFunction;
use fclab_vmm::{CpuFeatures, Host};
use itertools::Itertools;
use tracing::warn;

use crate::{Engine, LabError, Result, VmOptions};

/// Each needs a virtio device, and the board has an interrupt line for only so many.
const RECEIVERS_MAX: usize = 8;

pub struct Grants {
    /// For the agent.
    pub terms: Vec<String>,
    /// The devices of the network grants, which leave Linux its own.
    pub functions: Vec<VirtualFunction>,
}

impl Grants {
    pub fn new(options: &VmOptions) -> Result<Self> {
        check(options)?;
        let uid = options.user.as_ref().map_or(0, |user| user.identity.uid);
        let mut grants = Self { terms: Vec::new(), functions: Vec::new() };
        for terms in &options.grants {
            let mut terms = terms.clone().or_for(uid);
            if let Some(net) = options.net_of(&terms) {
                let function = grants.place(&mut terms, net);
                terms = terms.on_device(&format!("eth{}", options.nets.len() + function));
            }
            grants.terms.push(terms.to_string());
        }
        Ok(grants)
    }

    /// A receiver gets a function of its own. The other grants of a link share one.
    fn place(&mut self, terms: &mut Terms, net: usize) -> usize {
        let receivers = self.functions.iter().filter(|it| it.policy.is_some()).count();
        if terms.receives() && receivers == RECEIVERS_MAX {
            let name = terms.name();
            warn!("only {RECEIVERS_MAX} grants can receive, so {name} cannot; add send-only to it");
            *terms = terms.clone().send_only();
        }
        let function = VirtualFunction { net, policy: terms.receives().then(|| terms.raw().net) };
        let shared = self.functions.iter().position(|it| it.policy.is_none() && *it == function);
        shared.unwrap_or_else(|| {
            self.functions.push(function);
            self.functions.len() - 1
        })
    }
}

fn check(options: &VmOptions) -> Result {
    if let Some(name) = options.grants.iter().map(Terms::name).duplicates().next() {
        return Err(LabError::GrantName(name.into()));
    }
    for terms in &options.grants {
        let (name, device) = (terms.name(), terms.device());
        let lacks = match terms.raw().kind {
            FASTCALL_KIND_NET => options.net_of(terms).is_none().then_some("--net"),
            FASTCALL_KIND_BLK => {
                let mut letters = ('a'..='z').take(options.disks.len());
                letters.all(|letter| device != format!("vd{letter}")).then_some("--disk")
            }
            FASTCALL_KIND_PMEM => options.pmem.is_none().then_some("--pmem"),
            _ => None,
        };
        if let Some(option) = lacks {
            let (name, device) = (name.into(), device.into());
            return Err(LabError::NothingToGrant { name, device, option });
        }
    }
    let receivers = options.grants.iter().filter(|terms| terms.receives()).take(RECEIVERS_MAX);
    for (a, b) in receivers.tuple_combinations() {
        let hears = options.net_of(a).is_some_and(|net| !options.nets[net].is_capture());
        if hears && a.device() == b.device() && overlap(&a.raw().net, &b.raw().net) {
            warn!(
                "the grants {} and {} overlap, and neither gets a frame that is for both; give \
                 each its own source-ports, or add send-only to one",
                a.name(),
                b.name()
            );
        }
    }
    Ok(())
}

fn overlap(a: &fastcall_net_policy, b: &fastcall_net_policy) -> bool {
    let meet = |a: [u16; 2], b: [u16; 2]| a[0] <= b[1] && b[0] <= a[1];
    let difference = u32::from_be_bytes(a.destination) ^ u32::from_be_bytes(b.destination);
    a.source == b.source
        && difference.leading_zeros() >= a.prefix_len.min(b.prefix_len).into()
        && meet(a.source_ports, b.source_ports)
        && meet(a.destination_ports, b.destination_ports)
}

/// A `wake` grant gets `mwait` where it is real. A vCPU in it keeps its host CPU, so no other does.
pub fn cpu_features(options: &VmOptions, engine: Engine) -> CpuFeatures {
    let mut features = options.cpu_features.clone();
    let has_wake = options.grants.iter().any(|terms| terms.raw().kind == FASTCALL_KIND_WAKE);
    if has_wake && engine == Engine::Kvm && Host::open().is_ok_and(|it| it.can_offer_mwait()) {
        features.ask_for_mwait();
    }
    features
}
