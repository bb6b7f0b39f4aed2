# SPDX-License-Identifier: GPL-2.0-only

ifdef CONFIG_FASTCALL
obj-m += fastcall_devices.o
fastcall_devices-y := device.o grant.o virtio.o net.o blk.o pmem.o wake.o devices.blob.o

# Linux 6.12 lacks it.
ifneq ($(wildcard $(srctree)/arch/x86/include/asm/cpuid/api.h),)
CFLAGS_wake.o += -DHAVE_CPUID_API
endif
endif
