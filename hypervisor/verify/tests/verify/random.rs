// SPDX-License-Identifier: MIT OR Apache-2.0

//! Seeded random eBPF, as an object for us and as a run of rbpf's interpreter.
//!
//! A program has one shared variable. Its indexes are checked in ways that may or may not be enough,
//! so many programs are rejected.

#![allow(clippy::cast_possible_truncation, clippy::cast_possible_wrap, reason = "random bits")]

use rand_pcg::Pcg64;
use rand_pcg::rand_core::{Rng, SeedableRng};

pub const MEMORY: &str = "memory";
pub const MEMORY_SIZE: usize = 200;
const EDGES: [u64; 8] = [0, 1, 31, 64, 1 << 31, 1 << 32, 1 << 63, 0xffff];
const STACK_USED: i16 = 32;

pub struct Random(Pcg64);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(Pcg64::seed_from_u64(seed))
    }

    pub fn below(&mut self, limit: usize) -> usize {
        (self.0.next_u64() % limit as u64) as usize
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Often small, or beside a place where something wraps.
    pub fn value(&mut self) -> u64 {
        match self.below(6) {
            0 => self.0.next_u64(),
            1 => self.pick(&EDGES).wrapping_add(self.below(5) as u64).wrapping_sub(2),
            2 => (self.below(40) as u64).wrapping_neg(),
            3 => self.pick(&EDGES) + self.below(40) as u64,
            _ => self.below(40) as u64,
        }
    }

    pub fn arguments(&mut self) -> [u64; 4] {
        [(); 4].map(|()| self.value())
    }
}

pub struct Program {
    pub code: Vec<[u8; 8]>,
    /// The loads of the variable's address.
    relocations: Vec<usize>,
    random: Random,
    /// The registers that no enclosing loop needs.
    free: Vec<u8>,
}

pub fn instruction(opcode: u8, dst: u8, src: u8, offset: i16, imm: i32) -> [u8; 8] {
    let ([a, b], [c, d, e, f]) = (offset.to_le_bytes(), imm.to_le_bytes());
    [opcode, src << 4 | dst, a, b, c, d, e, f]
}

fn wide(dst: u8, value: u64) -> [[u8; 8]; 2] {
    [instruction(0x18, dst, 0, 0, value as i32), instruction(0, 0, 0, 0, (value >> 32) as i32)]
}

impl Program {
    pub fn of(code: &[[u8; 8]]) -> Self {
        Self {
            code: code.into(),
            relocations: Vec::new(),
            random: Random::new(0),
            free: Vec::new(),
        }
    }

    pub fn new(seed: u64) -> Self {
        let mut it = Self { random: Random::new(seed), free: (0..10).collect(), ..Self::of(&[]) };
        for reg in [0, 5, 6, 7, 8, 9] {
            let (from, value) = (it.random.pick(&[0, 1, 2, 3, 4]), it.random.value());
            if from == 0 { it.code.extend(wide(reg, value)) } else { it.put(0xbf, reg, from, 0, 0) }
        }
        (1..=4).for_each(|reg| it.put(0x7b, 10, reg, -8 * i16::from(reg), 0));
        it.block(2);
        // Registers that are left out are dead early, which the compiler makes use of.
        for reg in 1..10 {
            if it.random.below(3) > 0 {
                it.put(0x27, 0, 0, 0, 0x0100_0193);
                it.put(0xaf, 0, reg, 0, 0);
            }
        }
        it.put(0x95, 0, 0, 0, 0);
        it
    }

    fn put(&mut self, opcode: u8, dst: u8, src: u8, offset: i16, imm: i32) {
        self.code.push(instruction(opcode, dst, src, offset, imm));
    }

    fn writable(&mut self) -> u8 {
        self.random.pick(&self.free.clone())
    }

    fn block(&mut self, depth: usize) {
        for _ in 0..=self.random.below(3 + 3 * depth) {
            let (reg, any) = (self.writable(), self.random.below(10) as u8);
            match self.random.below(if depth > 0 { 12 } else { 8 }) {
                0..4 => self.arithmetic(reg),
                4 => self.extension(reg),
                5 => {
                    let offset = -8 - self.random.below(STACK_USED as usize - 7) as i16;
                    let aligned = offset & self.random.pick(&[!0, !3, !7]);
                    self.access(10, aligned);
                }
                6 | 7 => self.look_up(any),
                8..11 => {
                    let skip = self.branch(any);
                    self.block(depth - 1);
                    match self.random.below(6) {
                        0 => self.put(0x95, 0, 0, 0, 0),
                        1 | 2 => {
                            let end = self.code.len();
                            self.put(0x05, 0, 0, 0, 0);
                            self.aim(skip, self.code.len());
                            self.block(depth - 1);
                            self.aim(end, self.code.len());
                            continue;
                        }
                        _ => {}
                    }
                    self.aim(skip, self.code.len());
                }
                _ => self.repeat(reg, depth),
            }
        }
    }

    fn aim(&mut self, jump: usize, to: usize) {
        self.code[jump][2..4].copy_from_slice(&(to as i16 - jump as i16 - 1).to_le_bytes());
    }

    fn arithmetic(&mut self, dst: u8) {
        let kind = self.random.pick(&[0, 0, 1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 11, 12]);
        let (class, mut imm) = (self.random.pick(&[4, 7]), self.random.value() as i32);
        if self.random.below(2) == 0 {
            let src = self.random.below(10) as u8;
            self.put(kind << 4 | 8 | class, dst, src, 0, 0);
        } else {
            let last_count = if class == 4 { 31 } else { 63 };
            imm &= if matches!(kind, 6 | 7 | 12) { last_count } else { !0 };
            self.put(kind << 4 | class, dst, 0, 0, imm);
        }
        // Against RFC 9669, rbpf keeps the upper half after a 32-bit remainder by zero.
        if (kind, class) == (9, 4) {
            self.put(0xbc, dst, dst, 0, 0);
        }
    }

    /// Byte order, negation, and the idioms of clang that are treated as one.
    fn extension(&mut self, reg: u8) {
        let (other, class) = (self.writable(), self.random.pick(&[4, 7]));
        let (bits, divisor) = (self.random.pick(&[16, 32, 64]), 1 + self.random.below(30) as i32);
        let (order, shift) = (self.random.pick(&[0xd4, 0xdc]), self.random.pick(&[0x77, 0xc7]));
        let steps: &[_] = match self.random.below(5) {
            0 => &[(order, reg, 0, bits)],
            1 => &[(0x80 | class, reg, 0, 0)],
            2 => &[(0x67, reg, 0, 32), (shift, reg, 0, 32)],
            3 => &[
                (0xbf, other, reg, 0),
                (self.random.pick(&[0, 0x20, 0x60]) | class, other, 0, divisor),
                (class, other, 0, -divisor),
            ],
            _ => &[
                (0xb8 | class, other, reg, 0),
                (0x30 | class, other, 0, divisor),
                (0x20 | self.random.pick(&[class, class, 7]), other, 0, divisor),
                (0x18 | class, reg, other, 0),
            ],
        };
        steps.iter().for_each(|&(opcode, dst, src, imm)| self.put(opcode, dst, src, 0, imm));
    }

    /// Gives its number, for [`Self::aim`].
    fn branch(&mut self, left: u8) -> usize {
        let opcode = self.random.pick(&[1, 2, 3, 4, 5, 6, 7, 10, 11, 12, 13]) << 4;
        let (class, imm) = (self.random.pick(&[5, 6]), self.random.value() as i32);
        // Against RFC 9669, rbpf does not extend the sign of every such constant.
        if self.random.below(3) == 0 || (class == 5 && imm < 0) {
            let right = self.random.below(10) as u8;
            self.put(opcode | 8 | class, left, right, 0, 0);
        } else {
            self.put(opcode | class, left, 0, 0, imm);
        }
        self.code.len() - 1
    }

    fn access(&mut self, base: u8, offset: i16) {
        let (size, reg, imm) =
            (self.random.pick(&[0, 8, 16, 24]), self.writable(), self.random.value());
        match self.random.below(5) {
            0 | 1 if reg != base => self.put(0x61 | size, reg, base, offset, 0),
            2 | 3 if reg != base => self.put(0x63 | size, base, reg, offset, 0),
            _ => self.put(0x62 | size, base, 0, offset, imm as i32),
        }
    }

    fn look_up(&mut self, index: u8) {
        let pointer = self.writable();
        if pointer == index || !self.free.contains(&index) && self.random.below(2) == 0 {
            return;
        }
        // Sometimes the address is computed before the check.
        let (is_early, is_stack) = (self.random.below(4) == 0, self.random.below(4) == 0);
        if is_early {
            self.point(pointer, index, is_stack);
        }
        let (mut checks, limit) = (Vec::new(), self.random.below(24) as i32);
        match self.random.below(8) {
            0 if !is_early => checks.extend([self.branch(index), self.branch(index)]),
            1 | 2 if !is_early && self.free.contains(&index) => self.put(0x57, index, 0, 0, limit),
            way => {
                checks.push(self.code.len());
                self.put(if way == 3 { 0x26 } else { 0x25 }, index, 0, 0, limit);
            }
        }
        if !is_early {
            if self.random.below(4) == 0 && self.free.contains(&index) {
                self.arithmetic(index);
            }
            self.point(pointer, index, is_stack);
        }
        for _ in 0..=self.random.below(2) {
            let offset = if is_stack { -STACK_USED } else { self.random.below(172) as i16 };
            self.access(pointer, offset);
        }
        checks.into_iter().for_each(|check| self.aim(check, self.code.len()));
        self.put(0xbf, pointer, index, 0, 0);
    }

    fn point(&mut self, pointer: u8, index: u8, is_stack: bool) {
        if is_stack {
            self.put(0xbf, pointer, 10, 0, 0);
        } else {
            self.relocations.push(self.code.len());
            self.code.extend(wide(pointer, 0));
        }
        self.put(0x0f, pointer, index, 0, 0);
    }

    fn repeat(&mut self, counter: u8, depth: usize) {
        let (rounds, is_up) = (1 + self.random.below(7) as i32, self.random.below(2) == 0);
        if is_up {
            self.put(0xb7, counter, 0, 0, 0);
        } else {
            self.put(0x57, counter, 0, 0, rounds);
            self.put(0x07, counter, 0, 0, 1);
        }
        let head = self.code.len();
        self.free.retain(|&reg| reg != counter);
        self.block(depth - 1);
        self.free.push(counter);
        let class = self.random.pick(&[4, 7]);
        self.put(class, counter, 0, 0, if is_up { 1 } else { -1 });
        self.put(0x55, counter, 0, 0, if is_up { rounds } else { 0 });
        self.aim(self.code.len() - 1, head);
    }

    /// What rbpf makes of it.
    pub fn interpret(&self, arguments: [u64; 4], memory: &mut [u8; MEMORY_SIZE]) -> u64 {
        let mut code = self.code.clone();
        for &at in &self.relocations {
            let pointer = code[at][1];
            code[at..at + 2].copy_from_slice(&wide(pointer, memory.as_mut_ptr() as u64));
        }
        let prologue = (1..).zip(arguments).flat_map(|(reg, value)| wide(reg, value));
        let code: Vec<_> = prologue.chain(code).flatten().collect();
        let mut vm = rbpf::EbpfVmRaw::new(None).unwrap();
        vm.set_verifier(|_| Ok(())).unwrap();
        vm.set_program(&code).unwrap();
        vm.execute_program(memory).expect("an accepted program must not fault")
    }

    /// An ELF object with the function `f`.
    pub fn object(&self) -> Vec<u8> {
        let pack = |fields: &[(usize, usize)]| -> Vec<u8> {
            fields
                .iter()
                .flat_map(|&(value, size)| value.to_le_bytes().into_iter().take(size))
                .collect()
        };
        let names = format!("\0f\0{MEMORY}\0fastcall.shared\0.text\0");
        let name = |it: &str| names.find(it).unwrap();
        let symbol = |it, kind, section, size| {
            pack(&[(name(it), 4), (kind, 2), (section, 2), (0, 8), (size, 8)])
        };
        let code = self.code.concat();
        let symbols =
            [vec![0; 24], symbol("f", 0x12, 2, code.len()), symbol(MEMORY, 0x11, 3, MEMORY_SIZE)];
        let relocations =
            self.relocations.iter().flat_map(|at| pack(&[(8 * at, 8), (2 << 32 | 1, 8)]));
        // Each has a name, a type, flags, a link, more information, and contents.
        let sections = [
            (0, 0, 0, 0, 0, Vec::new()),
            (0, 3, 0, 0, 0, names.clone().into_bytes()),
            (name(".text"), 1, 6, 0, 0, code),
            (name("fastcall"), 1, 3, 0, 0, vec![0; MEMORY_SIZE]),
            (0, 2, 0, 1, 1, symbols.concat()),
            (0, 9, 0, 4, 2, relocations.collect()),
        ];
        let mut file = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
        file.extend(pack(&[(1, 2), (247, 2), (1, 4), (0, 8), (0, 8), (64, 8), (0, 4), (64, 2)]));
        file.extend(pack(&[(0, 4), (64, 2), (sections.len(), 2), (1, 2)]));
        let mut contents = Vec::new();
        for (name, kind, flags, link, info, bytes) in &sections {
            let offset = 64 * (1 + sections.len()) + contents.len();
            file.extend(pack(&[(*name, 4), (*kind, 4), (*flags, 8), (0, 8), (offset, 8)]));
            file.extend(pack(&[(bytes.len(), 8), (*link, 4), (*info, 4), (1, 8), (0, 8)]));
            contents.extend(bytes);
        }
        file.extend::<Vec<u8>>(contents);
        file
    }
}
