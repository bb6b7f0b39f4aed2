// SPDX-License-Identifier: GPL-2.0-only
/* /dev/fastcall-test: any test function, with any set of regions. */
#include <linux/fastcall.h>
#include <linux/fs.h>
#include <linux/hrtimer.h>
#include <linux/miscdevice.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "test.h"

FASTCALL_DECLARE(mix);
FASTCALL_DECLARE(constant);
FASTCALL_DECLARE(cpu);
FASTCALL_DECLARE(flags);
FASTCALL_DECLARE(peek);
FASTCALL_DECLARE(poke);
FASTCALL_DECLARE(spin);
FASTCALL_DECLARE(clobber);
FASTCALL_DECLARE(empty);
FASTCALL_DECLARE(clobber_light);
FASTCALL_DECLARE(ud);
FASTCALL_DECLARE(gp);
FASTCALL_DECLARE(pf);
FASTCALL_DECLARE(de);
FASTCALL_DECLARE(int3);
FASTCALL_DECLARE(load);
FASTCALL_DECLARE(brk);
FASTCALL_DECLARE(svc);
FASTCALL_DECLARE(unaligned);
FASTCALL_DECLARE(bad_sp);
FASTCALL_DECLARE(overflow);
FASTCALL_DECLARE(underflow);
FASTCALL_DECLARE(deep);
FASTCALL_DECLARE(jump);

static const struct fastcall_function *const functions[] = {
	FASTCALL_FUNCTION(mix),
	FASTCALL_FUNCTION(constant),
	FASTCALL_FUNCTION(cpu),
	FASTCALL_FUNCTION(flags),
	FASTCALL_FUNCTION(peek),
	FASTCALL_FUNCTION(poke),
	FASTCALL_FUNCTION(spin),
	FASTCALL_FUNCTION(clobber),
};

static const struct fastcall_function *const light_functions[] = {
	FASTCALL_FUNCTION(empty),
	FASTCALL_FUNCTION(clobber_light),
	FASTCALL_FUNCTION(ud),
	FASTCALL_FUNCTION(pf),
#ifdef CONFIG_ARM64
	FASTCALL_FUNCTION(load),
	FASTCALL_FUNCTION(brk),
	FASTCALL_FUNCTION(svc),
	FASTCALL_FUNCTION(unaligned),
	FASTCALL_FUNCTION(bad_sp),
#else
	FASTCALL_FUNCTION(gp),
	FASTCALL_FUNCTION(de),
	FASTCALL_FUNCTION(int3),
#endif
	FASTCALL_FUNCTION(overflow),
	FASTCALL_FUNCTION(underflow),
	FASTCALL_FUNCTION(deep),
	FASTCALL_FUNCTION(jump),
};

/* What ends a call of spin(). */
struct spin_timer {
	struct hrtimer timer;
	struct fastcall_test_spin *shared;
	unsigned int waited_ms;
};

static atomic_t live_instances;
static struct page *device_page;

static const struct fastcall_function *find_in(const struct fastcall_function *const *list,
					       size_t count, const struct fastcall_test_args *args)
{
	unsigned int i;

	for (i = 0; i < count; i++) {
		if (!strncmp(list[i]->name, args->function, sizeof(args->function)))
			return list[i];
	}

	return NULL;
}

static const struct fastcall_function *find_light(const struct fastcall_test_args *args)
{
	return find_in(light_functions, ARRAY_SIZE(light_functions), args);
}

static const struct fastcall_function *find_function(const struct fastcall_test_args *args)
{
	return find_in(functions, ARRAY_SIZE(functions), args) ?: find_light(args);
}

static enum hrtimer_restart spin_tick(struct hrtimer *timer)
{
	struct spin_timer *spin = container_of(timer, struct spin_timer, timer);

	if (READ_ONCE(spin->shared->removing) && ++spin->waited_ms > FASTCALL_TEST_SPIN_MS) {
		WRITE_ONCE(spin->shared->go, 1);
		return HRTIMER_NORESTART;
	}

	hrtimer_forward_now(timer, ms_to_ktime(1));
	return HRTIMER_RESTART;
}

static int start_spin_timer(struct fastcall *fc, struct fastcall_test_spin *shared)
{
	struct spin_timer *spin = kzalloc(sizeof(*spin), GFP_KERNEL_ACCOUNT);

	if (!spin)
		return -ENOMEM;

	spin->shared = shared;
#ifdef HAVE_HRTIMER_SETUP
	hrtimer_setup(&spin->timer, spin_tick, CLOCK_MONOTONIC, HRTIMER_MODE_REL_PINNED);
#else
	hrtimer_init(&spin->timer, CLOCK_MONOTONIC, HRTIMER_MODE_REL_PINNED);
	spin->timer.function = spin_tick;
#endif
	hrtimer_start(&spin->timer, ms_to_ktime(1), HRTIMER_MODE_REL_PINNED);
	fastcall_set_data(fc, spin);
	return 0;
}

/* The regions that no function needs to know of: peek() and poke() find them. */
static int add_other_regions(struct fastcall *fc, struct fastcall_test_args *args)
{
	struct fastcall_region *region;

	if (args->shared_ro_size) {
		region = fastcall_add_shared(fc, args->shared_ro_size, false);
		if (IS_ERR(region))
			return PTR_ERR(region);
		args->shared_ro_addr = region->user_addr;
	}

	if (args->mmio_size) {
		region = fastcall_add_mmio(fc, args->mmio_phys, args->mmio_size);
		if (IS_ERR(region))
			return PTR_ERR(region);
	}

	if (args->flags & FASTCALL_TEST_DEVICE) {
		region = fastcall_add_device(fc, PFN_PHYS(page_to_pfn(device_page)), PAGE_SIZE);
		if (IS_ERR(region))
			return PTR_ERR(region);
	}

	return 0;
}

static int test_setup(struct fastcall *fc, void *arg)
{
	struct fastcall_region *private = NULL, *shared = NULL;
	struct fastcall_test_args *args = arg;
	struct test_constants constants = { .constant = args->constant };
	int err;

	if (args->private_size) {
		private = fastcall_add_private(fc, args->private_size);
		if (IS_ERR(private))
			return PTR_ERR(private);
		constants.private = private->addr;
	}

	if (args->shared_size) {
		shared = fastcall_add_shared(fc, args->shared_size, true);
		if (IS_ERR(shared))
			return PTR_ERR(shared);
		constants.shared = shared->addr;
		args->shared_addr = shared->user_addr;
	}

	err = add_other_regions(fc, args) ?:
	      fastcall_set_constants(fc, &constants, sizeof(constants));
	if (err)
		return err;

	if (args->flags & FASTCALL_TEST_LIGHT)
		fastcall_set_light(fc);

	if (args->flags & FASTCALL_TEST_FAIL)
		return -ECANCELED;

	if (find_function(args) == FASTCALL_FUNCTION(spin)) {
		err = private && shared ? start_spin_timer(fc, shared->mem) : -EINVAL;
		if (err)
			return err;
	}

	atomic_inc(&live_instances);
	return 0;
}

static void test_release(void *data)
{
	struct spin_timer *spin = data;

	if (spin) {
		hrtimer_cancel(&spin->timer);
		kfree(spin);
	}
	atomic_dec(&live_instances);
}

/* With no permit hook it is for CAP_SYS_RAWIO only, as jump() alone demands. */
static const struct fastcall_provider test_provider = {
	.name = "test",
	.owner = THIS_MODULE,
	.setup = test_setup,
	.release = test_release,
};

static int test_register(struct fastcall_test_args __user *user_args)
{
	const struct fastcall_function *function;
	struct fastcall_handle handle;
	struct fastcall_test_args args;
	int err;

	if (copy_from_user(&args, user_args, sizeof(args)))
		return -EFAULT;

	function = find_function(&args);
	if (!function)
		return -ENOENT;
	if (args.flags & ~(FASTCALL_TEST_DEVICE | FASTCALL_TEST_FAIL | FASTCALL_TEST_LIGHT))
		return -EINVAL;
	if ((args.flags & FASTCALL_TEST_LIGHT) && !find_light(&args))
		return -EINVAL;

	args.shared_addr = 0;
	args.shared_ro_addr = 0;
	err = fastcall_register(&test_provider, function, &args, &handle);
	if (err)
		return err;

	args.index = handle.index;
	args.handle = handle.addr;
	if (copy_to_user(user_args, &args, sizeof(args))) {
		fastcall_unregister(current->mm, handle.addr);
		return -EFAULT;
	}

	return 0;
}

static long test_ioctl(struct file *file, unsigned int cmd, unsigned long arg)
{
	switch (cmd) {
	case FASTCALL_TEST_REGISTER:
		return test_register((struct fastcall_test_args __user *)arg);
	case FASTCALL_TEST_LIVE:
		return atomic_read(&live_instances);
	default:
		return -ENOTTY;
	}
}

static const struct file_operations test_fops = {
	.owner = THIS_MODULE,
	.unlocked_ioctl = test_ioctl,
};

static struct miscdevice test_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "fastcall-test",
	.fops = &test_fops,
	.mode = 0600,
};

static int __init test_init(void)
{
	int err;

	device_page = alloc_page(GFP_KERNEL | __GFP_ZERO);
	if (!device_page)
		return -ENOMEM;

	err = misc_register(&test_device);
	if (err)
		__free_page(device_page);

	return err;
}
module_init(test_init);

static void __exit test_exit(void)
{
	misc_deregister(&test_device);
	__free_page(device_page);
}
module_exit(test_exit);

MODULE_DESCRIPTION("Fastcalls for the selftests, some of which misbehave");
MODULE_LICENSE("GPL");
