# SPDX-License-Identifier: GPL-2.0-only
#
# Reads `objdump --syms --disassemble` of a linked blob, for check-code.awk and
# check-flow.awk. Instructions are numbered from 1, in the order of the listing.
#
#   mnemonic[i], operands[i]  without prefixes, and with no comment
#   falls_to[i]               the next instruction of the same function, or 0
#   instruction_at[address]   the other way from an address
#   entry[name]               the address of each global function

BEGIN {
	CONVFMT = "%.0f"
}

# Takes 0x10, $0x10, #0x10, -0x10 and $0xfffffffffffffff0.
function hex(digits,	sign, i, value) {
	sub(/^[$#]/, "", digits)
	sign = sub(/^-/, "", digits) ? -1 : 1
	sub(/^0x/, "", digits)
	if (length(digits) == 16 && digits ~ /^ffffffff/)
		return hex(substr(digits, 9)) - 2 ^ 32

	for (i = 1; i <= length(digits); i++)
		value = value * 16 + index("0123456789abcdef", substr(digits, i, 1)) - 1
	return sign * value
}

# Matches any of the words in a list.
function any_of(words) {
	gsub(/ +/, "|", words)
	return "^(" words ")$"
}

# A function is exempt if a symbol NAME.unchecked exists. So are the parts that
# gcc splits off it, such as NAME.cold.
function is_checked(i,	name) {
	name = owner[i]
	sub(/\..*/, "", name)
	return !((name ".unchecked") in symbols)
}

function fail(message) {
	if (!(message in said))
		printf "%s: error: %s\n", file, message
	said[message] = failed = 1
}

function refuse(i, cause, fix) {
	if (is_checked(i))
		fail(owner[i] ": " cause ": " text[i] " (" place[i] "); " fix)
}

# Value Flags Section Size [Visibility] Name
/^[0-9a-f]+ .......  *[^ ]+\t/ {
	symbols[$NF] = 1
	if (substr($0, 24, 1) != "F")
		next

	split($0, halves, "\t")
	function_name[hex($1)] = $NF
	function_size[hex($1)] = hex(substr(halves[2], 1, 16))
	if ($2 == "g")
		entry[$NF] = hex($1)
	next
}

/^[^ ].*:[0-9]+( \(discriminator [0-9]+\))?$/ {
	source_line = $0
	sub(/ \(discriminator.*/, "", source_line)
	sub(/.*\//, "", source_line)
	next
}

/^ *[0-9a-f]+:\t/ {
	address = hex(substr($1, 1, length($1) - 1))
	instruction_at[address] = ++count

	if (address in function_name) {
		function_start = address
		symbol = function_name[address]
		function_end = function_size[address] ? address + function_size[address] : -1
	} else if (address != function_end) {
		falls_to[count - 1] = count
	}
	owner[count] = symbol == "" ? "code outside a function" : symbol
	place[count] = source_line != "" ? source_line : sprintf("at +0x%x", address - function_start)

	sub(/^[^\t]*\t/, "")
	read_instruction(count)
}
