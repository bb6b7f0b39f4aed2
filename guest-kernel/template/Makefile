# SPDX-License-Identifier: GPL-2.0-only
#
# make      builds the test program
# make run  also builds the module, boots a guest with it, and runs the test there
#
# OPTIONS go to fclab run, as in: make run OPTIONS='-a pti=on'

FCLAB ?= $(if $(shell command -v fclab),fclab,@FCLAB@)
CFLAGS ?= -O2 -g -Wall -Wextra

test: test.c abi.h
	$(CC) -Iinclude $(CFLAGS) $(LDFLAGS) -o $@ $<

run: test
	$(FCLAB) run --module . $(OPTIONS) -- ./test

clean:
	$(RM) test

.PHONY: run clean
