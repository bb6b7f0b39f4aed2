// SPDX-License-Identifier: MIT OR Apache-2.0
/* Each twin gives the results of its example fastcall, and copies the same bytes. */
#include <elf.h>
#include <linux/fastcall_twins.h>
#include <linux/io_uring.h>
#include <sys/auxv.h>

#include "selftest.h"

#define SLOTS FASTCALL_EXAMPLES_SLOTS
#define SLOT_SIZE FASTCALL_EXAMPLES_SLOT_SIZE

enum mechanism { FASTCALL, VDSO, SYSCALL, IOCTL, URING };

static const char *const names[] = { "fastcall", "vDSO", "system call", "ioctl", "io_uring" };

static struct fastcall_examples_array_args arrays[2];
static long vdso_slots[SLOTS][SLOT_SIZE / sizeof(long)];
static int device;
static unsigned int peek;

static long or_errno(long result)
{
	return result < 0 ? -errno : result;
}

/* A static program has no dlopen(). The vDSO is linked at 0, and has its section headers. */
static void *find_in_vdso(const char *name)
{
	char *image = (char *)getauxval(AT_SYSINFO_EHDR);
	Elf64_Shdr *sections = (void *)(image + ((Elf64_Ehdr *)image)->e_shoff), *table = sections;
	Elf64_Sym *symbols;

	while (table->sh_type != SHT_DYNSYM)
		table++;
	symbols = (void *)(image + table->sh_offset);
	for (size_t n = 0; n < table->sh_size / sizeof(*symbols); n++) {
		if (!strcmp(image + sections[table->sh_link].sh_offset + symbols[n].st_name, name))
			return image + symbols[n].st_value;
	}
	return NULL;
}

static long call_vdso(const char *name, long a, long b, long c, long d)
{
	long (*function)(long a, long b, long c, long d);

	function = find_in_vdso(name);
	require(function);
	return function(a, b, c, d);
}

/* One command, on a ring of its own. */
static long call_uring(unsigned int op, struct fastcall_twin_copy copy)
{
	struct io_uring_params params = { .flags = 0 };
	int ring = syscall(SYS_io_uring_setup, 1, &params), rw = PROT_READ | PROT_WRITE;
	char *rings = mmap(NULL, PAGE, rw, MAP_SHARED, ring, IORING_OFF_SQ_RING);
	struct io_uring_sqe *sqe = mmap(NULL, PAGE, rw, MAP_SHARED, ring, IORING_OFF_SQES);
	long result;

	require(rings != MAP_FAILED && sqe != MAP_FAILED);
	*sqe = (struct io_uring_sqe){ .opcode = IORING_OP_URING_CMD, .fd = device, .cmd_op = op };
	memcpy((char *)sqe + __builtin_offsetof(struct io_uring_sqe, cmd), &copy, sizeof(copy));
	*(unsigned int *)(rings + params.sq_off.tail) = 1;
	require(syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0) == 1);
	result = ((struct io_uring_cqe *)(rings + params.cq_off.cqes))->res;
	munmap(rings, PAGE);
	munmap(sqe, PAGE);
	close(ring);
	return result;
}

static long copy(enum mechanism by, bool nt, unsigned int slot, unsigned int size, const void *from)
{
	struct fastcall_twin_copy args = { (uintptr_t)from, slot, size };
	unsigned int op = nt ? FASTCALL_TWIN_ARRAY_NT : FASTCALL_TWIN_ARRAY;
	long slots = (long)vdso_slots;

	switch (by) {
	case FASTCALL:
		memcpy((void *)arrays[nt].shared_addr, from, SLOT_SIZE);
		return call(arrays[nt].index, slot, size);
	case VDSO:
		return nt ? call_vdso("__vdso_fastcall_twin_array_nt", slot, args.from, slots, 0) :
			    call_vdso("__vdso_fastcall_twin_array", slot, size, args.from, slots);
	case SYSCALL:
		return or_errno(nt ? syscall(FASTCALL_TWIN_NR_ARRAY_NT, slot, from) :
				     syscall(FASTCALL_TWIN_NR_ARRAY, slot, size, from));
	case IOCTL:
		return or_errno(ioctl(device, op, &args));
	default:
		return call_uring(op, args);
	}
}

static void read_slot(enum mechanism by, bool nt, unsigned int slot, long *words)
{
	if (by == FASTCALL) {
		struct region array = find_region(arrays[nt].index, "private");
		unsigned long addr = array.start + slot * SLOT_SIZE;

		for (size_t i = 0; i < SLOT_SIZE / sizeof(long); i++)
			words[i] = call(peek, addr + i * sizeof(long), sizeof(long));
	} else if (by == VDSO) {
		memcpy(words, vdso_slots[slot], SLOT_SIZE);
	} else {
		require(pread(device, words, SLOT_SIZE, slot * SLOT_SIZE) == SLOT_SIZE);
	}
}

static bool copies(enum mechanism by, bool nt, unsigned int slot, unsigned int size)
{
	long from[SLOT_SIZE / sizeof(long)], want[COUNT(from)], got[COUNT(from)];

	for (size_t i = 0; i < COUNT(from); i++)
		from[i] = random() << 32 | random();
	read_slot(by, nt, slot, want);
	memcpy(want, from, size);
	if (copy(by, nt, slot, size, from))
		return false;
	read_slot(by, nt, slot, got);
	return !memcmp(got, want, SLOT_SIZE);
}

static void test_copies(enum mechanism by)
{
	static const long zeros[SLOT_SIZE / sizeof(long)];
	const char *name = names[by];

	check(copies(by, false, 0, SLOT_SIZE) && copies(by, false, SLOTS - 1, 13) &&
	      copies(by, false, 1, 0), "%s: copies exactly the bytes asked for", name);
	check(copies(by, true, SLOTS - 1, SLOT_SIZE), "%s: copies a slot non-temporally", name);
	check(copy(by, false, SLOTS, 1, zeros) == -EINVAL &&
	      copy(by, false, 0, SLOT_SIZE + 1, zeros) == -EINVAL &&
	      copy(by, true, SLOTS, 0, zeros) == -EINVAL, "%s: refuses a bad slot or size", name);
	if (by >= SYSCALL)
		check(copy(by, false, 0, 1, NULL) == -EFAULT &&
		      copy(by, true, 0, 0, NULL) == -EFAULT,
		      "%s: refuses a bad pointer", name);
}

static void test_work(void)
{
	unsigned int work = add_example(FASTCALL_EXAMPLES_WORK).index;
	unsigned long too_many = FASTCALL_EXAMPLES_MAX_ROUNDS + 1, state = -3UL;
	bool ok = true;

	for (unsigned long rounds = 0; rounds < 100; rounds++) {
		long want = state >> 1;

		ok &= call(work, -3UL, rounds) == want &&
		      syscall(FASTCALL_TWIN_NR_WORK, -3UL, rounds) == want;
		state ^= state << 13;
		state ^= state >> 7;
		state ^= state << 17;
	}
	check(ok, "work is xorshift, as a fastcall and as a system call");
	check(call(work, 1, too_many) == -EINVAL &&
	      or_errno(syscall(FASTCALL_TWIN_NR_WORK, 1, too_many)) == -EINVAL,
	      "both refuse too many rounds");
}

static void read_as_nobody(void *unused)
{
	char byte;

	(void)unused;
	become_nobody();
	require(read(open(FASTCALL_TWINS_PATH, O_RDONLY), &byte, 1) < 0 && errno == EPERM);
}

int main(void)
{
	begin();
	device = open(FASTCALL_TWINS_PATH, O_RDONLY);
	if (device < 0)
		skip_all("needs the module fastcall_twins");
	peek = add_function("peek");
	arrays[0] = add_array_example(FASTCALL_EXAMPLES_ARRAY);
	arrays[1] = add_array_example(FASTCALL_EXAMPLES_ARRAY_NT);

	check(!call_vdso("__vdso_fastcall_twin_noop", 0, 0, 0, 0) &&
	      !syscall(FASTCALL_TWIN_NR_NOOP) && !ioctl(device, FASTCALL_TWIN_NOOP) &&
	      !call_uring(FASTCALL_TWIN_NOOP, (struct fastcall_twin_copy){ 0 }),
	      "each noop returns 0");
	for (enum mechanism by = FASTCALL; by <= URING; by++)
		test_copies(by);
	test_work();
	check_eq(in_child(read_as_nobody, NULL), 0, "only root can read the slots");
	return tap_end();
}
