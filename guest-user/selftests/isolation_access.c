// SPDX-License-Identifier: MIT OR Apache-2.0
/* No page of fastcall space can be reached by an access or through a buffer. */
#include <sys/uio.h>

#include "snapshot.h"

static int pipe_fds[2];

static bool read_refused(unsigned long page)
{
	return try_access(page, READ) == SIGSEGV;
}

static bool write_refused(unsigned long page)
{
	return try_access(page, WRITE) == SIGSEGV;
}

static bool execute_refused(unsigned long page)
{
	return try_access(page, EXECUTE) == SIGSEGV;
}

static bool source_refused(unsigned long page)
{
	return syscall(SYS_write, pipe_fds[1], page, 8) < 0 && errno == EFAULT;
}

static bool destination_refused(unsigned long page)
{
	return syscall(SYS_getrandom, page, 8, 0) < 0 && errno == EFAULT;
}

/* vmsplice() pins the page instead of copying from it. */
static bool pinning_refused(unsigned long page)
{
	struct iovec iov = { (void *)page, 8 };

	return vmsplice(pipe_fds[1], &iov, 1, 0) < 0 && errno == EFAULT;
}

int main(void)
{
	begin();
	require(pipe(pipe_fds) == 0);
	snapshot_take();

	check_every_page(read_refused, "reading");
	check_every_page(write_refused, "writing");
	check_every_page(execute_refused, "executing");
	check_every_page(source_refused, "a buffer that a system call reads");
	check_every_page(destination_refused, "a buffer that a system call writes");
	check_every_page(pinning_refused, "a buffer that a system call pins");

	check_unchanged();
	return tap_end();
}
