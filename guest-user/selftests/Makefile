# SPDX-License-Identifier: MIT OR Apache-2.0
#
# make O=DIR builds each *.c here into a test, DIR/bin/NAME. A test runs as root
# in the guest, prints TAP 13, and exits with 0 (pass), 1 (fail) or 4 (skip).

O ?= ../../target/selftests

# -O1, as these are built on first use and none of them is about speed.
CFLAGS ?= -O1 -g
# Some tests push and pop in inline assembly, which would trample a red zone.
FLAGS := -std=gnu11 -Wall -Wextra -mno-red-zone -pthread -D_GNU_SOURCE \
	-Ilib -I../include -I../../guest-kernel/overlay/include/uapi

HEADERS := $(wildcard lib/*.h ../include/*.h ../../guest-kernel/overlay/include/uapi/linux/*.h)
LIB := $(patsubst lib/%.c,$(O)/lib/%.o,$(wildcard lib/*.c))
TESTS := $(patsubst %.c,$(O)/bin/%,$(wildcard *.c))

.PHONY: all
.SECONDARY: $(LIB)
all: $(TESTS)

$(O)/lib/%.o: lib/%.c $(HEADERS) Makefile | $(O)/lib
	$(CC) $(FLAGS) $(CFLAGS) -c -o $@ $<

$(O)/bin/%: %.c $(LIB) $(HEADERS) Makefile | $(O)/bin
	$(CC) $(FLAGS) $(CFLAGS) $(LDFLAGS) -o $@ $< $(LIB)

$(O)/lib $(O)/bin:
	mkdir -p $@
