# SPDX-License-Identifier: GPL-2.0-only

ifdef CONFIG_FASTCALL
obj-m += fastcall_devices.o
fastcall_devices-y := device.o grant.o virtio.o net.o receive.o neighbour.o
fastcall_devices-y += blk.o pmem.o wake.o devices.blob.o
endif
