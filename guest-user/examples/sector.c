// SPDX-License-Identifier: MIT OR Apache-2.0
/* sector NUMBER [TEXT]: prints a sector of the grant "blk", after writing TEXT to it. */
#include <stdlib.h>

#include <fastcall_grant.h>

#define SIZE FASTCALL_BLK_SECTOR_SIZE

/* A real client keeps up to FASTCALL_BLK_DEPTH requests going, and works meanwhile. */
static long request(const struct fastcall_client *blk, int operation, unsigned long sector)
{
	return fastcall_blk_wait(blk, fastcall_grant_call(blk, operation, sector, SIZE, 0));
}

int main(int argc, char **argv)
{
	struct fastcall_client blk;
	unsigned long sector;
	long err;

	if (argc < 2 || argc > 3 || (argc == 3 && strlen(argv[2]) > SIZE)) {
		fprintf(stderr, "usage: sector NUMBER [TEXT of up to %d bytes]\n", SIZE);
		return 2;
	}
	sector = strtoul(argv[1], NULL, 0);

	err = fastcall_grant_open(&blk, "blk");
	if (!err && argc == 3) {
		memcpy(blk.buffer, argv[2], strlen(argv[2]));
		err = request(&blk, FASTCALL_BLK_WRITE, sector);
		if (!err)
			err = request(&blk, FASTCALL_BLK_FLUSH, 0);
		memset(blk.buffer, 0, SIZE);
	}
	if (!err)
		err = request(&blk, FASTCALL_BLK_READ, sector);
	if (err) {
		fprintf(stderr, "sector %lu of the grant blk: %s\n", sector, strerror(-err));
		return 1;
	}

	printf("%.*s\n", SIZE, blk.buffer);
	return 0;
}
