// SPDX-License-Identifier: MIT OR Apache-2.0
/* The kernel obeys fastcall=, fastcall.nr=, and pti= or kpti=. This test also runs when off. */
#include <sys/mount.h>
#include <sched.h>

#include "selftest.h"

/* The value of the last `key` on the kernel's command line, or NULL. */
static const char *boot_argument(const char *key)
{
	char *word, *line = read_file("/proc/cmdline");
	const char *value = NULL;

	while ((word = strsep(&line, "\n "))) {
		if (!strncmp(word, key, strlen(key)))
			value = word + strlen(key);
	}
	return value;
}

/* What the last of pti= and nopti chooses, or `otherwise`. */
static const char *pti_choice(const char *otherwise)
{
	char *word, *line = read_file("/proc/cmdline");
	const char *choice = otherwise;

	while ((word = strsep(&line, "\n "))) {
		if (!strcmp(word, "nopti"))
			choice = "off";
		else if (!strncmp(word, "pti=", strlen("pti=")))
			choice = word + strlen("pti=");
	}
	return choice;
}

static void test_pti(bool fastcalls_on)
{
	const char *mitigations = boot_argument("mitigations="), *kpti = boot_argument("kpti=");
	const char *choice = pti_choice(fastcalls_on ? "on" : "auto");
	char *cpus = read_file("/proc/cpuinfo");
	bool want = !strcmp(choice, "auto") ? !!strstr(cpus, " cpu_meltdown") :
					      !strcmp(choice, "on");

	if (mitigations && !strcmp(mitigations, "off"))
		want = false;
	if (IS_ARM64 && kpti)
		want = !strcmp(kpti, "on") || !strcmp(kpti, "1");
	check_eq(has_kpti(), want, "KPTI is %s", want ? "on" : "off");
}

static void detect_without_sysfs(void *want)
{
	require(!unshare(CLONE_NEWNS) && !mount(NULL, "/sys", NULL, MS_PRIVATE, NULL));
	require(!mount("tmpfs", "/sys/kernel", "tmpfs", 0, NULL));
	require(fastcall_nr() == *(long *)want);
}

int main(void)
{
	struct fastcall_examples_args args;
	const char *mode, *number;
	long want, want_default;
	bool on;
	int fd;

	tap_begin();
	fd = open(FASTCALL_EXAMPLES_PATH, O_RDONLY);
	if (fd < 0)
		skip_all("needs the module fastcall_examples");

	mode = boot_argument("fastcall=");
	number = IS_ARM64 ? NULL : boot_argument("fastcall.nr=");
	on = mode && !strcmp(mode, "on");
	want = !on ? -ENOSYS : number ? strtol(number, NULL, 0) : FASTCALL_NR_DEFAULT;
	want_default = want == FASTCALL_NR_DEFAULT ? want : -ENOSYS;
	note("fastcalls should be %s", on ? "on" : "off");

	check_eq(fastcall_nr(), want, "fastcall_nr()");
	check_eq(in_child(detect_without_sysfs, &want_default), 0,
		 "without sysfs, fastcall_nr() finds just the default number");
	check_eq(fastcall_invoke(FASTCALL_NR_DEFAULT, FASTCALL_PROBE_INDEX, 0, 0, 0, 0),
		 want_default < 0 ? -ENOSYS : -EINVAL, "a call by the default number");
	check_eq(ioctl(fd, FASTCALL_EXAMPLES_NOOP, &args) ? errno : 0, on ? 0 : ENOSYS,
		 "registration");
	test_pti(on);
	return tap_end();
}
