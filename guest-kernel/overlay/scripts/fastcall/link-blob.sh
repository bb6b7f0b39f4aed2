#!/bin/sh
# SPDX-License-Identifier: GPL-2.0-only
#
# Usage: link-blob.sh OBJECT ELF
#
# Links OBJECT into a blob, unless it could not run in fastcall space. The
# checks catch mistakes in trusted code; they are no verifier.

set -eu

object=$1
elf=$2
scripts=$(dirname "$0")
: "${LD:=ld}" "${OBJDUMP:=objdump}" "${READELF:=readelf}" "${SRCARCH:=x86}"
arch=$scripts/$SRCARCH
export LC_ALL=C

# A pipe would hide the failure of its first command.
listing=$("$READELF" -W --section-headers --symbols --relocs "$object")
printf '%s\n' "$listing" | awk -v file="$object" -f "$scripts/check-object.awk" >&2

trap 'rm -f "$elf.tmp"' EXIT
"$LD" -z noexecstack -e 0 -T "$scripts/blob.lds" -o "$elf.tmp" "$object"

listing=$("$OBJDUMP" --syms --disassemble --disassemble-zeroes --line-numbers \
	--no-show-raw-insn "$elf.tmp")
printf '%s\n' "$listing" | awk -v file="$object" -f "$scripts/listing.awk" -f "$scripts/values.awk" \
	-f "$arch/check-code.awk" -f "$arch/effects.awk" -f "$scripts/check-flow.awk" >&2

mv "$elf.tmp" "$elf"
