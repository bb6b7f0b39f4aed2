# SPDX-License-Identifier: GPL-2.0-only
#
# What one instruction does to the registers and the stack, for check-flow.awk.

BEGIN {
	SP = "rsp"
	RETURN_BYTES = 8
	CALLEE_SAVED = any_of("rbx rbp r1[2-5]")
	CALLER_SAVED = "rax rcx rdx rsi rdi r8 r9 r10 r11"

	REGISTER_COUNT = split("rax rcx rdx rbx rsp rbp rsi rdi r8 r9 r10 r11 r12 r13 r14 r15", REGISTERS)
	for (n = 1; n <= 16; n++) {
		name = REGISTERS[n]
		short = substr(name, 2)
		name_part(name, name, 8)
		name_part(name, n > 8 ? name "d" : "e" short, 4)
		name_part(name, n > 8 ? name "w" : short, 2)
		name_part(name, n > 8 ? name "b" : (n > 4 ? short : substr(short, 1, 1)) "l", 1)
		if (n <= 4)
			name_part(name, substr(short, 1, 1) "h", 1)
	}

	# Any other instruction writes its last operand.
	KEEPS_OPERANDS = any_of("(cmp|test|bt|nop|mul|i?div)[bwlq]? (cmps|scas)[bwlq]? prefetch.* " \
				"clflush(opt)? clwb cldemote invlpg u?monitorx? u?mwaitx? tpause " \
				"ver[rw] ptwrite.? movdir64b enqcmds?")
	WRITES_TWO = any_of("xchg.? xadd.? mulx cmp[a-z]+xadd")

	# The registers that instructions write without naming them.
	ALSO_WRITES["^cpuid$"] = "rax rbx rcx rdx"
	ALSO_WRITES[any_of("(mul|i?div)[bwlq]? cmpxchg(8|16)b rdtsc rdpmc rdpru rdpkru xgetbv")] = "rax rdx"
	ALSO_WRITES["^rdtscp$"] = "rax rcx rdx"
	ALSO_WRITES[any_of("cmpxchg[bwlq]? cbtw cwtl cltq lahf xlatb? xbegin.?")] = "rax"
	ALSO_WRITES[any_of("cwtd cltd cqto")] = "rdx"
	ALSO_WRITES[any_of("(movs|cmps)[bwlq]?")] = "rcx rsi rdi"
	ALSO_WRITES[any_of("(stos|scas)[bwlq]?")] = "rcx rdi"
	ALSO_WRITES[any_of("lods[bwlq]?")] = "rcx rsi"
	ALSO_WRITES["^loop"] = "rcx"
}

function name_part(register, part, bytes) {
	register_of["%" part] = register
	width_of["%" part] = bytes
}

# The stack address that a memory operand names, or "".
function address_of(operand,	part) {
	if (operand !~ /^(-?0x[0-9a-f]+)?\(%r[a-z0-9]+\)$/)
		return ""

	split(operand, part, /[()]/)
	return width_of[part[2]] == 8 ? moved(value_at(register_of[part[2]]), hex(part[1])) : ""
}

function read_operand(operand) {
	if (operand in register_of)
		return width_of[operand] == 8 ? value_at(register_of[operand]) : ""
	return value_at(address_of(operand))
}

# Only stores through RSP and the frame pointer count. Another pointer may just
# seem to reach a saved register, on a path that is never taken.
function write_operand(i, operand, bytes, value) {
	if (operand in register_of)
		known[register_of[operand]] = width_of[operand] == 8 && value != "" ? value : "?" i
	else if (operand ~ /\(%rsp\)$/ || (operand ~ /\(%rbp\)$/ && value_at(known["rbp"]) == "rbp@0"))
		store(address_of(operand), bytes, value)
}

function push(bytes, value) {
	known["rsp"] = moved(known["rsp"], -bytes)
	store(known["rsp"], bytes, value)
}

function pop(i, operand, bytes,	value) {
	value = value_at(known["rsp"])
	known["rsp"] = moved(known["rsp"], bytes)
	write_operand(i, operand, bytes, value)
}

# Commas in parentheses separate nothing.
function split_operands(all, list,	n) {
	while (match(all, /^([^,(]|\([^)]*\))+/)) {
		list[++n] = substr(all, 1, RLENGTH)
		all = substr(all, RLENGTH + 2)
	}
	return n + 0
}

# objdump gives a mnemonic a suffix only if no register tells the size.
function size_of(op, first, last) {
	if (last in register_of)
		return width_of[last]
	if (op ~ /^set/)
		return 1
	if (first in register_of && op !~ /^(s[ah][lr]|r[co][lr])[bwlq]$/)
		return width_of[first]
	return op ~ /b$/ ? 1 : op ~ /w$/ ? 2 : op ~ /l$/ ? 4 : 8
}

function apply(i,	op, list, n, first, last, bytes, value, pattern) {
	op = mnemonic[i]
	n = split_operands(operands[i], list)
	first = list[1]
	last = list[n]
	bytes = size_of(op, first, last)

	if (op ~ /^pushf?[wq]?$/) {
		push(bytes, read_operand(first))
	} else if (op ~ /^pop[wq]?$/) {
		pop(i, first, bytes)
	} else if (op ~ /^enterq?$/ && last == "$0x0") {
		push(8, known["rbp"])
		known["rbp"] = known["rsp"]
		known["rsp"] = moved(known["rsp"], -hex(first))
	} else if (op ~ /^leaveq?$/) {
		known["rsp"] = known["rbp"]
		pop(i, "%rbp", 8)
	} else if (op ~ /^(enter|leave)/) {
		forget(i, "rsp rbp")
	} else if (op == "std" || op == "cld") {
		known["df"] = op == "std" ? "?" i : "clear"
	} else if (op ~ /^movq?$/) {
		write_operand(i, last, bytes, read_operand(first))
	} else if (op ~ /^xchgq?$/) {
		# Of a register with itself, it is padding.
		if (first == last && bytes != 4)
			return
		value = read_operand(first)
		write_operand(i, first, bytes, read_operand(last))
		write_operand(i, last, bytes, value)
	} else if (op ~ /^leaq?$/) {
		write_operand(i, last, bytes, address_of(first))
	} else if (op ~ /^(add|or)[bwlq]?$/ && first == "$0x0" && !(last in register_of)) {
		# With LOCK and on the top of the stack, it is a barrier.
	} else if (op ~ /^(add|sub)q?$/ && first ~ /^\$/) {
		write_operand(i, last, bytes, moved(read_operand(last), op ~ /^add/ ? hex(first) : -hex(first)))
	} else if (op ~ /^andq?$/ && first ~ /^\$/ && hex(first) < 0 && last == "%rsp") {
		known["rsp"] = aligned(known["rsp"], -hex(first))
	} else if (op ~ /^imul/ && n == 1) {
		forget(i, "rax rdx")
	} else {
		if (n && op !~ KEEPS_OPERANDS)
			write_operand(i, last, bytes, "")
		if (op ~ WRITES_TWO)
			write_operand(i, list[n - 1], bytes, "")
		for (pattern in ALSO_WRITES) {
			if (op ~ pattern)
				forget(i, ALSO_WRITES[pattern])
		}
	}
}

# One of "stop", "bad", "return", "call", "jump", "branch" and "plain".
function kind_of(i,	op) {
	op = mnemonic[i]
	sub(/,p[nt]$/, "", op)

	# check-code.awk has refused an indirect branch.
	if (op ~ /^(ud[012].?|int3)$/ || operands[i] ~ /^\*/)
		return "stop"
	if (op ~ /^(\(bad\)|\.byte)/ || operands[i] ~ /\(bad\)/)
		return "bad"
	return op ~ /^ret/ ? "return" : op ~ /^call/ ? "call" : op ~ /^jmp/ ? "jump" : \
	       op ~ /^(j|loop|xbegin)/ ? "branch" : "plain"
}

function branch_operand(i) {
	return operands[i]
}

function enter_function() {
	known["rsp@0"] = "return@0"
	known["df"] = "clear"
}

function is_plain_return(i) {
	return mnemonic[i] ~ /^retq?$/ && operands[i] == ""
}

function has_return_address() {
	return value_at("rsp@0") == "return@0"
}

# For a call and for a return.
function leave_function(i) {
	if (known["df"] != "clear")
		refuse(culprit(known["df"], i), "direction flag is left set", "clear it with cld")
}

function is_frame_change(i) {
	return mnemonic[i] ~ /^(sub|add)/ && operands[i] ~ /,%rsp$/
}
