// SPDX-License-Identifier: MIT OR Apache-2.0
#include "snapshot.h"

#define ANSWER 42

static struct region *regions;
static char *layout;
static unsigned int peek, victim;
static unsigned long digest;

/* The stacks and saved registers are left out: every call changes them. */
static unsigned long digest_contents(void)
{
	unsigned long sum = 0;

	for (struct region *r = regions; r->start; r++) {
		if (!strcmp(r->role, "stack") || !strcmp(r->role, "caller"))
			continue;

		/* Each attempt aims at the start of a page. */
		for (unsigned long page = r->start; page < r->end; page += PAGE)
			sum = sum * 31 + call(peek, page, 8);
	}
	return sum;
}

void snapshot_take(void)
{
	peek = add_function("peek");
	victim = add_with_all_regions(ANSWER).index;
	regions = read_regions();
	layout = read_file("/proc/self/fastcall_maps");
	digest = digest_contents();
}

void check_every_page(bool (*refused)(unsigned long page), const char *what)
{
	int pages = 0, reached = 0;

	for (struct region *r = regions; r->start; r++) {
		for (unsigned long page = r->start; page < r->end; page += PAGE) {
			pages++;
			errno = 0;
			if (!refused(page)) {
				note("%s page %#lx, errno: %m", r->role, page);
				reached++;
			}
		}
	}
	check(pages && !reached, "%s is refused on all %d pages", what, pages);
}

void check_unchanged(void)
{
	char *now = read_file("/proc/self/fastcall_maps");

	check(!strcmp(now, layout), "the layout is unchanged");
	check_eq(digest_contents(), digest, "every page is still mapped, with the same contents");
	check_eq(call(victim, 0, 0), ANSWER, "the fastcall still works");
	free(now);
}
