// SPDX-License-Identifier: MIT OR Apache-2.0

//! Appends to a function, for the readers of LLVM IR and of eBPF.

use super::{
    Alu, Block, Code, Condition, Edge, End, Inst, Label, Op, Operand, Test, Var, ZERO, mask,
};
use crate::error::flaw;
use crate::source::Line;

pub struct Builder {
    pub code: Code,
    /// Where instructions go.
    pub block: Label,
    pub line: Line,
}

impl Builder {
    pub fn new() -> Self {
        let mut builder = Self { code: Code::default(), block: 0, line: 0 };
        builder.new_block();
        builder
    }

    pub fn new_block(&mut self) -> Label {
        let end = End::Refuse(flaw!(Instruction, "it runs off the end of the function"));
        self.code.add(Block::new(end, self.line))
    }

    pub fn set(&mut self, var: Var, op: Op) {
        self.code.blocks[self.block].insts.push(Inst { var, op, line: self.line });
    }

    pub fn put(&mut self, op: Op) -> Operand {
        let var = self.code.new_var();
        self.set(var, op);
        Operand::Var(var)
    }

    pub fn alu(
        &mut self,
        alu: Alu,
        bits: u32,
        left: Operand,
        right: impl Into<Operand>,
    ) -> Operand {
        match (left, right.into()) {
            (Operand::Const(left), Operand::Const(right)) => alu.apply(bits, left, right).into(),
            (left, right) => self.put(Op::Alu(alu, bits, left, right)),
        }
    }

    pub fn compare(&mut self, test: Test, bits: u32, left: Operand, right: Operand) -> Operand {
        self.put(Op::Compare(Condition { test, bits, left, right }))
    }

    /// The lowest `bits` bits.
    pub fn truncate(&mut self, value: Operand, bits: u32) -> Operand {
        if bits >= 64 { value } else { self.alu(Alu::And, 64, value, mask(bits)) }
    }

    pub fn end(&mut self, end: End) {
        let block = &mut self.code.blocks[self.block];
        (block.end, block.line) = (end, self.line);
    }

    pub fn jump(&mut self, to: Label) {
        self.end(End::Jump(Edge::to(to)));
    }

    /// Goes to `to` if the condition holds, and else on in a new block.
    pub fn leave_if(&mut self, condition: Condition, to: Label) {
        let next = self.new_block();
        self.end(End::Branch(condition, [to, next].map(Edge::to)));
        self.block = next;
    }

    /// The values that `arm` makes, which it is told whether the condition holds for.
    pub fn choose(
        &mut self,
        condition: Condition,
        mut arm: impl FnMut(&mut Self, bool) -> Vec<Operand>,
    ) -> Vec<Operand> {
        let [then, otherwise, after] = [(); 3].map(|()| self.new_block());
        self.end(End::Branch(condition, [then, otherwise].map(Edge::to)));
        let mut results = Vec::new();
        for (label, holds) in [(then, true), (otherwise, false)] {
            self.block = label;
            let values = arm(self, holds);
            self.assign(&mut results, &values);
            self.jump(after);
        }
        self.block = after;
        results.into_iter().map(Operand::Var).collect()
    }

    pub fn select(&mut self, condition: Condition, then: Operand, otherwise: Operand) -> Operand {
        self.choose(condition, |_, holds| vec![if holds { then } else { otherwise }])[0]
    }

    /// Sets `vars`, which it adds to as needed.
    pub fn assign(&mut self, vars: &mut Vec<Var>, values: &[Operand]) {
        vars.resize_with(values.len().max(vars.len()), || self.code.new_var());
        vars.iter().zip(values).for_each(|(&var, &value)| self.set(var, Op::Copy(value)));
    }

    /// A quotient or a remainder that cannot trap. Dividing by 0 gives 0, and leaves the dividend.
    pub fn divide(&mut self, alu: Alu, bits: u32, left: Operand, right: Operand) -> Operand {
        let is_special = match alu {
            Alu::Div { signed: true } | Alu::Rem { signed: true } => {
                let above = self.alu(Alu::Add, bits, right, 1);
                Condition::new(Test::AtMost { signed: false }, bits, above, 1)
            }
            _ => Condition::new(Test::Equal, bits, right, ZERO),
        };
        let arm = |this: &mut Self, is_special: bool| {
            if !is_special {
                return vec![this.alu(alu, bits, left, right)];
            }
            // The divisor is 0 or -1.
            let quotient = this.alu(Alu::Mul, bits, left, right);
            if let Alu::Div { .. } = alu {
                return vec![quotient];
            }
            let inverse = this.alu(Alu::Xor, bits, right, u64::MAX);
            vec![this.alu(Alu::And, bits, left, inverse)]
        };
        self.choose(is_special, arm)[0]
    }
}
