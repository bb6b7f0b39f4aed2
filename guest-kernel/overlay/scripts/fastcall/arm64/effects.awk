# SPDX-License-Identifier: GPL-2.0-only
#
# What one instruction does to the registers and the stack, for check-flow.awk.

BEGIN {
	SP = "sp"
	RETURN_BYTES = 0
	LINK_REGISTER = "x30"
	CALLEE_SAVED = any_of("x1[89] x2[0-9]")

	for (n = 0; n <= 30; n++) {
		REGISTERS[++REGISTER_COUNT] = register_of["x" n] = register_of["w" n] = "x" n
		if (n < 18)
			CALLER_SAVED = CALLER_SAVED " x" n
	}
	REGISTERS[++REGISTER_COUNT] = register_of["sp"] = register_of["wsp"] = SP

	# Any other instruction writes its first operand.
	KEEPS_OPERANDS = any_of("c?cm[pn] tst [ct]bn?z prfu?m setf.* rmif " \
				"st(add|clr|eor|set|[su]m(ax|in)).* st(l?u?r|llr|n?p)[bh]?")
	WRITES_TWO = any_of("ld(n|a?x)?p ldpsw casp.*")
	WRITES_SECOND = any_of("(ld(add|clr|eor|set|[su]m(ax|in))|swp).*")
}

# Takes #16, #-16 and #0x10.
function number(operand) {
	return operand ~ /0x/ ? hex(operand) : substr(operand, 2) + 0
}

function is_whole(operand) {
	return operand ~ /^(x[0-9]+|sp)$/
}

function read_register(operand) {
	return is_whole(operand) ? value_at(operand) : ""
}

function write_register(i, operand, value) {
	if (operand in register_of)
		known[register_of[operand]] = is_whole(operand) && value != "" ? value : "?" i
}

# Commas in brackets separate nothing.
function split_operands(all, list,	n) {
	while (match(all, /^([^,[]|\[[^]]*\])+/)) {
		list[++n] = substr(all, 1, RLENGTH)
		all = substr(all, RLENGTH + 2)
	}
	return n + 0
}

function size_of(op, first) {
	return op ~ /b$/ ? 1 : op ~ /h$/ ? 2 : first ~ /^w/ ? 4 : 8
}

function write_results(i, op, list) {
	if (op ~ WRITES_SECOND)
		write_register(i, list[2], "")
	else if (op !~ KEEPS_OPERANDS)
		write_register(i, list[1], "")
	if (op ~ WRITES_TWO)
		write_register(i, list[2], "")
}

# Operand `at` names the memory. Only stores through SP and the frame pointer
# count. Another pointer may just seem to reach a saved register.
function access(i, op, list, at,	part, parts, base, start, address, bytes, n, loaded) {
	parts = split(list[at], part, /[][,]/)
	base = part[2]
	start = value_at(base)
	address = parts == 3 ? start : part[3] ~ /^#/ ? moved(start, number(part[3])) : ""
	address = moved(address, 0)
	bytes = size_of(op, list[1])

	if (op ~ /^ld(u?r|n?p)$/) {
		for (n = 1; n < at; n++)
			loaded[n] = value_at(moved(address, (n - 1) * 8))
		for (n = 1; n < at; n++)
			write_register(i, list[n], loaded[n])
	} else {
		if (op !~ /^(ld|prf)/ || op ~ WRITES_SECOND) {
			for (n = 1; n < at && (base == SP || base == "x29"); n++)
				store(moved(address, op ~ /p$/ ? (n - 1) * bytes : 0), bytes,
				      op ~ /^st(u?r|n?p)$/ ? read_register(list[n]) : "")
		}
		write_results(i, op, list)
	}

	if (list[at] ~ /!$/)
		write_register(i, base, address)
	else if ((at + 1) in list)
		write_register(i, base, list[at + 1] ~ /^#/ ? moved(start, number(list[at + 1])) : "")
}

function apply(i,	op, list, n, at, amount) {
	op = mnemonic[i]
	n = split_operands(operands[i], list)
	for (at = 1; at <= n && list[at] !~ /^\[/; at++)
		;

	if (at <= n) {
		access(i, op, list, at)
	} else if (op == "mov") {
		write_register(i, list[1], read_register(list[2]))
	} else if (op ~ /^(add|sub)$/ && list[3] ~ /^#/) {
		amount = number(list[3]) * (list[4] == "lsl#12" ? 4096 : 1)
		write_register(i, list[1], moved(read_register(list[2]), op == "add" ? amount : -amount))
	} else if (op == "and" && list[3] ~ /^#/ && number(list[3]) < 0 && list[1] == SP) {
		write_register(i, SP, aligned(read_register(list[2]), -number(list[3])))
	} else if (n) {
		write_results(i, op, list)
	}
}

# One of "stop", "bad", "return", "call", "jump", "branch" and "plain".
function kind_of(i,	op) {
	op = mnemonic[i]

	# check-code.awk has refused an indirect branch.
	if (op ~ /^(udf|brk|bl?r(a[ab]z?)?)$/)
		return "stop"
	return op ~ /^\./ ? "bad" : op ~ /^ret/ ? "return" : op == "bl" ? "call" : \
	       op == "b" ? "jump" : op ~ /^(bc?\.|[ct]bn?z)/ ? "branch" : "plain"
}

function branch_operand(i,	target) {
	target = operands[i]
	sub(/.*,/, "", target)
	return target
}

function enter_function() {
}

function is_plain_return(i) {
	return operands[i] == ""
}

function has_return_address() {
	return known[LINK_REGISTER] == LINK_REGISTER "@0"
}

function leave_function(i) {
}

function is_frame_change(i) {
	return mnemonic[i] ~ /^(sub|add)$/ && operands[i] ~ /^sp,sp,/
}
