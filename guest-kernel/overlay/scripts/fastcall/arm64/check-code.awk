# SPDX-License-Identifier: GPL-2.0-only
#
# Refuses the instructions that have no place in fastcall space. Follows
# listing.awk.

BEGIN {
	VECTOR_OPERAND = "(^|[,{[])([bhsdqvzp][0-9]+|za[0-9hv]*|zt0|fp[cs]r|svcr)([],./[}-]|$)"
	VECTOR_STATE = any_of("smst(art|op) rdsvl rdvl add[sp]?[vp]l (sq|uq)?(inc|dec|cnt)[bhwd] setffr")

	# These let interrupts in, or leave EL1 behind the dispatcher's back.
	LEAVES = any_of("svc hvc smc hlt eret.* drps dcps. wfi wfit")

	# These write more registers than effects.awk can tell.
	UNKNOWN_EFFECTS = any_of("(ld|st)64b.* cpyf?[pme].* setg?[pme]n?")

	# They would use the user's keys, or the user's rights.
	AUTHENTICATES = any_of("(pac|aut|xpac).* retaa retab bl?ra[ab]z? ldra[ab]")
	UNPRIVILEGED = any_of("(ld|st)tr.* cpyf?[pme][rw]?t.* setg?[pme]t.*")

	# Where the kernel keeps the task and the CPU, a call has the user's values.
	THREAD_REGISTER = ",(sp_el0|tpidr(ro|2)?_el[012])$"
}

# From the current line, for listing.awk.
function read_instruction(i) {
	sub(/[ \t]*(\/\/|;).*/, "")
	$1 = $1
	text[i] = $0

	mnemonic[i] = $1
	$1 = ""
	sub(/ *<.*/, "")
	gsub(/ /, "")
	operands[i] = $0
}

# The address of a label can look like a register, as b0 does.
function registers_in(i,	args) {
	args = operands[i]
	if (mnemonic[i] ~ /^(b|bl|bc?\..*|[ct]bn?z|adrp?)$/ || (mnemonic[i] ~ /^ldr/ && args !~ /\[/))
		sub(/(^|,)[0-9a-f]+$/, "", args)
	return args
}

# The dispatcher restores none of the CPU's own state. TLBI changes none of it, and is allowed.
function is_privileged(op, args) {
	return (op == "msr" && args !~ /^nzcv,/) || op ~ /^(at|ic|sysl?|gcs.*)$/ ||
	       (op == "dc" && args !~ /^(zva|ci?va(c|u|p|dp)),/)
}

function check_instruction(i,	op, args) {
	op = mnemonic[i]
	args = registers_in(i)

	if (args ~ VECTOR_OPERAND || op ~ VECTOR_STATE)
		refuse(i, "vector register or state, which is the user's", "use general registers")
	else if (op == "mrs" && args ~ THREAD_REGISTER)
		refuse(i, "access through a thread register, which is the user's",
		       "index per-CPU state with fastcall_cpu()")
	else if (op ~ LEAVES || (op == "msr" && args ~ /^(daif|spsel)/))
		refuse(i, "forbidden instruction",
		       "interrupts are off and must stay so, and a function ends with ret")
	else if (op ~ AUTHENTICATES)
		refuse(i, "pointer authentication, whose keys are the user's",
		       "build with -mbranch-protection=none")
	else if (op ~ UNPRIVILEGED)
		refuse(i, "access to user memory", "pass data in a shared page")
	else if (op ~ UNKNOWN_EFFECTS)
		refuse(i, "forbidden instruction", "use ordinary loads and stores")
	else if (is_privileged(op, args))
		refuse(i, "forbidden instruction", "do privileged work in the provider's kernel code")
	else if (op == "br" || op == "blr")
		refuse(i, "indirect branch, which may be a call out of the blob",
		       "use a switch in place of a function pointer")
}

END {
	for (i = 1; i <= count; i++)
		check_instruction(i)
}
