// SPDX-License-Identifier: GPL-2.0-only
/* /dev/fastcall-twins: the example fastcalls as ioctls and io_uring commands, for benchmarks. */
#include <linux/capability.h>
#include <linux/fastcall_twins.h>
#include <linux/fs.h>
#include <linux/io_uring/cmd.h>
#include <linux/miscdevice.h>
#include <linux/module.h>

static __always_inline long twins_copy(unsigned int cmd, struct fastcall_twin_copy copy)
{
	const void __user *from = u64_to_user_ptr(copy.from);

	if (cmd == FASTCALL_TWIN_ARRAY)
		return fastcall_twin_array(copy.slot, copy.size, from);

	return fastcall_twin_array_nt(copy.slot, from);
}

static long twins_ioctl(struct file *file, unsigned int cmd, unsigned long arg)
{
	struct fastcall_twin_copy copy;

	switch (cmd) {
	case FASTCALL_TWIN_NOOP:
		return 0;
	case FASTCALL_TWIN_ARRAY:
	case FASTCALL_TWIN_ARRAY_NT:
		if (copy_from_user(&copy, (void __user *)arg, sizeof(copy)))
			return -EFAULT;
		return twins_copy(cmd, copy);
	default:
		return -ENOTTY;
	}
}

static int twins_uring_cmd(struct io_uring_cmd *cmd, unsigned int issue_flags)
{
	/* The process can still write to the entry, so each field is read once. */
	const struct fastcall_twin_copy *entry = (const void *)cmd->sqe->cmd;

	switch (cmd->cmd_op) {
	case FASTCALL_TWIN_NOOP:
		return 0;
	case FASTCALL_TWIN_ARRAY:
	case FASTCALL_TWIN_ARRAY_NT:
		return twins_copy(cmd->cmd_op, (struct fastcall_twin_copy) {
			.from = READ_ONCE(entry->from),
			.slot = READ_ONCE(entry->slot),
			.size = READ_ONCE(entry->size),
		});
	default:
		return -ENOTTY;
	}
}

static ssize_t twins_read(struct file *file, char __user *to, size_t size, loff_t *pos)
{
	/* The slots hold other processes' bytes. */
	if (!file_ns_capable(file, &init_user_ns, CAP_SYS_ADMIN))
		return -EPERM;

	return simple_read_from_buffer(to, size, pos, fastcall_twin_slots,
				       sizeof(fastcall_twin_slots));
}

static const struct file_operations twins_fops = {
	.owner = THIS_MODULE,
	.read = twins_read,
	.unlocked_ioctl = twins_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
	.uring_cmd = twins_uring_cmd,
};

static struct miscdevice twins_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "fastcall-twins",
	.fops = &twins_fops,
	.mode = 0444,
};
module_misc_device(twins_device);

MODULE_DESCRIPTION("ioctl and io_uring twins of the example fastcalls");
MODULE_LICENSE("GPL");
