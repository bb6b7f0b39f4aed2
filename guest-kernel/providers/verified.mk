# SPDX-License-Identifier: GPL-2.0-only

ifdef CONFIG_FASTCALL
obj-m += fastcall_verified.o
fastcall_verified-y := verified.o
endif
