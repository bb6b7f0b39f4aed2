/* SPDX-License-Identifier: GPL-2.0-only */
/* Small records in persistent memory. */
#ifndef FASTCALL_PROVIDER_PMEM_H
#define FASTCALL_PROVIDER_PMEM_H

#include <asm/barrier.h>

#include "call.h"

#define PMEM_WORDS	(FASTCALL_PMEM_RECORD_SIZE / 8)

struct pmem_constants {
	struct grant_state *state;
	u64 (*slots)[FASTCALL_PMEM_SLOT_SIZE / 8];
	struct fastcall_pmem_cell *cells;
	u64 count;
	bool read_only;
	bool has_clwb;
};

/* Makes one cache line durable. A copy, like the commit word, lies within one. */
static __always_inline void pmem_persist(const struct pmem_constants *c, const u64 *line)
{
	if (c->has_clwb)
		asm volatile("clwb %0; sfence" : : "m" (*line) : "memory");
	else
		asm volatile("clflush %0; sfence" : : "m" (*line) : "memory");
}

static __always_inline u64 *pmem_copy_for(struct fastcall_pmem_cell *cell, u64 updates)
{
	return updates & 1 ? cell->odd : cell->even;
}

static __always_inline long pmem_record(const struct pmem_constants *c, unsigned long operation,
					unsigned long record, unsigned long slot)
{
	struct fastcall_pmem_cell *cell;
	u64 updates, *data, *spare;

	if (unlikely(READ_ONCE(c->state->revoked)))
		return -ENODEV;
	if (unlikely(operation > FASTCALL_PMEM_UPDATE || slot >= FASTCALL_PMEM_SLOTS))
		return -EINVAL;
	if (unlikely(record >= c->count))
		return -ERANGE;
	if (unlikely(c->read_only && operation == FASTCALL_PMEM_UPDATE))
		return -EROFS;

	cell = &c->cells[record & array_index_mask_nospec(record, c->count)];
	data = c->slots[call_mask(slot, FASTCALL_PMEM_SLOTS)];

	/* No two grants share a record, so the instance's own lock is enough. */
	if (unlikely(!call_trylock(&c->state->lock, 1)))
		return -EBUSY;

	updates = READ_ONCE(cell->updates);
	if (operation == FASTCALL_PMEM_READ) {
		call_copy(data, pmem_copy_for(cell, updates), PMEM_WORDS);
	} else {
		spare = pmem_copy_for(cell, ++updates);
		call_copy(spare, data, PMEM_WORDS);
		pmem_persist(c, spare);

		/* The commit. An aligned store of eight bytes is atomic, even if power fails. */
		WRITE_ONCE(cell->updates, updates);
		pmem_persist(c, &cell->updates);
	}
	call_unlock(&c->state->lock);

	/* Whatever the memory holds, this is no error code. */
	return updates & (~0UL >> 1);
}

#endif /* FASTCALL_PROVIDER_PMEM_H */
