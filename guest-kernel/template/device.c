// SPDX-License-Identifier: GPL-2.0-only
/* Ordinary kernel code: a device whose ioctl gives the caller a fastcall. */
#include <linux/fastcall.h>
#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/uaccess.h>

#include "abi.h"
#include "functions.h"

FASTCALL_DECLARE(add);

static int provider_setup(struct fastcall *fc, void *arg)
{
	struct fastcall_region *page = fastcall_add_shared(fc, sizeof(long), false);
	struct registration *reply = arg;
	struct counter counter = {};

	if (IS_ERR(page))
		return PTR_ERR(page);

	counter.total = page->addr;
	reply->total = page->user_addr;
	return fastcall_set_constants(fc, &counter, sizeof(counter));
}

/* Without a .permit hook, a process needs CAP_SYS_RAWIO to register. */
static const struct fastcall_provider provider = {
	.name = KBUILD_MODNAME,
	.owner = THIS_MODULE,
	.setup = provider_setup,
};

static long provider_ioctl(struct file *file, unsigned int cmd, unsigned long arg)
{
	struct registration reply = {};
	struct fastcall_handle handle;
	int err;

	if (cmd != PROVIDER_REGISTER)
		return -ENOTTY;

	err = fastcall_register(&provider, FASTCALL_FUNCTION(add), &reply, &handle);
	if (err)
		return err;

	reply.index = handle.index;
	reply.handle = handle.addr;
	if (copy_to_user((void __user *)arg, &reply, sizeof(reply))) {
		fastcall_unregister(current->mm, handle.addr);
		return -EFAULT;
	}
	return 0;
}

static const struct file_operations fops = {
	.owner = THIS_MODULE,
	.unlocked_ioctl = provider_ioctl,
};

static struct miscdevice device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = PROVIDER_DEVICE,
	.fops = &fops,
	.mode = 0444,
};
module_misc_device(device);

MODULE_DESCRIPTION("A counter that only a fastcall can change");
MODULE_LICENSE("GPL");
