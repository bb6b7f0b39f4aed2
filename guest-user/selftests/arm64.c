// SPDX-License-Identifier: MIT OR Apache-2.0
/* The hazards of arm64, where fastcall space lies in the user's half and SVC has an immediate. */
#include <elf.h>
#include <linux/futex.h>
#include <stddef.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <asm/ptrace.h>

#include "selftest.h"

#define SPACE		0xff8000000000UL
#define TAG		(0x5aUL << 56)
#define DAIF		0x3c0
#define VECTOR_MAX	256
#define SCRATCH		"1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17"
#define KEPT		"18,19,20,21,22,23,24,25,26,27,28,29,30"

struct registers {
	unsigned long x[31], sp, nzcv, tpidrro;
};

/* X18 to X30, SP and `regs`. */
static __attribute((used)) unsigned long saved[15];

/* Loads all of `regs`, makes the call in X8, and stores them again. Nothing uses SP meanwhile. */
static void call_with_registers(struct registers *regs)
{
	register struct registers *x0 __asm__("x0") = regs;

	__asm__ volatile("adrp x1, saved; add x1, x1, :lo12:saved\n"
			 ".irp n, " KEPT "; str x\\n, [x1], #8; .endr\n"
			 "mov x2, sp; stp x2, x0, [x1]\n"
			 "ldp x1, x2, [x0, #248]; mov sp, x1; msr nzcv, x2\n"
			 ".irp n, " SCRATCH "," KEPT ",0; ldr x\\n, [x0, #8 * \\n]; .endr\n"
			 "svc #0xfc\n"
			 "adrp x0, saved; add x0, x0, :lo12:saved; ldr x0, [x0, #112]\n"
			 ".irp n, " SCRATCH "," KEPT "; str x\\n, [x0, #8 * \\n]; .endr\n"
			 "mov x1, sp; mrs x2, nzcv; stp x1, x2, [x0, #248]\n"
			 "mrs x3, tpidrro_el0; str x3, [x0, #264]\n"
			 "adrp x1, saved; add x1, x1, :lo12:saved\n"
			 ".irp n, " KEPT "; ldr x\\n, [x1], #8; .endr\n"
			 "ldr x2, [x1]; mov sp, x2"
			 : "+r"(x0) :
			 : "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11",
			   "x12", "x13", "x14", "x15", "x16", "x17", "memory", "cc");
}

/* The stack pointers are null, misaligned, in fastcall space and in the kernel. */
static void test_general(unsigned long index, const char *what)
{
	static const unsigned long stacks[] = { 0, 0x1003, SPACE + PAGE, -PAGE };
	bool keeps = true, clears = true;

	for (unsigned long flags = 0; flags < 16; flags++) {
		struct registers before = { .nzcv = flags << 28 }, after;

		before.sp = stacks[flags % COUNT(stacks)];
		for (size_t n = 0; n < COUNT(before.x); n++)
			before.x[n] = n < 4 ? n + 1 : -n;
		before.x[8] = index;
		after = before;
		call_with_registers(&after);
		keeps &= !memcmp(&after.x[18], &before.x[18], sizeof(after) - 18 * sizeof(long));
		for (int n = 1; n <= 17; n++)
			clears &= !after.x[n];
	}
	check(keeps, "%s keeps x18-x30, any SP and NZCV, and leaves nothing in TPIDRRO_EL0", what);
	check(clears, "%s leaves zeros in x1-x17", what);
}

#define AROUND_A_CALL(load, store) ({								\
	__asm__ volatile(".arch_extension sve\n"						\
			 ".irp n, 0," SCRATCH "," KEPT ",31\n" load "\n.endr\n"			\
			 "mov x0, #1; mov x1, #64; mov x8, %2; svc #0xfc\n"			\
			 ".irp n, 0," SCRATCH "," KEPT ",31\n" store "\n.endr\n"		\
			 : : "r"(before), "r"(after), "r"(index)				\
			 : "x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10",	\
			   "x11", "x12", "x13", "x14", "x15", "x16", "x17", "v8", "v9", "v10",	\
			   "v11", "v12", "v13", "v14", "v15", "memory");			\
})

/* A system call zeroes all of an SVE register but its low 128 bits. A fastcall does not. */
static __attribute((noinline)) void test_vector(unsigned long index, const char *what)
{
	static unsigned char before[32 * VECTOR_MAX], after[sizeof(before)];
	bool sve = getauxval(AT_HWCAP) & HWCAP_SVE;
	size_t size = 32 * (sve ? prctl(PR_SVE_GET_VL) & PR_SVE_VL_LEN_MASK : 16);

	for (size_t n = 0; n < sizeof(before); n++) {
		before[n] = n % 251 + 1;
		after[n] = 0;
	}
	if (sve)
		AROUND_A_CALL("ldr z\\n, [%0, #\\n, mul vl]", "str z\\n, [%1, #\\n, mul vl]");
	else
		AROUND_A_CALL("ldr q\\n, [%0, #16 * \\n]", "str q\\n, [%1, #16 * \\n]");
	check(!memcmp(before, after, size), "%s keeps %s state", what, sve ? "SVE" : "NEON");
}

static void test_registers(unsigned long index, const char *what)
{
	test_general(index, what);
	test_vector(index, what);
}

#define GETPPID_BY(immediate) ({								\
	register long x8 __asm__("x8") = SYS_getppid, x0 __asm__("x0");				\
												\
	__asm__ volatile("svc %2" : "=r"(x0) : "r"(x8), "i"(immediate) : "memory");		\
	x0;											\
})

/* The hook sorts by bit 7 of the syndrome first, and so must then compare all the rest. */
static void test_other_exceptions(void)
{
	long parent = getppid();

	check(GETPPID_BY(0x80) == parent && GETPPID_BY(0xfd) == parent &&
	      GETPPID_BY(0x1fc) == parent && GETPPID_BY(0xfffc) == parent,
	      "SVC with any other immediate is a system call");
}

static void break_with_the_immediate(void *unused)
{
	(void)unused;
	__asm__ volatile("brk #0xfc");
}

static void load(void *address)
{
	call(add_function("load"), (unsigned long)address, 0);
}

static void test_pan(void)
{
	static long word = 42;
	/* The first symbol is in the kernel's text. */
	void *text = (void *)strtoul(read_file("/proc/kallsyms"), NULL, 16);
	struct fastcall_test_args fc = add_with_all_regions(0);

	*(long *)fc.shared_addr = 7;
	check_eq(call(add_function("load"), find_region(fc.index, "shared").start, 0), 7,
		 "a function reads a shared page through its alias");
	if (boot_log_has("detected: Privileged Access Never"))
		check(killed_by(in_child(load, &word), SIGKILL), "PAN stops it at user memory");
	else
		skip("PAN", "this CPU lacks it");

	if (has_kpti())
		check(killed_by(in_child(load, text), SIGKILL), "KPTI stops it at kernel text");
	else
		check_eq(in_child(load, text), 0, "without KPTI, it can read kernel text");
}

/* Linux uses privileged atomics on a futex, which page permissions would not stop. */
static void test_system_calls(void)
{
	struct fastcall_test_args fc = add_with_all_regions(0);
	unsigned long private = find_region(fc.index, "private").start;
	int word = 0, ends[2];

	require(!pipe(ends));
	for (int tagged = 0; tagged < 2; tagged++) {
		unsigned long address = private | tagged * TAG;
		const char *how = tagged ? "a tagged address" : "an address";

		check(syscall(SYS_futex, &word, FUTEX_WAKE_OP_PRIVATE, 1, 1, address,
			      FUTEX_OP(FUTEX_OP_SET, 1, FUTEX_OP_CMP_EQ, 0)) < 0 && errno == EFAULT,
		      "FUTEX_WAKE_OP refuses %s in fastcall space", how);
		check(syscall(SYS_futex, address, FUTEX_TRYLOCK_PI_PRIVATE, 0, 0, 0, 0) < 0 &&
		      errno == EFAULT, "so does FUTEX_TRYLOCK_PI");
		check(write(ends[1], (void *)address, 8) < 0 && errno == EFAULT, "and write()");
		check_eq(try_access(address, WRITE), SIGSEGV, "and a store");
		require(!prctl(PR_SET_TAGGED_ADDR_CTRL, PR_TAGGED_ADDR_ENABLE, 0, 0, 0));
	}
	check_eq(call(add_function("peek"), private, 8), 0, "the page is unchanged");
}

static bool can_map(unsigned long address, size_t size)
{
	void *page = mmap((void *)address, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS |
			  MAP_FIXED_NOREPLACE, -1, 0);

	return page != MAP_FAILED || errno == EEXIST;
}

static void test_boundary(void)
{
	check_eq(find_region(-1, "table").start, SPACE, "fastcall space is the last slot of TTBR0");
	check(can_map(SPACE - PAGE, PAGE), "user addresses reach up to it");
	check(!can_map(SPACE, PAGE) && !can_map(SPACE - PAGE, 2 * PAGE), "and no further");
}

/* Linux takes an address in the user's half for one that a tracer may watch. */
static void test_watchpoint(void)
{
	struct user_hwdebug_state state = { 0 };
	struct iovec both = { &state, offsetof(struct user_hwdebug_state, dbg_regs[1]) };
	unsigned long *private = shared_memory(sizeof(*private));
	pid_t tracee = fork();

	require(tracee >= 0);
	if (!tracee) {
		unsigned int index = add_example(FASTCALL_EXAMPLES_PRIVATE).index;

		*private = find_region(index, "private").start;
		require(!ptrace(PTRACE_TRACEME, 0, 0, 0) && !raise(SIGSTOP));
		_exit(call(index, 1, 0) != 2);
	}
	require(WIFSTOPPED(wait_for(tracee)));
	state.dbg_regs[0].addr = *private;
	/* Eight bytes, loads and stores, EL0, enabled. */
	state.dbg_regs[0].ctrl = 0xff << 5 | 3 << 3 | 2 << 1 | 1;
	note("a watchpoint in fastcall space is %s",
	     ptrace(PTRACE_SETREGSET, tracee, NT_ARM_HW_WATCH, &both) ? "refused" : "accepted");
	require(!ptrace(PTRACE_CONT, tracee, 0, 0));
	check_eq(wait_for(tracee), 0, "a tracer's watchpoint does not see a fastcall's accesses");
}

int main(void)
{
	begin();
	test_registers(0, "a call before any registration");
	test_registers(add_example(FASTCALL_EXAMPLES_NOOP).index, "noop");
	test_registers(add_array_example(FASTCALL_EXAMPLES_ARRAY).index, "array");
	test_registers(add_array_example(FASTCALL_EXAMPLES_ARRAY_NT).index, "array_nt");
	test_registers(add_function("clobber"), "a function that spreads a kernel pointer");
	test_registers(add_light("clobber_light").index, "a light one that does");
	test_registers(FASTCALL_MAX - 1, "an empty slot");
	test_registers(-1, "a bad index");

	check_eq(call(add_function("flags"), 0, 0), DAIF, "a function runs with all of DAIF set");
	test_other_exceptions();
	check(killed_by(in_child(break_with_the_immediate, NULL), SIGTRAP),
	      "BRK #0xfc is no fastcall");
	test_pan();
	test_system_calls();
	test_boundary();
	test_watchpoint();
	return tap_end();
}
