# SPDX-License-Identifier: GPL-2.0-only

X86_ONLY := any_flags.c any_gs_base.c any_rsp.c compat.c last_page.c registers.c watchpoint.c

ARCH ?= $(shell uname -m)
ifneq ($(filter x86 x86_64,$(ARCH)),)
TEST_GEN_PROGS := $(basename $(filter-out arm64.c,$(wildcard *.c)))
# Some tests push and pop in inline assembly, which would trample a red zone.
CFLAGS += -mno-red-zone
else ifneq ($(filter aarch64 arm64,$(ARCH)),)
TEST_GEN_PROGS := $(basename $(filter-out $(X86_ONLY),$(wildcard *.c)))
endif

CFLAGS += -O1 -g -std=gnu11 -Wall -Wextra -pthread -Ilib $(KHDR_INCLUDES)
LOCAL_HDRS += $(wildcard lib/*.h)

include ../lib.mk

$(TEST_GEN_PROGS): $(wildcard lib/*.c)
