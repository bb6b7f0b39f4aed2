// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * A fastcall covers only the fast path, so a client keeps a slow one. This
 * stores records by the example provider's array fastcall. It falls back to
 * pwrite() when the kernel has no fastcalls, or when the fastcall refuses.
 */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <fastcall.h>
#include <linux/fastcall_examples.h>

struct store {
	/* Negative if there is no fastcall. */
	long nr;
	struct fastcall_examples_array_args fastcall;
	int file;
};

/* Returns the system call number, or a negative errno. */
static long register_fastcall(struct fastcall_examples_array_args *fastcall)
{
	long result = fastcall_nr();
	int device;

	if (result < 0)
		return result;

	device = open(FASTCALL_EXAMPLES_PATH, O_RDONLY | O_CLOEXEC);
	if (device < 0)
		return -errno;

	if (ioctl(device, FASTCALL_EXAMPLES_ARRAY, fastcall))
		result = -errno;
	close(device);
	return result;
}

/* Returns how the record was stored, or NULL with errno set. */
static const char *put(const struct store *store, unsigned long slot,
		       const char record[FASTCALL_EXAMPLES_SLOT_SIZE])
{
	const size_t size = FASTCALL_EXAMPLES_SLOT_SIZE;

	if (store->nr >= 0) {
		memcpy((void *)store->fastcall.shared_addr, record, size);
		if (fastcall_invoke(store->nr, store->fastcall.index, slot, size, 0, 0) == 0)
			return "fastcall";
	}

	return pwrite(store->file, record, size, slot * size) < 0 ? NULL : "system call";
}

int main(void)
{
	/* The fastcall refuses the second slot, which is beyond its array. */
	const unsigned long slots[] = { 0, FASTCALL_EXAMPLES_SLOTS };
	const char record[FASTCALL_EXAMPLES_SLOT_SIZE] = "a record";
	struct store store = { .file = memfd_create("records", MFD_CLOEXEC) };

	if (store.file < 0) {
		perror("memfd_create");
		return 1;
	}

	store.nr = register_fastcall(&store.fastcall);
	if (store.nr < 0)
		printf("no fastcall: %s\n", strerror(-store.nr));

	for (size_t i = 0; i < sizeof(slots) / sizeof(slots[0]); i++) {
		const char *way = put(&store, slots[i], record);

		if (!way) {
			perror("pwrite");
			return 1;
		}
		printf("slot %lu: stored by %s\n", slots[i], way);
	}

	return store.nr >= 0 && fastcall_remove(store.fastcall.fn_addr);
}
