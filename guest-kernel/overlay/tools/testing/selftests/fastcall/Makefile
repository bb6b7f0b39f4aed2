# SPDX-License-Identifier: GPL-2.0-only

ifeq ($(shell uname -m),x86_64)
TEST_GEN_PROGS := $(basename $(wildcard *.c))
endif

# Some tests push and pop in inline assembly, which would trample a red zone.
CFLAGS += -O1 -g -std=gnu11 -Wall -Wextra -mno-red-zone -pthread -Ilib $(KHDR_INCLUDES)
LOCAL_HDRS += $(wildcard lib/*.h)

include ../lib.mk

$(TEST_GEN_PROGS): $(wildcard lib/*.c)
