# SPDX-License-Identifier: GPL-2.0-only

ifdef CONFIG_FASTCALL
obj-m += fastcall_examples.o
fastcall_examples-y := examples.o examples.blob.o
endif
