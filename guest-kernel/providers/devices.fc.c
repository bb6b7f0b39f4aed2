// SPDX-License-Identifier: GPL-2.0-only
/* The functions that drive devices, as <linux/fastcall_devices.h> describes them. */
#include "blk.h"
#include "net.h"
#include "pmem.h"
#include "receive.h"
#include "wake.h"

FASTCALL_DEFINE(send_frame, const struct net_constants *constants, unsigned long slot,
		unsigned long size)
{
	return net_send(constants, CALL_TOKEN(fastcall_cpu()), slot, size);
}

FASTCALL_DEFINE(send_frames, const struct net_constants *constants, unsigned long first,
		unsigned long count)
{
	return net_send_batch(constants, CALL_TOKEN(fastcall_cpu()), first, count);
}

FASTCALL_DEFINE(receive_frames, const struct receive_constants *constants, unsigned long first,
		unsigned long count, unsigned long flags)
{
	return receive_batch(constants, CALL_TOKEN(fastcall_cpu()), first, count, flags);
}

FASTCALL_DEFINE(block_io, const struct blk_constants *constants, unsigned long operation,
		u64 sector, u64 size, u64 offset)
{
	return blk_io(constants, CALL_TOKEN(fastcall_cpu()), operation, sector, size, offset);
}

FASTCALL_DEFINE(access_record, const struct pmem_constants *constants, unsigned long operation,
		unsigned long number, unsigned long slot)
{
	return pmem_record(constants, operation, number, slot);
}

FASTCALL_DEFINE(wait_word, const struct wake_constants *constants, unsigned long slot,
		unsigned long value)
{
	return wake_wait(constants, slot, value);
}
