# SPDX-License-Identifier: MIT OR Apache-2.0
#
# make O=DIR builds into DIR/bin. The target `libevent` needs libevent-dev, and
# `mpi` needs libopenmpi-dev.

O ?= ../../target/wake-ups
CFLAGS ?= -O2 -g
MPICC ?= mpicc
FLAGS := -Wall -Wextra -pthread -D_GNU_SOURCE -I../include -I../../guest-kernel/overlay/include/uapi
HEADERS := $(wildcard *.h ../include/*.h ../../guest-kernel/overlay/include/uapi/linux/*.h)

.PHONY: all libevent mpi
all: libevent mpi
libevent: $(O)/bin/libevent_ping_pong
mpi: $(O)/bin/libfastcall-mpi.so $(O)/bin/mpi_ping_pong

$(O)/bin:
	mkdir -p $@

$(O)/bin/libevent_ping_pong: libevent_ping_pong.c $(HEADERS) | $(O)/bin
	$(CC) $(FLAGS) $(CFLAGS) $(LDFLAGS) -o $@ $< -levent_core

$(O)/bin/libfastcall-mpi.so: mpi_wait.c $(HEADERS) | $(O)/bin
	$(MPICC) $(FLAGS) $(CFLAGS) $(LDFLAGS) -shared -fPIC -o $@ $<

$(O)/bin/mpi_ping_pong: mpi_ping_pong.c $(HEADERS) | $(O)/bin
	$(MPICC) $(FLAGS) $(CFLAGS) $(LDFLAGS) -o $@ $<
