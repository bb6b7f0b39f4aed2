# SPDX-License-Identifier: MIT OR Apache-2.0
#
# make O=DIR builds DIR/bin/libfastcall-udp.so.

O ?= ../../target/preload
CFLAGS ?= -O2 -g
# The library defines the functions that fortified and large-file headers would rename.
FLAGS := -Wall -Wextra -pthread -shared -fPIC -fvisibility=hidden -D_GNU_SOURCE \
	-U_FORTIFY_SOURCE -U_FILE_OFFSET_BITS -I../include -I../../guest-kernel/overlay/include/uapi

$(O)/bin/libfastcall-udp.so: $(wildcard *.[ch] ../include/*.h ../../guest-kernel/overlay/include/uapi/linux/*.h)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(FLAGS) $(LDFLAGS) -o $@ $(filter %.c,$^) -ldl
