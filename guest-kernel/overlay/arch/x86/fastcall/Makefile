# SPDX-License-Identifier: GPL-2.0-only

obj-y += entry.o exception.o instance.o pgtable.o region.o report.o setup.o space.o view.o
obj-$(CONFIG_PROC_FS) += proc.o
