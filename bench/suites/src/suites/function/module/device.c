// SPDX-License-Identifier: MIT OR Apache-2.0
/* An ioctl calls the function. A write sets its variables, and a read gets them. */
#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/uaccess.h>

#include "calls.h"

static char in[FCLAB_IN], out[FCLAB_OUT];

/* @arg has four arguments and then the result, since an ioctl itself returns only an int. */
static long function_ioctl(struct file *file, unsigned int cmd, unsigned long arg)
{
	long __user *words = (long __user *)arg;
	long it[4] = {};

	for (int i = 0; i < FCLAB_PARAMETERS; i++) {
		if (get_user(it[i], words + i))
			return -EFAULT;
	}
	return put_user(fclab_function(it[0], it[1], it[2], it[3]), words + 4);
}

static ssize_t function_write(struct file *file, const char __user *from, size_t size, loff_t *pos)
{
	if (size != sizeof(in))
		return -EINVAL;
	if (copy_from_user(in, from, sizeof(in)))
		return -EFAULT;

	fclab_store(in);
	return size;
}

static ssize_t function_read(struct file *file, char __user *to, size_t size, loff_t *pos)
{
	if (size != sizeof(out))
		return -EINVAL;

	fclab_load(out);
	return copy_to_user(to, out, sizeof(out)) ? -EFAULT : size;
}

static const struct file_operations fops = {
	.owner = THIS_MODULE,
	.unlocked_ioctl = function_ioctl,
	.write = function_write,
	.read = function_read,
};

static struct miscdevice device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "fclab-function",
	.fops = &fops,
};
module_misc_device(device);

MODULE_DESCRIPTION("A user's function behind an ioctl, for `fclab bench function`");
MODULE_LICENSE("Dual MIT/GPL");
