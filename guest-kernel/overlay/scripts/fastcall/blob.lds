/* SPDX-License-Identifier: GPL-2.0-only */
/* A blob is its code and then its constants, with nothing in between. */
SECTIONS
{
	. = 0;
	.text : { *(.text .text.*) } =0xcccccccc
	.rodata : { *(.rodata .rodata.*) }

	/DISCARD/ : { *(.note.*) *(.comment) *(.eh_frame) *(.data) *(.bss) *(.discard.*) }
}
