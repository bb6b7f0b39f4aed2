# SPDX-License-Identifier: MIT OR Apache-2.0
#
# make O=DIR builds each *.c here into DIR/bin/NAME.

O ?= ../../target/examples-c
CFLAGS ?= -O2 -g
FLAGS := -Wall -Wextra -pthread -D_GNU_SOURCE -I../include -I../../guest-kernel/overlay/include/uapi

# As for Linux. The programs are then static, so that they need no root of their kind.
ifdef CROSS_COMPILE
CC := $(CROSS_COMPILE)gcc
LDFLAGS += -static
endif

.PHONY: all
all: $(patsubst %.c,$(O)/bin/%,$(wildcard *.c))

$(O)/bin/%: %.c $(wildcard ../include/*.h ../../guest-kernel/overlay/include/uapi/linux/*.h)
	@mkdir -p $(@D)
	$(CC) $(FLAGS) $(CFLAGS) $(LDFLAGS) -o $@ $<
