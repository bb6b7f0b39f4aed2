// SPDX-License-Identifier: MIT OR Apache-2.0
/* The system's libraries give the same results in a virtine as outside. */
#include <fcntl.h>
#include <openssl/evp.h>
#include <openssl/rand.h>
#include <sqlite3.h>
#include <sys/mman.h>
#include <zlib.h>
#include "check.h"

#define SIZE (1 << 20)

virtine size_t pack(size_t n, const unsigned char in[n], size_t room, unsigned char out[room])
{
	return compress2(out, &room, in, n, 6) == Z_OK ? room : 0;
}

static long query(const char *sql)
{
	sqlite3_stmt *statement;
	sqlite3 *base;
	long result;

	if (sqlite3_open(":memory:", &base) ||
	    sqlite3_exec(base, "CREATE TABLE t(n INTEGER PRIMARY KEY, s TEXT);"
			 "WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c LIMIT 5000)"
			 " INSERT INTO t SELECT n, hex(n * n) FROM c;"
			 "CREATE INDEX by_text ON t(s)", NULL, NULL, NULL) ||
	    sqlite3_prepare_v2(base, sql, -1, &statement, NULL) || sqlite3_step(statement) != SQLITE_ROW)
		return -1;
	result = sqlite3_column_int64(statement, 0);
	sqlite3_finalize(statement);
	sqlite3_close(base);
	return result;
}

virtine long isolated_query(virtine_string sql) { return query(sql); }

struct sealed { unsigned char digest[32], tag[16]; };

static struct sealed seal(size_t n, unsigned char *data)
{
	EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
	struct sealed sealed = { 0 };
	int length;

	EVP_Digest(data, n, sealed.digest, NULL, EVP_sha256(), NULL);
	EVP_EncryptInit_ex(cipher, EVP_aes_256_gcm(), NULL, sealed.digest, sealed.digest);
	EVP_EncryptUpdate(cipher, data, &length, data, n);
	EVP_EncryptFinal_ex(cipher, NULL, &length);
	EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_GET_TAG, sizeof(sealed.tag), sealed.tag);
	EVP_CIPHER_CTX_free(cipher);
	return sealed;
}

virtine struct sealed isolated_seal(size_t n, unsigned char data[n]) { return seal(n, data); }
virtine int draw(unsigned char bytes[16]) { return RAND_bytes(bytes, 16); }

/* As allocators do: reserve, commit a part, and give it back. */
virtine int map(int protection, int flags)
{
	char *area = mmap(NULL, SIZE, protection, MAP_ANONYMOUS | flags, -1, 0);

	if (area == MAP_FAILED || mprotect(area, 8192, PROT_READ | PROT_WRITE))
		return 0;
	area[5000] = 1;
	return !madvise(area, 8192, MADV_DONTNEED) && !area[5000] && !munmap(area, SIZE);
}

virtine int can_open(virtine_string path) { return open(path, O_RDONLY) >= 0; }

int main(void)
{
	const char *sql = "SELECT sum(n * length(s)) FROM t WHERE s > '35'";
	unsigned char *plain = malloc(SIZE), *copy = malloc(SIZE), *packed = calloc(1, SIZE);
	unsigned char first[16], second[16];
	virtine_policy *with_clock = virtine_policy_new();
	struct sealed inside, outside;
	size_t length, size = SIZE;

	for (unsigned i = 0; i < SIZE; i++)
		plain[i] = i * i >> 9;
	length = pack(SIZE, plain, SIZE, packed);
	CHECK(length && uncompress(copy, &size, packed, length) == Z_OK && !memcmp(plain, copy, SIZE));

	CHECK(query(sql) > 0 && isolated_query(sql) == query(sql));

	inside = isolated_seal(SIZE, copy);
	CHECK(memcmp(plain, copy, SIZE));
	outside = seal(SIZE, plain);
	CHECK(!memcmp(&inside, &outside, sizeof(inside)) && !memcmp(plain, copy, SIZE));
	virtine_grant_clock(with_clock);
	virtine_with(with_clock, CHECK(draw(first) && draw(second)));
	CHECK(memcmp(first, second, sizeof(first)));

	CHECK(map(PROT_NONE, MAP_PRIVATE | MAP_NORESERVE) && map(PROT_READ, MAP_PRIVATE));
	CHECK(!map(PROT_READ | PROT_EXEC, MAP_PRIVATE));
	CHECK(can_open("/dev/urandom") && !can_open("/etc/passwd"));
	puts("ok");
}
