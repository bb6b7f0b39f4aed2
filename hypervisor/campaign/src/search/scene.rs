// SPDX-License-Identifier: MIT OR Apache-2.0

//! Copies of fastcall space.

use std::collections::BTreeMap;
use std::rc::Rc;

use fclab_checker::{Field, Function, Origin, Trace};
use fclab_probe::{PAGE_BYTES, PAGE_SIZE, PhysAddr, Region, Role, VirtAddr};

use super::script::{Action, Effect, Name, plain};

/// The most memory in a scene.
pub const SCENE_BYTES_MAX: u64 = 40 << 20;

pub type Page = Rc<[u8; PAGE_BYTES]>;

/// A registered fastcall.
#[derive(Clone)]
pub struct Instance {
    /// No other instance has had this one.
    pub handle: VirtAddr,
    pub function: Rc<Function>,
    pub constants: u64,
}

impl Instance {
    pub fn name(&self) -> String {
        self.function.fastcall.full_name()
    }
}

/// One provider's part of a process's fastcall space.
pub struct Layout {
    pub mm: VirtAddr,
    /// By address, with the table and the stacks.
    pub regions: Vec<Region>,
    /// Where each of them starts in physical memory, in which it is contiguous.
    pub frames: Vec<PhysAddr>,
    pub instances: Vec<Instance>,
}

impl Layout {
    pub fn instance(&self, handle: VirtAddr) -> Option<&Instance> {
        self.instances.iter().find(|it| it.handle == handle)
    }

    /// The region that holds an address, and the physical address.
    pub fn locate(&self, address: u64) -> Option<(&Region, u64)> {
        let index = self.regions.partition_point(|it| it.start.0 <= address).checked_sub(1)?;
        let (region, frame) = (&self.regions[index], self.frames[index]);
        Some((region, frame.plus(VirtAddr(address).offset_in(region.start, region.size)?).0))
    }

    pub fn role(&self, address: u64) -> Option<&Role> {
        self.locate(address).map(|(region, _)| &region.role)
    }

    /// Each page's region, address and frame.
    pub fn pages(&self) -> impl Iterator<Item = (&Region, u64, u64)> {
        self.regions.iter().zip(&self.frames).flat_map(|(region, frame)| {
            let offsets = (0..region.size).step_by(PAGE_BYTES);
            offsets.map(move |offset| (region, region.start.plus(offset).0, frame.plus(offset).0))
        })
    }

    /// Where fastcall space starts. All of it lies in 4 GiB.
    pub fn base(&self) -> u64 {
        self.regions.first().map_or(0, |region| region.start.0 >> 32 << 32)
    }

    pub fn stack_top(&self, cpu: usize) -> Option<u64> {
        let stack = self.regions.iter().filter(|it| it.role == Role::Stack).nth(cpu)?;
        Some(stack.start.plus(stack.size).0)
    }

    fn shared_start(&self, instance: &Instance) -> Option<u64> {
        let index = Some(instance.function.fastcall.index);
        self.regions
            .iter()
            .find(|it| it.index == index && it.role == Role::Shared)
            .map(|it| it.start.0)
    }
}

/// The memory of some fastcall spaces at one moment.
#[derive(Clone)]
pub struct Scene {
    /// First the caller's, and then those that share a device's memory with it.
    pub spaces: Vec<Rc<Layout>>,
    /// By frame. One that is missing is all zeros.
    pub pages: BTreeMap<u64, Page>,
    /// What the next call read from the clock.
    pub clock: Option<u64>,
}

/// A call that a scene can make.
#[derive(Clone)]
pub struct Call {
    pub space: usize,
    pub instance: Instance,
    pub arguments: [u64; 4],
}

/// A store that no function makes, such as one of the process's to its shared memory.
#[derive(Clone, Copy)]
pub struct Store {
    pub space: usize,
    pub address: u64,
    pub size: u8,
    pub value: u64,
}

impl Store {
    pub fn bytes(&self) -> Vec<u8> {
        self.value.to_le_bytes()[..self.size.into()].into()
    }
}

impl Scene {
    pub fn byte(&self, physical: u64) -> u8 {
        let page = self.pages.get(&(physical / PAGE_SIZE * PAGE_SIZE));
        page.map_or(0, |page| page[usize::try_from(physical % PAGE_SIZE).unwrap_or_default()])
    }

    /// Up to 8 bytes in one region.
    pub fn read(&self, space: usize, address: u64, size: u8) -> Option<u64> {
        let (_, start) = self.spaces[space].locate(address)?;
        Some(
            (0..size).rfold(0, |value, index| {
                value << 8 | u64::from(self.byte(start + u64::from(index)))
            }),
        )
    }

    fn write(&mut self, physical: u64, bytes: &[u8]) {
        for (address, &byte) in
            (physical..).zip(bytes).filter(|&(at, &byte)| self.byte(at) != byte).collect::<Vec<_>>()
        {
            let page = self
                .pages
                .entry(address / PAGE_SIZE * PAGE_SIZE)
                .or_insert_with(|| Rc::new([0; PAGE_BYTES]));
            Rc::make_mut(page)[usize::try_from(address % PAGE_SIZE).unwrap_or_default()] = byte;
        }
    }

    /// Takes it back to before a call of the first space. A device's registers get what that read.
    pub fn undo(&mut self, function: &Function, trace: &Trace) {
        let layout = Rc::clone(&self.spaces[0]);
        let mut after = trace.after;
        for step in trace.steps.iter().rev() {
            for word in &step.words {
                let place =
                    layout.locate(word.virtual_address).filter(|(it, _)| !it.role.is_per_cpu());
                place
                    .into_iter()
                    .for_each(|(_, physical)| self.write(physical, &word.before.to_le_bytes()));
            }
            if let Some(after) = after.replace(step.general) {
                self.clock = function.unrepeatable_value(step, &after).or(self.clock);
                if let Some((access, value)) = function.loaded(step, &after)
                    && let Some((Region { role: Role::Mmio, .. }, physical)) =
                        layout.locate(access.address)
                {
                    self.write(
                        physical,
                        &value.to_le_bytes()[..access.size.min(8).to_le_bytes()[0].into()],
                    );
                }
            }
        }
    }

    fn instances(&self) -> impl Iterator<Item = (usize, &Instance)> {
        self.spaces
            .iter()
            .enumerate()
            .flat_map(|(space, it)| it.instances.iter().map(move |it| (space, it)))
    }

    pub fn find(&self, name: &Name) -> Option<(usize, &Instance)> {
        self.instances().filter(|(_, it)| plain(&it.name()) == name.full).nth(name.instance)
    }

    pub fn name_of(&self, handle: VirtAddr) -> Option<Name> {
        let full = plain(&self.instances().find(|(_, it)| it.handle == handle)?.1.name());
        let mut namesakes = self.instances().filter(|(_, it)| plain(&it.name()) == full);
        Some(Name { instance: namesakes.position(|(_, it)| it.handle == handle)?, full })
    }

    /// The call of an action, unless it is a store or the scene has no such fastcall.
    pub fn call(&self, action: &Action) -> Option<Call> {
        let Effect::Call { arguments, .. } = action.effect else { return None };
        self.find(&action.fastcall).map(|(space, it)| Call {
            space,
            instance: it.clone(),
            arguments,
        })
    }

    /// The first store of an action, if that is one that the process could make.
    pub fn store(&self, action: &Action) -> Option<Store> {
        let Effect::Store { offset, size, value } = action.effect else { return None };
        let (space, instance) = self.find(&action.fastcall)?;
        let layout = &self.spaces[space];
        let address = layout.shared_start(instance)?.checked_add(offset)?;
        let mut ends =
            [0, u64::from(size) - 1].into_iter().map(|it| layout.role(address.saturating_add(it)));
        ends.all(|role| role == Some(&Role::Shared)).then_some(Store {
            space,
            address,
            size,
            value,
        })
    }

    /// The reverse of [`store`](Self::store).
    pub fn action(
        &self,
        Store { space, address, size, value }: Store,
        repeat: u32,
    ) -> Option<Action> {
        let layout = &self.spaces[space];
        let (region, _) = layout.locate(address).filter(|(it, _)| it.role == Role::Shared)?;
        let owner =
            layout.instances.iter().find(|it| Some(it.function.fastcall.index) == region.index)?;
        let effect = Effect::Store { offset: address - layout.shared_start(owner)?, size, value };
        Some(Action { fastcall: self.name_of(owner.handle)?, effect, repeat })
    }

    /// The stores that give a call of `space` those of its fields that the scene does not have.
    pub fn stores_for<'a>(
        &self,
        space: usize,
        fields: impl Iterator<Item = &'a Field>,
    ) -> impl Iterator<Item = Store> {
        fields.filter_map(move |&Field { origin, size, value, is_read_back, .. }| match origin {
            Origin::Shared(address)
                if !is_read_back && self.read(space, address, size)? != value =>
            {
                Some(Store { space, address, size, value })
            }
            _ => None,
        })
    }
}
