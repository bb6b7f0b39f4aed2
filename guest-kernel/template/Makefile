# SPDX-License-Identifier: GPL-2.0-only
#
# make        builds the test program
# make run    also builds the module, boots a guest with it, and runs the test there
# make check  then checks each memory access of the test's fastcalls
# make race   runs those calls against each other on two CPUs
# make fuzz   mutates their arguments and shared pages for a minute
#
# OPTIONS go to fclab, as in: make run OPTIONS='-a pti=on'
# With ARCH=arm64, the first two do the same for arm64.

FCLAB ?= $(if $(shell command -v fclab),fclab,@FCLAB@)
CFLAGS ?= -O2 -g -Wall -Wextra
TEST := test

ifeq ($(ARCH),arm64)
TEST := test-arm64
CC := aarch64-linux-gnu-gcc
LDFLAGS += -static
override OPTIONS += --arch arm64
endif

$(TEST): test.c abi.h
	$(CC) -Iinclude $(CFLAGS) $(LDFLAGS) -o $@ $<

run check race fuzz: $(TEST)
	$(FCLAB) $@ --module . $(OPTIONS) -- ./$(TEST)

# fclab check judges the fastcalls, and not what the test says of them.
check: run

clean:
	$(RM) test test-arm64

.PHONY: run check race fuzz clean
