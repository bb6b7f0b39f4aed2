// SPDX-License-Identifier: MIT OR Apache-2.0
/* An ioctl's number is that of a function. It gives the index, and writes where the page is. */
#include <linux/fastcall.h>
#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/uaccess.h>

FASTCALL_DECLARE(gcc_empty);
FASTCALL_DECLARE(gcc_counter);
FASTCALL_DECLARE(gcc_bucket);
FASTCALL_DECLARE(gcc_net_policy);

static const struct fastcall_function *const functions[] = {
	FASTCALL_FUNCTION(gcc_empty),
	FASTCALL_FUNCTION(gcc_counter),
	FASTCALL_FUNCTION(gcc_bucket),
	FASTCALL_FUNCTION(gcc_net_policy),
};

static int twins_setup(struct fastcall *fc, void *arg)
{
	struct fastcall_region *page = fastcall_add_shared(fc, PAGE_SIZE, true);

	if (IS_ERR(page))
		return PTR_ERR(page);

	*(unsigned long *)arg = page->user_addr;
	return fastcall_set_constants(fc, &page->addr, sizeof(page->addr));
}

static const struct fastcall_provider provider = {
	.name = "gcc",
	.owner = THIS_MODULE,
	.setup = twins_setup,
};

static long twins_ioctl(struct file *file, unsigned int cmd, unsigned long arg)
{
	struct fastcall_handle handle;
	unsigned long page;
	int err;

	if (_IOC_NR(cmd) >= ARRAY_SIZE(functions))
		return -ENOTTY;

	err = fastcall_register(&provider, functions[_IOC_NR(cmd)], &page, &handle);
	return err ?: put_user(page, (unsigned long __user *)arg) ?: handle.index;
}

static const struct file_operations fops = {
	.owner = THIS_MODULE,
	.unlocked_ioctl = twins_ioctl,
};

static struct miscdevice device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "fastcall-gcc",
	.fops = &fops,
};
module_misc_device(device);

MODULE_DESCRIPTION("The examples of verified fastcalls, built by gcc");
MODULE_LICENSE("Dual MIT/GPL");
