// SPDX-License-Identifier: MIT OR Apache-2.0
/* What a process does to its view of a shared page concerns only itself. */
#include <stdatomic.h>

#include "selftest.h"

static unsigned int peek, poke;

struct view {
	struct fastcall_test_args fc;
	unsigned long alias;
	atomic_long *user;
};

static struct view add_view(long contents)
{
	struct view view = { .fc = add_with_all_regions(0) };

	view.alias = find_region(view.fc.index, "shared").start;
	view.user = (void *)view.fc.shared_addr;
	*view.user = contents;
	return view;
}

static void test_both_ways(void)
{
	struct view view = add_view(1);

	check_eq(call(peek, view.alias, 8), 1, "a fastcall reads what the process wrote");
	call(poke, view.alias, 2);
	check_eq(*view.user, 2, "the process reads what a fastcall wrote");

	require(madvise((void *)view.user, PAGE, MADV_DONTNEED) == 0);
	check_eq(*view.user, 2, "MADV_DONTNEED loses nothing");

	require(mprotect((void *)view.user, PAGE, PROT_NONE) == 0);
	check(call(poke, view.alias, 3) == 0 && call(peek, view.alias, 8) == 3,
	      "PROT_NONE on the view does not stop a fastcall");
	check(mprotect((void *)view.user, PAGE, PROT_READ | PROT_EXEC),
	      "the view cannot be executable");
	check(mremap((void *)view.user, PAGE, 2 * PAGE, MREMAP_MAYMOVE) == MAP_FAILED,
	      "the view cannot grow");

	require(fastcall_remove(view.fc.handle) == 0);
	check(msync((void *)view.user, PAGE, MS_ASYNC) && errno == ENOMEM,
	      "removal unmaps the view");
}

static void test_read_only(void)
{
	struct fastcall_test_args fc = add_with_all_regions(0);
	long *user = (long *)fc.shared_ro_addr, word = -1;
	int mem = open("/proc/self/mem", O_RDWR);

	require(mem >= 0);
	call(poke, find_region(fc.index, "shared-ro").start, 7);

	check_eq(try_access(fc.shared_ro_addr, WRITE), SIGSEGV,
		 "a read-only view cannot be written");
	check(mprotect(user, PAGE, PROT_READ | PROT_WRITE) && errno == EACCES, "nor made writable");
	check(pwrite(mem, &word, sizeof(word), fc.shared_ro_addr) < 0, "nor written by force");
	check_eq(*user, 7, "it shows what a fastcall wrote");
}

static void test_replaced(void)
{
	struct view view = add_view(1);

	require(munmap((void *)view.user, PAGE) == 0);
	check_eq(call(peek, view.alias, 8), 1,
		 "the fastcall keeps its page when the view is unmapped");

	require(mmap((void *)view.user, PAGE, PROT_READ | PROT_WRITE,
		     MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == view.user);
	*view.user = 2;
	call(poke, view.alias, 3);
	check(*view.user == 2 && call(peek, view.alias, 8) == 3, "and never sees a replacement");

	require(fastcall_remove(view.fc.handle) == 0);
	check(!try_access(view.fc.shared_addr, READ) && *view.user == 2,
	      "removal leaves the replacement alone");
}

/* The page must not go back to the allocator while the process can write it. */
static void test_moved(void)
{
	struct view view = add_view(1);
	atomic_long *moved = mremap((void *)view.user, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED,
				    shared_memory(PAGE));
	bool apart = true;

	require(moved != MAP_FAILED);
	require(fastcall_remove(view.fc.handle) == 0);

	for (int i = 0; i < 32; i++) {
		struct view next = add_view(2);

		apart &= *moved == 1 && next.user[1] == 0;
		moved[1] = -1;
		apart &= next.user[1] == 0;
	}
	check(apart, "a moved view outlives its fastcall as plain memory");
}

#define FORKED_VIEWS 40
#define REPLACED_VIEW 10
#define INHERITED_VIEW 20
#define REMOVED_VIEW 25
#define MOVED_VIEW 30

static struct view forked[FORKED_VIEWS];
static bool is_inherited;

/* Both from the VMAs and from the counter, which fork keeps apart. */
static bool sizes_agree(void)
{
	static char text[1 << 16];
	unsigned long start, end, total = 0, pages;
	int maps = open("/proc/self/maps", O_RDONLY), statm = open("/proc/self/statm", O_RDONLY);
	size_t size = 0;
	ssize_t got;

	while ((got = read(maps, text + size, sizeof(text) - 1 - size)) > 0)
		size += got;
	for (char *line = strtok(text, "\n"); line; line = strtok(NULL, "\n")) {
		if (sscanf(line, "%lx-%lx", &start, &end) == 2 && (long)start >= 0)
			total += end - start;
	}
	return read(statm, text, 64) > 0 && sscanf(text, "%lu", &pages) == 1 &&
	       pages * PAGE == total;
}

static void look_in_child(void *unused)
{
	(void)unused;
	require(sizes_agree());
	for (int i = 0; i < FORKED_VIEWS; i++) {
		if (i == REPLACED_VIEW || (i == INHERITED_VIEW && is_inherited))
			require(*forked[i].user == i);
		else
			require(try_access((unsigned long)forked[i].user, READ) == SIGSEGV);
	}
}

/* Fork drops neighbouring views together, and must stop at whatever lies between. */
static void test_fork(void)
{
	void *replaced;

	for (int i = 0; i < FORKED_VIEWS; i++)
		forked[i] = add_view(i);

	replaced = (void *)forked[REPLACED_VIEW].user;
	require(mmap(replaced, PAGE, PROT_READ | PROT_WRITE,
		     MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == replaced);
	*forked[REPLACED_VIEW].user = REPLACED_VIEW;
	require(fastcall_remove(forked[REMOVED_VIEW].fc.handle) == 0);
	forked[MOVED_VIEW].user = mremap((void *)forked[MOVED_VIEW].user, PAGE, PAGE,
					 MREMAP_MAYMOVE | MREMAP_FIXED, shared_memory(PAGE));
	require(forked[MOVED_VIEW].user != MAP_FAILED);
	/* Newer kernels refuse this advice. */
	is_inherited = !madvise((void *)forked[INHERITED_VIEW].user, PAGE, MADV_DOFORK);

	check_eq(in_child(look_in_child, NULL), 0, "a child has no view, and all else");
	check_eq(*forked[0].user + *forked[FORKED_VIEWS - 1].user, FORKED_VIEWS - 1,
		 "the parent keeps its views");
}

int main(void)
{
	begin();
	peek = add_function("peek");
	poke = add_function("poke");

	test_both_ways();
	test_read_only();
	test_replaced();
	test_moved();
	test_fork();
	return tap_end();
}
