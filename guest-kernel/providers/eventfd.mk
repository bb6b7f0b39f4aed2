# SPDX-License-Identifier: GPL-2.0-only

ifeq ($(CONFIG_FASTCALL)$(CONFIG_X86),yy)
obj-m += fastcall_eventfd.o
fastcall_eventfd-y := eventfd.o eventfd.blob.o
endif
