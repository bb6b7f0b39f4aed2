// SPDX-License-Identifier: MIT OR Apache-2.0

//! The sandbox's memory: where a scene's pages lie in it, and what has changed there.

use std::collections::{BTreeMap, HashMap};

use fclab_harness::{BASELINE, IMAGE, SIZE};
use fclab_probe::solo::{SCRATCH, Word};
use fclab_probe::{PAGE_BYTES, PAGE_SIZE, Role};

use super::tables::{LARGE_PAGE, Rights, Tables};
use crate::search::scene::{Page, SCENE_BYTES_MAX, Scene};

/// The harness comes first.
const TABLES: u64 = SCRATCH.start + SIZE;
const PAGES: u64 = TABLES + (16 << 20);
const BASELINE_DISTANCE: u64 = SCENE_BYTES_MAX;
const _: () = assert!(PAGES + 2 * SCENE_BYTES_MAX <= SCRATCH.end);

#[derive(Default)]
pub struct Memory {
    /// For the VMM, before the next run.
    pub writes: Vec<(u64, Vec<u8>)>,
    /// Where each frame of the scene is.
    places: HashMap<u64, u64>,
    /// What each page holds, apart from `changes`, if that is known. `None` is all zeros.
    contents: HashMap<u64, Option<Page>>,
    /// By address: each word that has changed since, as it was and as it is.
    changes: BTreeMap<u64, (u64, u64)>,
    tables: Option<Tables>,
    /// The page tables of each of the scene's spaces.
    pub roots: Vec<u64>,
}

pub fn is_writable(role: &Role) -> bool {
    !matches!(role, Role::Table | Role::Text)
}

impl Memory {
    /// Says whether the page tables have changed.
    pub fn load(&mut self, scene: &Scene, levels: u32, has_baseline: bool) -> bool {
        self.undo();
        self.places.clear();
        self.roots.clear();
        let mut tables = Tables::new(TABLES, levels);
        for layout in &scene.spaces {
            let root = tables.add();
            self.roots.push(root);
            for offset in (0..SIZE / LARGE_PAGE).map(|page| page * LARGE_PAGE) {
                tables.map(
                    root,
                    IMAGE + offset,
                    SCRATCH.start + offset,
                    LARGE_PAGE,
                    Rights { writes: true, runs: true },
                );
            }
            for (region, address, frame) in layout.pages() {
                let next = PAGES + PAGE_SIZE * self.places.len() as u64;
                let (place, page) =
                    (*self.places.entry(frame).or_insert(next), scene.pages.get(&frame));
                let rights =
                    Rights { writes: is_writable(&region.role), runs: region.role == Role::Text };
                tables.map(root, address, place, PAGE_SIZE, rights);
                self.fill(place, page);
                if region.role == Role::Stack {
                    // The harness leaves what functions push.
                    self.contents.remove(&place);
                }
                if has_baseline && rights.writes {
                    let (alias, place) =
                        (BASELINE + (address & u64::from(u32::MAX)), place + BASELINE_DISTANCE);
                    tables.map(
                        root,
                        alias,
                        place,
                        PAGE_SIZE,
                        Rights { writes: false, runs: false },
                    );
                    self.fill(place, page);
                }
            }
        }
        let has_changed = self.tables.as_ref() != Some(&tables);
        self.writes.extend(has_changed.then(|| (TABLES, tables.bytes())));
        self.tables = Some(tables);
        has_changed
    }

    fn fill(&mut self, place: u64, page: Option<&Page>) {
        if self.contents.insert(place, page.cloned()) != Some(page.cloned()) {
            self.writes.push((place, page.map_or(vec![0; PAGE_BYTES], |page| page.to_vec())));
        }
    }

    /// After a run whose stores were not recorded.
    pub fn forget(&mut self) {
        self.places.values().for_each(|place| _ = self.contents.remove(place));
        self.changes.clear();
    }

    /// Where a physical address of the scene is in the sandbox.
    pub fn place(&self, physical: u64) -> Option<u64> {
        Some(self.places.get(&(physical / PAGE_SIZE * PAGE_SIZE))? + physical % PAGE_SIZE)
    }

    pub fn note(&mut self, physical: u64, Word { before, after, .. }: Word) {
        if let Some(place) = self.place(physical).filter(|_| before != after) {
            self.changes.entry(place).or_insert((before, after)).1 = after;
        }
    }

    /// A store of the host's. `original` gives the word at a physical address, where none has changed.
    pub fn store(&mut self, physical: u64, bytes: &[u8], original: impl Fn(u64) -> u64) {
        for (address, &byte) in (physical..).zip(bytes) {
            let Some(place) = self.place(address & !7) else { continue };
            let word = original(address & !7);
            let (_, now) = self.changes.entry(place).or_insert((word, word));
            let shift = 8 * (address % 8);
            *now = *now & !(0xff << shift) | u64::from(byte) << shift;
            self.writes.push((place + address % 8, vec![byte]));
        }
    }

    /// What is at a physical address now, if its word has changed.
    pub fn changed_byte(&self, physical: u64) -> Option<u8> {
        let (_, now) = self.changes.get(&self.place(physical & !7)?)?;
        Some((now >> (8 * (physical % 8))).to_le_bytes()[0])
    }

    /// Each byte that differs from the scene, by its place in the sandbox.
    pub fn changed_bytes(&self) -> impl Iterator<Item = (u64, u8)> {
        self.changes.iter().flat_map(|(&place, (before, now))| {
            let bytes = (place..).zip(before.to_le_bytes().into_iter().zip(now.to_le_bytes()));
            bytes.filter(|(_, (before, now))| before != now).map(|(place, (_, now))| (place, now))
        })
    }

    pub fn undo(&mut self) {
        let changes = std::mem::take(&mut self.changes).into_iter();
        self.writes
            .extend(changes.map(|(place, (before, _))| (place, before.to_le_bytes().into())));
    }
}
