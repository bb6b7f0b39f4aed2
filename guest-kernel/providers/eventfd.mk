# SPDX-License-Identifier: GPL-2.0-only

ifdef CONFIG_FASTCALL
obj-m += fastcall_eventfd.o
fastcall_eventfd-y := eventfd.o eventfd.blob.o
endif
