# SPDX-License-Identifier: GPL-2.0-only
#
# Refuses the instructions that have no place in fastcall space. Follows
# listing.awk.

BEGIN {
	PREFIX = "^(lock|rep[a-z]*|notrack|bnd|xacquire|xrelease|data16|addr32|rex[.A-Z]*|[cdes]s) +"

	VECTOR_OPERAND = "%([xyzt]?mm[0-9]|st|k[0-7]|bnd[0-3])"
	VECTOR_STATE = any_of("f[a-z0-9]+ wait emms vzero[a-z]+ v?(ld|st)mxcsr v?cvt[a-z0-9]+ " \
			      "xsave.* xrstor.* (ld|st)tilecfg tilerelease wrpkru")

	# These let interrupts in, or leave ring 0 behind the dispatcher's back.
	LEAVES = any_of("sti cli hlt popf.? int int1 icebp iret.? uiret eret[su] lret.? " \
			"sys(call|enter|ret.?|exit.?) rsm")

	SEGMENT = any_of("swapgs (rd|wr)[fg]sbase l[fgs]s lkgs")

	# The dispatcher restores none of the CPU's own state. INVLPG, MONITOR, MWAIT
	# and RDPMC change none of it, and are allowed.
	SYSTEM = any_of("stac clac (rd|wr)msr.* u(rd|wr)msr xsetbv clts lmsw.? l[gil]dt.? ltr.? " \
			"ins?[bwl]? outs?[bwl]? invd wb(no)?invd inv(pcid|ept|vpid|lpga|lpgb) tlbsync " \
			"vm(call|mcall|func|gexit|launch|resume|xon|xoff|clear|ptrld|ptrst) " \
			"vm(read|write|run|load|save) stgi clgi skinit getsec encl[suv] seam.* tdcall " \
			"pconfig pvalidate psmash rmp.* hreset loadiwkey clui stui senduipi " \
			"incssp. wru?ss. rstorssp saveprevssp (set|clr)ssbsy")
}

# From the current line, for listing.awk.
function read_instruction(i) {
	sub(/ *#.*/, "")
	$1 = $1
	text[i] = $0

	while (sub(PREFIX, ""))
		;
	mnemonic[i] = $1
	operands[i] = $2
}

function check_instruction(i,	op, args) {
	op = mnemonic[i]
	args = operands[i]

	if (args ~ /%[fg]s:/ || op ~ /^[fg]s$/)
		refuse(i, "access through FS or GS, which are the user's",
		       "index per-CPU state with fastcall_cpu()")
	else if (args ~ VECTOR_OPERAND || op ~ VECTOR_STATE)
		refuse(i, "vector register or state, which is the user's", "use general registers")
	else if (op ~ LEAVES)
		refuse(i, "forbidden instruction",
		       "interrupts are off and must stay so, and a function ends with ret")
	else if (op ~ SEGMENT || args ~ /,%[c-gs]s$/ || (op ~ /^pop/ && args ~ /^%[fg]s$/))
		refuse(i, "forbidden instruction",
		       "segment registers and their bases are the user's, so leave them alone")
	else if (op ~ SYSTEM || args ~ /%(cr|db|dr)[0-9]/)
		refuse(i, "forbidden instruction", "do privileged work in the provider's kernel code")
	else if (op ~ /^l?(call|jmp)/ && args ~ /^\*/)
		refuse(i, "indirect branch, which may be a call out of the blob",
		       "use a switch in place of a function pointer")
}

END {
	for (i = 1; i <= count; i++)
		check_instruction(i)

	for (name in entry) {
		if (!(entry[name] in instruction_at) || mnemonic[instruction_at[entry[name]]] != "endbr64")
			fail(name ": does not start with endbr64; make that its first instruction")
	}
}
