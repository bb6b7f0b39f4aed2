// SPDX-License-Identifier: MIT OR Apache-2.0
/* record GRANT NUMBER [TEXT]: prints a record of persistent memory, or replaces it. */
#include <stdlib.h>

#include <fastcall_grant.h>

#define SIZE FASTCALL_PMEM_RECORD_SIZE

int main(int argc, char **argv)
{
	int operation = argc == 4 ? FASTCALL_PMEM_UPDATE : FASTCALL_PMEM_READ;
	struct fastcall_client pmem;
	unsigned long record;
	long result;

	if (argc < 3 || argc > 4 || (argc == 4 && strlen(argv[3]) > SIZE)) {
		fprintf(stderr, "usage: record GRANT NUMBER [TEXT of up to %d bytes]\n", SIZE);
		return 2;
	}
	record = strtoul(argv[2], NULL, 0);

	result = fastcall_grant_open(&pmem, argv[1]);
	if (!result) {
		if (argc == 4)
			memcpy(pmem.buffer, argv[3], strlen(argv[3]));
		result = fastcall_grant_call(&pmem, operation, record, 0, 0);
	}
	if (result < 0) {
		fprintf(stderr, "record %lu of the grant %s: %s\n", record, argv[1], strerror(-result));
		return 1;
	}

	printf("update %ld: %.*s\n", result, SIZE, pmem.buffer);
	return 0;
}
