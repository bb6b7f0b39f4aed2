# SPDX-License-Identifier: GPL-2.0-only
#
# Reads `objdump --syms --disassemble --no-show-raw-insn` of a linked blob, and
# fails if its instructions break the rules of fastcall space.

BEGIN {
	# A quarter of the stack, which leaves room for a few levels of calls.
	FRAME_LIMIT = 1024

	PREFIX = "^(lock|rep[a-z]*|notrack|bnd|data16|addr32|rex[.A-Z]*|[cdes]s) +"
	VECTOR_OPERAND = "%([xyzt]?mm[0-9]|st|k[0-7])"
	VECTOR_STATE = "^(f[a-z0-9]+|emms|vzero[a-z]+|v?(ld|st)mxcsr|xsave.*|xrstor.*)$"

	# These let interrupts in, or leave ring 0 behind the dispatcher's back.
	FORBIDDEN = "^(sti|hlt|popf.?|swapgs|int|iret.?|lret.?|sys(call|enter|ret.?|exit.?))$"
}

function refuse(cause) {
	printf "%s: error: %s: %s\n", file, symbol, cause
	failed = 1
}

function hex(digits,	i, value) {
	sub(/^\$?0x/, "", digits)
	for (i = 1; i <= length(digits); i++)
		value = value * 16 + index("0123456789abcdef", substr(digits, i, 1)) - 1
	return value
}

# Adds up all that a function takes, on whichever path: an upper bound.
function grow_frame(bytes) {
	if (frame <= FRAME_LIMIT && frame + bytes > FRAME_LIMIT)
		refuse("stack frame of " frame + bytes " bytes; the limit is " FRAME_LIMIT)
	frame += bytes
}

function check_stack(mnemonic, operands,	amount, negative) {
	if (mnemonic ~ /^push/)
		grow_frame(8)
	if (operands !~ /,%rsp$/)
		return

	amount = operands
	sub(/[,(].*/, "", amount)
	negative = amount ~ /^\$0xffffffff........$/

	if (mnemonic ~ /^sub/ && amount !~ /^\$/)
		refuse("stack frame of variable size")
	else if (mnemonic ~ /^sub/ && !negative)
		grow_frame(hex(amount))
	else if (mnemonic ~ /^(add|and)/ && negative)
		grow_frame(2 ^ 32 - hex(substr(amount, 12)))
	else if (mnemonic ~ /^lea/ && operands ~ /^-0x[0-9a-f]+\(%rsp\)/)
		grow_frame(hex(substr(amount, 2)))
}

function check_branch(operands) {
	if (operands ~ /^\*/) {
		refuse("indirect branch, which may be a call out of the blob")
		return
	}
	sub(/^0x/, "", operands)
	branches++
	branch_target[branches] = operands
	branch_symbol[branches] = symbol
}

# The symbol table: Value Flags Section Size [Visibility] Name
/^[0-9a-f]+ .*F \.text\t/ {
	if ($2 == "g") {
		entry[$NF] = 1
		entries++
	}
	function_symbol[$NF] = 1
	next
}

/^[0-9a-f]+ <.*>:$/ {
	label = substr($2, 2, length($2) - 3)
	if (label in function_symbol) {
		symbol = label
		frame = 0
		at_entry = label in entry
	}
	next
}

/^ *[0-9a-f]+:\t/ {
	instruction_at[substr($1, 1, length($1) - 1)] = 1
	sub(/^[^\t]*\t/, "")
	sub(/ *[#<].*/, "")
	while (sub(PREFIX, ""))
		;

	if (at_entry && $1 != "endbr64")
		refuse("does not start with endbr64")
	at_entry = 0

	if ($2 ~ /%[fg]s:/ || $1 ~ /^[fg]s$/)
		refuse("access through FS or GS, which are the user's: " $0)
	else if ($2 ~ VECTOR_OPERAND || $1 ~ VECTOR_STATE)
		refuse("vector register or state, which is the user's: " $0)
	else if ($1 ~ FORBIDDEN)
		refuse("forbidden instruction: " $0)
	else if ($1 ~ /^(l?call|l?jmp|j|loop)/)
		check_branch($2)
	else
		check_stack($1, $2)
}

END {
	for (i = 1; i <= branches; i++) {
		symbol = branch_symbol[i]
		if (!(branch_target[i] in instruction_at))
			refuse("call out of the blob, to 0x" branch_target[i])
	}

	if (!entries) {
		printf "%s: error: no global function\n", file
		failed = 1
	}
	exit failed
}
