// SPDX-License-Identifier: MIT OR Apache-2.0

//! Reads the layout and the memory of fastcall spaces, and remembers what does not change.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use fclab_checker::{DebugData, Function};
use fclab_probe::{
    CaughtCall, Damage, Error, Fastcall, Kernel, PAGE_BYTES, PhysAddr, Result, Role, VirtAddr,
};

use crate::search::scene::{Instance, Layout, Page, SCENE_BYTES_MAX, Scene};

/// Of processes, and of functions. Beyond that they are read again.
const KEPT_MAX: usize = 256;
/// A blob lies in its fastcall's 16 MiB.
const TEXT_MAX: u64 = 16 << 20;

pub struct Spaces<'a> {
    kernel: &'a Kernel<'a>,
    /// By `mm` and provider.
    layouts: HashMap<(VirtAddr, String), Rc<Layout>>,
    /// By name, address and text, so that all processes with the same function share one.
    functions: HashMap<(String, VirtAddr, Vec<u8>), Rc<Function>>,
    /// By the address of the blob's ELF file.
    blobs: HashMap<usize, Option<Rc<DebugData>>>,
    /// Those of the last scene. The next shares what has not changed.
    pages: BTreeMap<u64, Page>,
}

impl<'a> Spaces<'a> {
    pub fn new(kernel: &'a Kernel<'a>) -> Self {
        let (layouts, functions, blobs, pages) = Default::default();
        Self { kernel, layouts, functions, blobs, pages }
    }

    pub fn known(&self, call: &CaughtCall) -> Option<Rc<Layout>> {
        let layout = self.layouts.get(&(call.mm, call.fastcall.provider.clone()))?;
        layout.instance(call.fastcall.handle).map(|_| Rc::clone(layout))
    }

    /// Reads it anew. The VM is paused.
    pub fn layout(&mut self, mm: VirtAddr, provider: &str) -> Result<Rc<Layout>> {
        let kernel = self.kernel;
        let space = kernel.space(mm, &mut Damage::default())?.unwrap_or_default();
        let (tables, key) = (kernel.tables_of(mm)?, (mm, provider.to_owned()));
        let fastcalls: Vec<_> =
            space.fastcalls.iter().filter(|it| it.provider == provider).collect();
        let old = self.layouts.remove(&key);

        let mut layout =
            Layout { mm, regions: Vec::new(), frames: Vec::new(), instances: Vec::new() };
        for region in &space.regions {
            if region.index.is_none_or(|index| fastcalls.iter().any(|it| it.index == index)) {
                match tables.translate(kernel.target(), region.start) {
                    // A removal is under way.
                    Err(Error::Unmapped(_)) => continue,
                    frame => layout.frames.push(frame?),
                }
                layout.regions.push(region.clone());
            }
        }
        for fastcall in fastcalls {
            let known = old.as_ref().and_then(|old| old.instance(fastcall.handle)).cloned();
            let text = layout.locate(fastcall.text.0).map(|(_, frame)| PhysAddr(frame));
            layout.instances.extend(match (known, text, kernel.constants(&space, fastcall)?) {
                (None, Some(text), Some(constants)) => {
                    let function = self.function(mm, fastcall, text)?;
                    Some(Instance { handle: fastcall.handle, function, constants: constants.0 })
                }
                (known, ..) => known,
            });
        }
        if self.layouts.len() >= KEPT_MAX {
            self.layouts.clear();
        }
        Ok(Rc::clone(self.layouts.entry(key).or_insert(Rc::new(layout))))
    }

    fn function(
        &mut self,
        mm: VirtAddr,
        fastcall: &Fastcall,
        frame: PhysAddr,
    ) -> Result<Rc<Function>> {
        let text = self.kernel.target().read_bytes(frame, fastcall.text_size.min(TEXT_MAX))?;
        let debug = self.kernel.blob(mm, fastcall).and_then(|blob| {
            let parse = || DebugData::parse(blob.elf()).map(Rc::new);
            self.blobs.entry(blob.elf().as_ptr().addr()).or_insert_with(parse).clone()
        });
        if self.functions.len() >= KEPT_MAX {
            self.functions.clear();
        }
        let entry = self.functions.entry((fastcall.full_name(), fastcall.function, text));
        Ok(Rc::clone(
            entry.or_insert_with_key(|(.., text)| {
                Function::new(fastcall.clone(), text, debug).into()
            }),
        ))
    }

    /// The memory as it is now. The VM is paused. `None` if there is too much.
    pub fn scene(&mut self, call: &CaughtCall) -> Result<Option<Scene>> {
        let provider = &call.fastcall.provider;
        let mut spaces = vec![self.layout(call.mm, provider)?];
        let shared = device_frames(&spaces[0]);
        let others = self.layouts.iter().filter(|((mm, other), layout)| {
            *mm != call.mm && other == provider && !device_frames(layout).is_disjoint(&shared)
        });
        let mut others: Vec<_> = others.map(|(_, layout)| Rc::clone(layout)).collect();
        others.sort_by_key(|layout| layout.instances.first().map(|it| it.handle));
        let alive = if others.is_empty() {
            Vec::new()
        } else {
            self.kernel.processes(&mut Damage::default())?
        };
        for old in others {
            if alive.iter().any(|task| task.mm == Some(old.mm)) {
                let layout = self.layout(old.mm, provider)?;
                spaces.extend((!device_frames(&layout).is_disjoint(&shared)).then_some(layout));
            } else {
                self.layouts.remove(&(old.mm, provider.clone()));
            }
        }
        let sizes = spaces.iter().flat_map(|it| &it.regions).map(|region| region.size);
        if sizes.sum::<u64>() > SCENE_BYTES_MAX {
            return Ok(None);
        }

        let pages = spaces.iter().flat_map(|layout| layout.pages());
        let pages =
            pages.filter(|(region, ..)| region.role != Role::Mmio && !region.role.is_per_cpu());
        let frames: Vec<_> = pages.map(|(.., frame)| PhysAddr(frame)).collect();
        let (target, old) = (self.kernel.target(), std::mem::take(&mut self.pages));
        target.prefetch(&frames);
        for frame in frames {
            let mut bytes = [0; PAGE_BYTES];
            // A device's memory need not be memory that the host can read.
            if target.read(frame, &mut bytes).is_ok() && bytes != [0; PAGE_BYTES] {
                let same = old.get(&frame.0).filter(|page| ***page == bytes).cloned();
                self.pages.insert(frame.0, same.unwrap_or_else(|| Rc::new(bytes)));
            }
        }
        Ok(Some(Scene { spaces, pages: self.pages.clone(), clock: None }))
    }
}

fn device_frames(layout: &Layout) -> HashSet<u64> {
    layout
        .pages()
        .filter(|(region, ..)| region.role == Role::Device)
        .map(|(.., frame)| frame)
        .collect()
}
