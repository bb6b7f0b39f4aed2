# SPDX-License-Identifier: GPL-2.0-only

ifdef CONFIG_FASTCALL
obj-m += fastcall_test.o
fastcall_test-y := test.o test.blob.o
fastcall_test-y += $(if $(CONFIG_ARM64),test_faults_arm64.blob.o,test_faults.blob.o)

# Linux 6.12 lacks it.
ifneq ($(shell grep -w hrtimer_setup $(srctree)/include/linux/hrtimer.h),)
CFLAGS_test.o += -DHAVE_HRTIMER_SETUP
endif
endif
