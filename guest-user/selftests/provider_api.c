// SPDX-License-Identifier: MIT OR Apache-2.0
/* The provider API: who may register, MMIO and device regions, bad requests. */
#include "selftest.h"

#define VIRTIO_MAGIC 0x74726976

static void register_as_nobody(void *unused)
{
	struct fastcall_test_args args = { .function = "constant" };

	(void)unused;
	become_nobody();
	require(try_add_test(&args) == -EPERM && call(0, 0, 0) == -EINVAL);

	examples_fd = open(FASTCALL_EXAMPLES_PATH, O_RDONLY);
	require(call(add_example(FASTCALL_EXAMPLES_PRIVATE).index, 1, 0) == 2);
}

/* The start of the last line of /proc/iomem that has `name`, or 0. */
static unsigned long find_iomem(const char *name)
{
	char *text = read_file("/proc/iomem"), *rest;
	unsigned long start = 0;

	for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
		if (strstr(line, name))
			start = strtoul(line, NULL, 16);
	}
	free(text);
	return start;
}

static int try_mmio(unsigned long phys, unsigned long size)
{
	struct fastcall_test_args args = { .function = "peek", .mmio_phys = phys,
					   .mmio_size = size };

	return try_add_test(&args);
}

/* The first register of a virtio-mmio device is constant, and safe to read. */
static void test_mmio(void)
{
	unsigned long device = find_iomem("LNRO0005") ?: find_iomem("virtio-mmio") ?:
			       find_iomem("virtio_mmio");
	struct fastcall_test_args fc = { .function = "peek", .mmio_phys = device & -PAGE,
					 .mmio_size = PAGE };

	check_eq(try_mmio(find_iomem("System RAM") & -PAGE, PAGE), -EINVAL,
		 "RAM is refused as MMIO");
	check_eq(try_mmio(-PAGE, 2 * PAGE), -EINVAL, "a window that wraps is refused");
	if (!device) {
		skip("an MMIO window", "this machine has no virtio-mmio device");
		return;
	}

	check_eq(try_mmio(device + 4, PAGE), -EINVAL, "a misaligned window is refused");
	fc = add_test(fc);
	device = find_region(fc.index, "mmio").start + device % PAGE;
	check_eq(call(fc.index, device, 4), VIRTIO_MAGIC, "a fastcall reads a device register");
	check_eq(try_access(device, READ), SIGSEGV, "the process cannot");
	check(!fastcall_remove(fc.handle) && !try_mmio(fc.mmio_phys, PAGE),
	      "the window can be made again");
}

static void write_device_page(void *value)
{
	unsigned int index = add_with_all_regions(0).index;

	call(add_function("poke"), find_region(index, "device").start, (unsigned long)value);
}

static void test_device(void)
{
	unsigned long page = find_region(add_with_all_regions(0).index, "device").start;
	long value = getpid();

	require(in_child(write_device_page, (void *)value) == 0);
	check_eq(call(add_function("peek"), page, 8), value,
		 "device memory is common to processes, and outlives them");
}

static void test_sizes(void)
{
	struct fastcall_test_args fc = { .function = "poke", .private_size = 16UL << 20 };
	struct region region;

	check_eq(try_add_test(&fc), -E2BIG, "a region as large as the slot is refused");
	fc.private_size = -1;
	check_eq(try_add_test(&fc), -E2BIG, "a size that wraps when rounded is refused");

	/* Longer than one page table can map. */
	fc.private_size = (2UL << 20) + 1;
	fc = add_test(fc);
	region = find_region(fc.index, "private");
	check_eq(region.end - region.start, (2UL << 20) + PAGE, "a size is rounded up to pages");
	check_eq(call(fc.index, region.end - 8, 1), 0, "the last of them is there");
}

int main(void)
{
	begin();
	check_eq(in_child(register_as_nobody, NULL), 0,
		 "a user gets what a permit hook allows, and nothing without one");
	test_mmio();
	test_device();
	test_sizes();
	return tap_end();
}
