// SPDX-License-Identifier: MIT OR Apache-2.0

//! Chooses the states and the calls of the command that experiments start from.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use fclab_checker::{Analysis, End, Field, Origin, Surroundings};
use fclab_probe::PAGE_BYTES;

use super::journal::Journal;
use super::scene::{Instance, SCENE_BYTES_MAX, Scene};
use super::script::{Action, Script};
use super::watch::{Watched, Watcher};
use crate::Result;

/// Each of a fastcall's first calls gets a scene. Later ones get one if their number is a power of two.
const FIRST_CALLS: usize = 12;
/// Different calls of one kind that are kept.
const KIND_SAMPLES_MAX: usize = 6;
const SAMPLES_MAX: usize = 1024;
const STATES_MAX: usize = 256;
const PAGES_MAX: usize = (256 << 20) / PAGE_BYTES;

/// A call that the command has made.
pub struct Sample {
    pub instance: Instance,
    pub arguments: [u64; 4],
    /// What it has fetched from shared memory.
    pub fields: Vec<Field>,
    /// Calls that take the same branches in the same function are of one kind.
    pub kind: u64,
    /// How many of its kind were kept before it.
    pub rank: usize,
}

/// A scene, and the call that the command has made in it.
pub struct State {
    pub scene: Rc<Scene>,
    pub call: Rc<Sample>,
    /// 0 for the first of its kind, and for the last before a new kind.
    pub rank: usize,
}

#[derive(Default)]
pub struct Samples {
    pub states: Vec<State>,
    pub calls: Vec<Rc<Sample>>,
    calls_by_name: HashMap<String, usize>,
    states_by_kind: HashMap<u64, usize>,
    /// With the number of its state, if it has one.
    last: Option<(Watched, Rc<Sample>, Option<usize>)>,
    /// The address of each page of any scene.
    pages: HashSet<usize>,
}

impl Sample {
    /// In `scene`: the stores that give it its fields, but not those that `keep` has read, and the call.
    pub fn script(&self, scene: &Scene, arguments: [u64; 4], keep: &[Field]) -> Option<Script> {
        let name = scene.name_of(self.instance.handle)?;
        let (space, _) = scene.find(&name)?;
        let is_free = |field: &&Field| space != 0 || !keep.iter().any(|kept| overlap(kept, field));
        let stores = scene.stores_for(space, self.fields.iter().filter(is_free));
        let stores =
            stores.filter_map(|store| scene.action(store, 1)).take(fclab_harness::OPS_MAX - 2);
        Some(Script(stores.chain([Action::call(name, arguments)]).collect()))
    }
}

fn overlap(first: &Field, second: &Field) -> bool {
    let (Origin::Shared(a), Origin::Shared(b)) = (first.origin, second.origin) else {
        return false;
    };
    a.wrapping_sub(b) < second.size.into() || b.wrapping_sub(a) < first.size.into()
}

impl Samples {
    /// Takes the command's next call, whose vCPU still waits.
    pub fn add(&mut self, watcher: &mut Watcher, journal: &mut Journal, call: Watched) -> Result {
        let Watched { instance, trace, layout, .. } = &call;
        let surroundings = Surroundings { regions: &layout.regions, is_address: &|_| false };
        let mut fields = Analysis::new(&instance.function, trace, surroundings).fields().to_vec();
        fields.retain(|field| matches!(field.origin, Origin::Shared(_)));
        let (kind, arguments) = (
            trace.path() ^ xxhash_rust::xxh3::xxh3_64(instance.name().as_bytes()),
            call.caught.arguments,
        );

        let peers: Vec<_> = self.calls.iter().filter(|it| it.kind == kind).collect();
        let is_new_instance = !peers.iter().any(|it| it.instance.handle == instance.handle);
        let is_different = !peers.iter().any(|it| {
            (it.instance.handle, it.arguments, &it.fields) == (instance.handle, arguments, &fields)
        });
        let (rank, is_new_kind) = (peers.len(), peers.is_empty());
        let sample = Rc::new(Sample { instance: instance.clone(), arguments, fields, kind, rank });
        let is_kept = is_different
            && (rank < KIND_SAMPLES_MAX || is_new_instance && rank < 2 * KIND_SAMPLES_MAX);
        let is_kept = is_kept && self.calls.len() < SAMPLES_MAX;
        self.calls.extend(is_kept.then(|| Rc::clone(&sample)));

        let count = self.calls_by_name.entry(instance.name()).or_default();
        *count += 1;
        let is_wanted = is_kept && (is_new_kind || is_new_instance)
            || *count <= FIRST_CALLS
            || count.is_power_of_two();
        let mut state = None;
        if is_wanted && self.states.len() < STATES_MAX && self.pages.len() < PAGES_MAX {
            match watcher.scene_before(&call)? {
                Some(scene) => {
                    if is_new_kind {
                        self.keep_last(&scene);
                    }
                    let rank = self.states_by_kind.entry(kind).or_default();
                    *rank += 1;
                    let rank = *rank - 1;
                    state = Some(self.keep(scene, Rc::clone(&sample), rank));
                }
                None if call.trace.end == call.end => journal.note(format!(
                    "{} has more than {} MiB of regions, so it was only watched",
                    instance.name(),
                    SCENE_BYTES_MAX >> 20
                )),
                None => {}
            }
        }
        self.last = matches!(call.trace.end, End::Returned(_)).then_some((call, sample, state));
        Ok(())
    }

    /// A call that goes a new way has often met a limit. The call before it has then had room for one.
    fn keep_last(&mut self, now: &Scene) {
        match self.last.take() {
            Some((_, _, Some(state))) => self.states[state].rank = 0,
            Some((call, sample, None))
                if now.spaces[0].instance(call.instance.handle).is_some() =>
            {
                let mut scene = now.clone();
                scene.undo(&call.instance.function, &call.trace);
                self.keep(scene, sample, 0);
            }
            _ => {}
        }
    }

    fn keep(&mut self, scene: Scene, call: Rc<Sample>, rank: usize) -> usize {
        self.pages.extend(scene.pages.values().map(|page| Rc::as_ptr(page).addr()));
        self.states.push(State { scene: Rc::new(scene), call, rank });
        self.states.len() - 1
    }
}
