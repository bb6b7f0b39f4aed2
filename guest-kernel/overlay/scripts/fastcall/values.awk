# SPDX-License-Identifier: GPL-2.0-only
#
# What check-flow.awk knows of the registers and the stack.
#
# known[] maps a register, a stack address or a flag to a value:
#
#   rbx@0, ...       what that register held when the function was entered
#   return@0         the function's return address
#   rsp@-16          an address on the stack; SP has the register's name
#   rsp@-8&64@-16    the same, from where RSP was aligned to 64 bytes
#   ?7               anything; instruction 7 has put it there

function is_stack_address(value) {
	return index(value, SP "@") == 1
}

function offset_of(address) {
	sub(/.*@/, "", address)
	return address + 0
}

function base_of(address) {
	sub(/@[^@]*$/, "", address)
	return address
}

function moved(address, bytes) {
	return is_stack_address(address) ? base_of(address) "@" (offset_of(address) + bytes) : ""
}

# How far below the entry's stack pointer an address can be.
function depth_of(address) {
	return base_depth[base_of(address)] - offset_of(address)
}

function aligned(address, bytes,	base) {
	if (!is_stack_address(address))
		return ""

	base = address "&" bytes
	base_depth[base] = depth_of(address) + bytes - (bytes >= 8 && !(offset_of(address) % 8) ? 8 : 1)
	return base "@0"
}

function value_at(key) {
	return key in known ? known[key] : ""
}

function store(address, bytes, value,	n) {
	if (address == "")
		return

	for (n = -7; n < bytes; n++)
		delete known[moved(address, n)]
	if (bytes == 8 && value ~ /^[a-z]/)
		known[address] = value
}

function forget(i, registers,	list, n) {
	for (n = split(registers, list); n; n--)
		known[list[n]] = "?" i
}
