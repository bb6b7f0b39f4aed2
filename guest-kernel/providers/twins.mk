# SPDX-License-Identifier: GPL-2.0-only

ifdef CONFIG_FASTCALL_TWINS
obj-m += fastcall_twins.o
fastcall_twins-y := twins.o
endif
