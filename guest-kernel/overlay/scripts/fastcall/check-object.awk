# SPDX-License-Identifier: GPL-2.0-only
#
# Reads `readelf -W --section-headers --symbols --relocs` of an object, and
# fails if a copy of it would not work at any address and on its own.

# A copy starts on a page, so arm64's offsets within one hold too.
BEGIN {
	RELATIVE = "^R_(X86_64_(PC32|PLT32)|AARCH64_(CALL26|JUMP26|CONDBR19|TSTBR14|PREL32|" \
		   "(ADR|LD)_PREL_.*|(ADD|LDST[0-9]+)_ABS_LO12_NC))$"
}

function refuse(cause) {
	if (!(cause in said))
		printf "%s: error: %s\n", file, cause
	said[cause] = failed = 1
}

# [Nr] Name Type Address Off Size ES Flg Lk Inf Al
/^ *\[ *[0-9]+\] / {
	sub(/^ *\[ *[0-9]+\] /, "")
	if (NF < 10 || $7 !~ /A/ || $5 ~ /^0+$/ || $1 ~ /^\.(note|eh_frame|discard)/)
		next

	loaded[".rela" $1] = 1
	if ($7 ~ /W/ && $1 !~ /^\.data\.rel\.ro/)
		refuse("writable data in " $1 ": keep state in a private page")
	else if ($1 !~ /^\.(text|rodata|data\.rel\.ro)/)
		refuse("section " $1 " has no place in a blob")
	next
}

/^Relocation section/ {
	section = substr($3, 2, length($3) - 2)
	next
}

# Offset Info Type Value Name + Addend
$3 ~ /^R_/ && section in loaded {
	count++
	type[count] = $3
	target[count] = $5
	next
}

# Num: Value Size Type Bind Vis Ndx Name
$1 ~ /^[0-9]+:$/ && ($7 == "UND" || $7 == "ABS") {
	outside[$8] = 1
}

END {
	for (i = 1; i <= count; i++) {
		if (target[i] in outside && type[i] ~ /_(PLT32|CALL26|JUMP26)$/)
			refuse("call out of the blob, to " target[i] \
			       ": a fastcall can call only what its own file defines")
		else if (target[i] in outside || type[i] !~ RELATIVE)
			refuse("relocation " type[i] " against " target[i] \
			       ": pass addresses in the constants")
	}
	exit failed
}
