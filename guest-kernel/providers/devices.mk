# SPDX-License-Identifier: GPL-2.0-only

ifeq ($(CONFIG_FASTCALL)$(CONFIG_X86),yy)
obj-m += fastcall_devices.o
fastcall_devices-y := device.o grant.o virtio.o net.o receive.o neighbour.o
fastcall_devices-y += blk.o pmem.o wake.o devices.blob.o
endif
