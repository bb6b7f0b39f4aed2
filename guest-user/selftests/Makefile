# SPDX-License-Identifier: MIT OR Apache-2.0
#
# make O=DIR builds each *.c here into a test, DIR/bin/NAME. A test runs as root
# in the guest, prints TAP 13, and exits with 0 (pass), 1 (fail) or 4 (skip).
# For arm64, add ARCH=arm64 CROSS_COMPILE=aarch64-linux-gnu-.

O ?= ../../target/selftests

# -O1, as these are built on first use and none of them is about speed.
CFLAGS ?= -O1 -g
FLAGS := -std=gnu11 -Wall -Wextra -pthread -D_GNU_SOURCE \
	-Ilib -I../include -I../../guest-kernel/overlay/include/uapi

# As for Linux. The programs are then static, so that they need no root of their kind.
ifdef CROSS_COMPILE
CC := $(CROSS_COMPILE)gcc
LDFLAGS += -static
endif

X86_ONLY := any_flags.c any_gs_base.c any_rsp.c compat.c last_page.c registers.c watchpoint.c
ifeq ($(ARCH),arm64)
SOURCES := $(filter-out $(X86_ONLY),$(wildcard *.c))
else
SOURCES := $(filter-out arm64.c,$(wildcard *.c))
# Some tests push and pop in inline assembly, which would trample a red zone.
FLAGS += -mno-red-zone
endif

HEADERS := $(wildcard lib/*.h ../include/*.h ../../guest-kernel/overlay/include/uapi/linux/*.h)
LIB := $(patsubst lib/%.c,$(O)/lib/%.o,$(wildcard lib/*.c))
TESTS := $(patsubst %.c,$(O)/bin/%,$(SOURCES))

.PHONY: all
.SECONDARY: $(LIB)
all: $(TESTS)

$(O)/lib/%.o: lib/%.c $(HEADERS) Makefile | $(O)/lib
	$(CC) $(FLAGS) $(CFLAGS) -c -o $@ $<

$(O)/bin/%: %.c $(LIB) $(HEADERS) Makefile | $(O)/bin
	$(CC) $(FLAGS) $(CFLAGS) $(LDFLAGS) -o $@ $< $(LIB)

$(O)/lib $(O)/bin:
	mkdir -p $@
