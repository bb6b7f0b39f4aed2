# SPDX-License-Identifier: GPL-2.0-only
#
# make        builds the test program
# make run    also builds the module, boots a guest with it, and runs the test there
# make check  then checks each memory access of the test's fastcalls
# make race   runs those calls against each other on two CPUs
# make fuzz   mutates their arguments and shared pages for a minute
#
# OPTIONS go to fclab, as in: make run OPTIONS='-a pti=on'

FCLAB ?= $(if $(shell command -v fclab),fclab,@FCLAB@)
CFLAGS ?= -O2 -g -Wall -Wextra

test: test.c abi.h
	$(CC) -Iinclude $(CFLAGS) $(LDFLAGS) -o $@ $<

run check race fuzz: test
	$(FCLAB) $@ --module . $(OPTIONS) -- ./test

# fclab check judges the fastcalls, and not what the test says of them.
check: run

clean:
	$(RM) test

.PHONY: run check race fuzz clean
