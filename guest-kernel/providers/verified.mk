# SPDX-License-Identifier: GPL-2.0-only

ifeq ($(CONFIG_FASTCALL)$(CONFIG_X86),yy)
obj-m += fastcall_verified.o
fastcall_verified-y := verified.o
endif
