# SPDX-License-Identifier: GPL-2.0-only
#
# Follows every path from each global function, and refuses one that breaks the
# calling convention. Follows listing.awk, values.awk and the architecture's
# effects.awk.
#
# A local function may have a convention of its own, so a call has the effect
# that walking the callee has found. The walk visits an instruction once for
# each stack pointer that it is reached with, until nothing more is forgotten there.

BEGIN {
	# FASTCALL_STACK_SIZE. No frame can step over the guard page below it.
	STACK_SIZE = 4096
	FRAME_LIMIT = STACK_SIZE / 4
}

function pack(	key, packed) {
	for (key in known)
		packed = packed " " key " " known[key]
	return packed
}

function unpack(packed,	word, n) {
	split("", known)
	for (n = split(packed, word); n; n -= 2)
		known[word[n - 1]] = word[n]
}

# Keeps of a packed state what also holds in known[].
function merge(packed, i,	word, n, total, value, merged) {
	total = split(packed, word)
	for (n = 1; n < total; n += 2) {
		value = value_at(word[n])
		if (word[n + 1] == value || word[n + 1] ~ /^\?/)
			value = word[n + 1]
		else if (value !~ /^\?/)
			value = "?" i
		merged = merged " " word[n] " " value
	}
	return merged
}

# Lets the walk of function f go on from instruction i to another.
function reach(f, i, to,	node, state) {
	node = f SUBSEP to SUBSEP known[SP]
	state = node in state_at ? merge(state_at[node], i) : pack()
	if (state != state_at[node] && !(node in is_pending)) {
		pending[f, ++pending_count[f]] = node
		is_pending[node] = 1
	}
	state_at[node] = state
}

function fall_through(f, i) {
	if (falls_to[i])
		reach(f, i, falls_to[i])
	else
		refuse(i, "runs off its end", "end every path with ret")
}

# The instruction that a direct branch goes to, or 0.
function target_of(i,	address) {
	address = hex(branch_operand(i))
	if (address in instruction_at)
		return instruction_at[address]

	refuse(i, "call out of the blob, to 0x" branch_operand(i) ", or into data or an instruction",
	       "branch only to labels in the code")
	return 0
}

# The instruction that is to blame for a value, or else i.
function culprit(value, i) {
	return value ~ /^\?/ ? substr(value, 2) + 0 : i
}

function check_return(f, i,	n, name) {
	if (!is_plain_return(i))
		return refuse(i, "unbalanced stack", "end with a plain ret")
	if (known[SP] != SP "@0")
		return refuse(i, "unbalanced stack", "pop all that was pushed, on every path")
	if (!has_return_address())
		return refuse(i, "return address is overwritten", "keep locals below it")
	leave_function(i)

	returns[f] = 1
	for (n = 1; n <= REGISTER_COUNT; n++) {
		name = REGISTERS[n]
		if (known[name] != name "@0" && !((f, name) in changed_by))
			changed_by[f, name] = culprit(known[name], i)
	}
}

function check_saved_registers(f,	n, name) {
	for (n = 1; n <= REGISTER_COUNT; n++) {
		name = REGISTERS[n]
		if (name ~ CALLEE_SAVED && (f, name) in changed_by)
			refuse(changed_by[f, name], name " is not restored for the caller of " owner[f],
			       "push it first and pop it before each ret, or use a scratch register")
	}
}

function follow_call(f, i, callee,	state, n, name, key, need) {
	leave_function(i)
	forget(i, LINK_REGISTER)

	if (!(callee in stack_need)) {
		state = pack()
		walk(callee)
		unpack(state)
	}

	# The callee's frame takes the place of all below the stack pointer.
	for (key in known) {
		if (base_of(key) == base_of(known[SP]) && offset_of(key) < offset_of(known[SP]))
			known[key] = "?" i
	}

	# What is still being walked, or is exempt, is taken to keep the convention.
	if (callee in is_walking || !is_checked(callee)) {
		is_recursive[callee] = 1
		forget(i, CALLER_SAVED)
		if (falls_to[i])
			reach(f, i, falls_to[i])
		return
	}

	need = depth_of(known[SP]) + stack_need[callee]
	if (need + RETURN_BYTES > STACK_SIZE && stack_need[callee] <= STACK_SIZE)
		refuse(i, "calls need " (need + RETURN_BYTES) " bytes of stack, and there are " STACK_SIZE,
		       "keep large data in a private page")
	need_stack(f, need)

	for (n = 1; n <= REGISTER_COUNT; n++) {
		name = REGISTERS[n]
		if ((callee, name) in changed_by)
			known[name] = "?" changed_by[callee, name]
	}
	if (callee in returns)
		fall_through(f, i)
}

# A return address on the stack counts too.
function need_stack(f, bytes) {
	if (stack_need[f] < bytes + RETURN_BYTES)
		stack_need[f] = bytes + RETURN_BYTES
}

# Whether the walk can go on with the stack pointer as instruction i has left it.
function check_stack(f, i,	depth) {
	if (!is_stack_address(known[SP])) {
		if (is_frame_change(i))
			refuse(i, "stack frame of variable size", "use a fixed size, or a private page")
		else
			refuse(i, toupper(SP) " is loaded with what is not its own value", "stay on the given stack")
		return 0
	}

	depth = depth_of(known[SP])
	if (depth > FRAME_LIMIT)
		refuse(i, "stack frame of " depth " bytes, and the limit is " FRAME_LIMIT,
		       "keep large data in a private page, and do not push in a loop")
	else if (depth < 0)
		refuse(i, "unbalanced stack", "pop only what was pushed")
	else
		need_stack(f, depth)
	return depth >= 0 && depth <= FRAME_LIMIT
}

function step(f, i,	kind, target) {
	kind = kind_of(i)
	if (kind == "stop" || !is_checked(i))
		return

	if (kind == "bad") {
		refuse(i, "runs into bytes that are no instruction", "put data in .rodata")
	} else if (kind == "return") {
		check_return(f, i)
	} else if (kind == "call") {
		if ((target = target_of(i)))
			follow_call(f, i, target)
	} else if (kind == "jump" || kind == "branch") {
		apply(i)
		if ((target = target_of(i)))
			reach(f, i, target)
		if (kind == "branch")
			fall_through(f, i)
	} else {
		apply(i)
		if (check_stack(f, i))
			fall_through(f, i)
	}
}

# Walks the function whose first instruction is f.
function walk(f,	n, node, part) {
	is_walking[f] = 1
	need_stack(f, 0)

	split("", known)
	for (n = 1; n <= REGISTER_COUNT; n++)
		known[REGISTERS[n]] = REGISTERS[n] "@0"
	enter_function()
	reach(f, f, f)

	while (pending_count[f]) {
		node = pending[f, pending_count[f]--]
		delete is_pending[node]
		unpack(state_at[node])
		split(node, part, SUBSEP)
		step(f, part[2] + 0)
	}

	delete is_walking[f]
	if (f in is_entry || f in is_recursive)
		check_saved_registers(f)
}

END {
	for (name in entry) {
		entries++
		if (entry[name] in instruction_at)
			is_entry[instruction_at[entry[name]]] = 1
	}
	if (!entries)
		fail("no global function; define one with FASTCALL_DEFINE() or SYM_FUNC_START()")

	for (i = 1; i <= count; i++) {
		if (i in is_entry && !(i in stack_need))
			walk(i)
	}
	exit failed
}
