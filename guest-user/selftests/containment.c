// SPDX-License-Identifier: MIT OR Apache-2.0
/* An exception in a fastcall kills its process, and is logged in one line. */
#include <pthread.h>
#include <sys/param.h>

#include "selftest.h"

struct fault {
	const char *what;
	const char *function;
	const char *vector;
	/* The argument: `arg`, plus the start of the region with this role. */
	const char *role;
	long arg;
	/* Bytes from the function's entry to the logged RIP, if that is known. */
	int offset;
	bool wild;
	/* What the line says of the address. */
	const char *target;
};

#ifdef __aarch64__
#define PF	"class 0x25 (data abort)"
#define FETCH	"class 0x21 (instruction abort)"
#define UNDEFINED "class 0x00 (undefined instruction)"
/* An offset of 0, since 0 itself means that it is not known. */
#define AT_ENTRY -1
#else
#define PF	"vector 14 (#PF)"
#define FETCH	PF
#define ENDBR_SIZE 4
#endif

static const struct fault faults[] = {
#ifdef __aarch64__
	{ "UDF", "ud", UNDEFINED, .offset = AT_ENTRY },
	{ "an abort", "pf", PF, .offset = 4, .target = ", address 0x10, a null pointer [" },
	{ "BRK", "brk", "class 0x3c (BRK)", .offset = AT_ENTRY },
	{ "a fastcall in a fastcall", "svc", "class 0x15 (SVC)", .offset = 4 },
	{ "a misaligned exclusive load", "unaligned", PF, .offset = 4 },
	{ "UDF with a null SP", "bad_sp", UNDEFINED, .offset = 4 },
	{ "a misaligned jump", "jump", "class 0x22 (misaligned PC)", .role = "text", .arg = 2 },
	{ "stack overflow", "overflow", PF, .offset = AT_ENTRY,
	  .target = " bytes before the start of its stack (4096 bytes at 0xff" },
	{ "stack underflow", "underflow", PF, .offset = AT_ENTRY,
	  .target = ", just past the end of its stack (" },
#else
	{ "#UD", "ud", "vector 6 (#UD)", .offset = ENDBR_SIZE },
	{ "#GP", "gp", "vector 13 (#GP)", .offset = ENDBR_SIZE },
	{ "#PF", "pf", PF, .offset = ENDBR_SIZE, .target = ", address 0x10, a null pointer [" },
	{ "#DE", "de", "vector 0 (#DE)", .offset = ENDBR_SIZE },
	{ "INT3", "int3", "vector 3 (#BP)", .offset = ENDBR_SIZE + 1 },
	{ "stack overflow", "overflow", "vector 8 (#DF, stack overflow)",
	  .target = " bytes before the start of its stack (4096 bytes at 0xff" },
	{ "stack underflow", "underflow", PF, .offset = ENDBR_SIZE,
	  .target = ", just past the end of its stack (" },
#endif
	{ "a write to the text", "poke", PF, "text", .target = ", in its read-only text [" },
	{ "a write to the table", "poke", PF, "table", .target = ", in its read-only table [" },
	{ "a read below a private page", "peek", PF, "private", -8,
	  .target = "ff8, 8 bytes before the start of its private region (4096 bytes at 0xff" },
	{ "a read above a private page", "peek", PF, "private", PAGE,
	  .target = ", just past the end of its private region (" },
	{ "a read between two regions", "peek", PF, "private", PAGE + 3000,
	  .target = "), 1096 bytes before the start of its shared region (" },
	{ "a read far above the last region", "peek", PF, "shared", PAGE + 1000000,
	  .target = ", 1000000 bytes past the end of its shared region (" },
	{ "a jump to NULL", "jump", FETCH, .wild = true, .target = ", a null pointer\n" },
	{ "a jump to user space", "jump", FETCH, .arg = 2 * PAGE, .wild = true,
	  .target = ", in user space\n" },
	{ "a jump to kernel space", "jump", FETCH, .arg = -PAGE, .wild = true,
	  .target = ", in kernel space\n" },
	{ "a jump to a private page", "jump", FETCH, "private", .wild = true,
	  .target = ", in its private region, which is not executable\n" },
	{ "a jump to a shared page", "jump", FETCH, "shared", .wild = true,
	  .target = ", in its shared region, which is not executable\n" },
	{ "a jump to the stack", "jump", FETCH, "stack", .wild = true },
};

static struct report {
	unsigned long entry_offset;
	bool survived;
} *report;

static int kernel_log;

static void on_signal(int signal)
{
	(void)signal;
	report->survived = true;
	_exit(0);
}

static unsigned long entry_offset(int index)
{
	char *line = read_file("/proc/self/fastcalls");
	unsigned long function;

	require(sscanf(line, "%*d %*s %*s %lx", &function) == 1);
	return function - find_region(index, "text").start;
}

static void raise_fault(void *arg)
{
	struct fastcall_test_args fc = { .private_size = PAGE, .shared_size = PAGE };
	const struct fault *fault = arg;
	unsigned long value = fault->arg;

	for (int number = 1; number < SIGRTMIN; number++)
		signal(number, on_signal);

	snprintf(fc.function, sizeof(fc.function), "%s", fault->function);
	fc = add_test(fc);
	report->entry_offset = entry_offset(fc.index);

	if (fault->role) {
		bool common = !strcmp(fault->role, "table") || !strcmp(fault->role, "stack");

		value += find_region(common ? -1 : (int)fc.index, fault->role).start;
	}

	call(fc.index, value, 0);
	report->survived = true;
}

static void use_fastcall(void *unused)
{
	(void)unused;
	require(call(add_example(FASTCALL_EXAMPLES_PRIVATE).index, 1, 0) == 2);
}

static bool is_killed(const struct fault *fault)
{
	report->survived = false;
	return killed_by(in_child(raise_fault, (void *)fault), SIGKILL) && !report->survived;
}

/* With LASS, the kernel's access to the user half raises #GP, which gives no address. */
static bool is_stopped_by_lass(const struct fault *fault)
{
	const char *target = fault->target ?: "";

	return (strstr(target, "a null pointer") || strstr(target, "in user space")) &&
	       strstr(read_file("/proc/cpuinfo"), " lass");
}

static void test_fault(const struct fault *fault)
{
	const struct fault by_lass = { fault->what, fault->function, .vector = "vector 13 (#GP)" };
	char name[96], place[64] = "at offset", *log;

	check(is_killed(fault), "%s kills the caller, past any handler", fault->what);
	if (is_stopped_by_lass(fault))
		fault = &by_lass;

	snprintf(name, sizeof(name), "test/%s (index 0) raised %s", fault->function, fault->vector);
	if (fault->wild)
		snprintf(place, sizeof(place), "outside its text");
	else if (fault->offset)
		snprintf(place, sizeof(place), "at offset %#lx,",
			 report->entry_offset + MAX(fault->offset, 0));
	else if (!fault->role)
		/* The RIP that #DF saves is not architecturally defined. */
		snprintf(place, sizeof(place), "at ");

	log = log_read(kernel_log);
	if (!check(count_matches(log, "fastcall: ") == 1 && strstr(log, name) && strstr(log, place),
		   "one line names the fastcall, vector and place"))
		note("want \"%s\" and \"%s\" in:\n%s", name, place, log);
	if (fault->target && !check(strstr(log, fault->target), "and says where the address lies"))
		note("want \"%s\" in:\n%s", fault->target, log);
	if (fault->wild || fault->offset || fault->role)
		check_eq(count_matches(log, " [fastcall_test]\n"), !fault->wild,
			 "it ends with the module if it has an offset");
	free(log);

	check_eq(in_child(use_fastcall, NULL), 0, "the next process's fastcalls work");
}

/* With little room, the CPU or the entry code overflows while reporting #UD. */
static void test_nearly_full_stack(void)
{
	struct fault fault = { .function = "deep" };
	bool ok = true;

	for (fault.arg = 0; fault.arg <= 128; fault.arg += 8)
		ok &= is_killed(&fault);
	check(ok, "#UD with 0 to 128 bytes of stack left kills the caller");
}

static void *fault_in_thread(void *unused)
{
	call(add_function("ud"), 0, 0);
	return unused;
}

static void start_faulting_thread(void *unused)
{
	pthread_t thread;

	require(pthread_create(&thread, NULL, fault_in_thread, unused) == 0);
	pthread_join(thread, NULL);
}

int main(void)
{
	unsigned int own;

	begin();
	report = shared_memory(sizeof(*report));
	kernel_log = log_open();
	own = add_example(FASTCALL_EXAMPLES_PRIVATE).index;

	for (size_t i = 0; i < COUNT(faults); i++) {
		pin_to(nth_cpu(i % cpu_count()));
		test_fault(&faults[i]);
	}
	test_nearly_full_stack();

	check(killed_by(in_child(start_faulting_thread, NULL), SIGKILL),
	      "a fault in one thread kills the whole process");
	check_eq(call(own, 1, 0), 2, "a bystander's fastcall still works");
	check_eq(live_instances(), 0, "the dead left no instance behind");
	return tap_end();
}
