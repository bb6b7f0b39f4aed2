#!/bin/sh
# SPDX-License-Identifier: GPL-2.0-only
#
# Usage: embed-blob.sh NAME.fc.elf > NAME.blob.c
#
# Writes C that holds the blob and describes each of its global functions.

set -eu

elf=$1
: "${OBJCOPY:=objcopy}" "${READELF:=readelf}"
export LC_ALL=C

trap 'rm -f "$elf.bin"' EXIT
"$OBJCOPY" -O binary "$elf" "$elf.bin"
symbols=$("$READELF" -W --symbols "$elf")

cat <<EOF
/* Generated from ${elf##*/}. */
#include <linux/fastcall.h>

/* For debuggers, which need only the .ko. The section is not loaded. */
asm(".pushsection .debug_fastcall.$(basename "$elf" .fc.elf), \\"\\"\\n"
    ".incbin \\"$elf\\"\\n"
    ".popsection");

static const u8 code[] = {
$(od -A n -v -t x1 "$elf.bin" | sed 's/ \(..\)/ 0x\1,/g')
};
EOF

# Num: Value Size Type Bind Vis Ndx Name
printf '%s\n' "$symbols" | awk '$4 == "FUNC" && $5 == "GLOBAL" {
	printf "\nFASTCALL_DECLARE(%s);\n", $8
	printf "const struct fastcall_function fastcall_function_%s = {\n", $8
	printf "\t.name = \"%s\",\n\t.code = code,\n\t.size = sizeof(code),\n", $8
	printf "\t.offset = 0x%s,\n};\n", $2
}'
