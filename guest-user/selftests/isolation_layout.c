// SPDX-License-Identifier: MIT OR Apache-2.0
/* No memory management call can name a page of fastcall space. */
#include <linux/userfaultfd.h>

#include "snapshot.h"

static int uffd;
static void *own_page;

static bool mmap_refused(unsigned long page)
{
	return mmap((void *)page, PAGE, PROT_READ | PROT_WRITE,
		    MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED;
}

static bool munmap_refused(unsigned long page)
{
	return munmap((void *)page, PAGE) && errno == EINVAL;
}

static bool mprotect_refused(unsigned long page)
{
	return mprotect((void *)page, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC) &&
	       mprotect((void *)page, PAGE, PROT_NONE);
}

static bool move_refused(void *from, void *to)
{
	return mremap(from, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, to) == MAP_FAILED;
}

static bool mremap_refused(unsigned long page)
{
	return mremap((void *)page, PAGE, 2 * PAGE, MREMAP_MAYMOVE) == MAP_FAILED &&
	       mremap((void *)page, 0, PAGE, MREMAP_MAYMOVE) == MAP_FAILED &&
	       move_refused(own_page, (void *)page) && move_refused((void *)page, own_page);
}

static bool madvise_refused(unsigned long page)
{
	return madvise((void *)page, PAGE, MADV_DONTNEED) &&
	       madvise((void *)page, PAGE, MADV_REMOVE) &&
	       madvise((void *)page, PAGE, MADV_DOFORK) &&
	       madvise((void *)page, PAGE, MADV_FREE);
}

static bool mlock_refused(unsigned long page)
{
	return syscall(SYS_mlock, page, PAGE) && syscall(SYS_munlock, page, PAGE);
}

static bool userfaultfd_refused(unsigned long page)
{
	struct uffdio_register range = { .range = { page, PAGE },
					 .mode = UFFDIO_REGISTER_MODE_MISSING };
	struct uffdio_copy copy = { .dst = page, .src = (unsigned long)own_page, .len = PAGE };

	return ioctl(uffd, UFFDIO_REGISTER, &range) && ioctl(uffd, UFFDIO_COPY, &copy);
}

int main(void)
{
	struct uffdio_api api = { .api = UFFD_API };

	begin();
	own_page = shared_memory(PAGE);
	uffd = syscall(SYS_userfaultfd, 0);
	require(uffd >= 0 && ioctl(uffd, UFFDIO_API, &api) == 0);
	snapshot_take();

	check_every_page(mmap_refused, "mmap");
	check_every_page(munmap_refused, "munmap");
	check_every_page(mprotect_refused, "mprotect");
	check_every_page(mremap_refused, "mremap");
	check_every_page(madvise_refused, "madvise");
	check_every_page(mlock_refused, "mlock");
	check_every_page(userfaultfd_refused, "userfaultfd");

	check_unchanged();
	return tap_end();
}
