// SPDX-License-Identifier: GPL-2.0-only
/* /dev/fastcall-eventfd: each open file is a counter that fastcalls can signal and take. */
#include <linux/fs.h>
#include <linux/io.h>
#include <linux/kref.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/poll.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "eventfd.h"
#include "monitor_probe.h"

FASTCALL_DECLARE(signal_counter);
FASTCALL_DECLARE(wait_counter);

/**
 * struct event - an open file's counter
 * @ref: held by the file and by each fastcall
 * @page: a whole page, since the fastcalls map it
 * @sleepers: those in read() or poll()
 */
struct event {
	struct kref ref;
	struct event_page *page;
	wait_queue_head_t sleepers;
};

static struct monitor monitor __ro_after_init;

static void free_event(struct kref *ref)
{
	struct event *event = container_of(ref, struct event, ref);

	free_page((unsigned long)event->page);
	kfree(event);
}

/* The caller is on the wait queue. A signal after this asks for a wake-up. */
static bool prepare_to_sleep(struct event *event)
{
	xchg(&event->page->has_sleepers, 1);
	return !READ_ONCE(event->page->count);
}

/* Each sleeper looks again, and so says again that it is there. With a key, io_uring would not. */
static void wake_sleepers(struct event *event)
{
	xchg(&event->page->has_sleepers, 0);
	wake_up_interruptible(&event->sleepers);
}

static ssize_t event_read(struct file *file, char __user *to, size_t size, loff_t *offset)
{
	struct event *event = file->private_data;
	u64 count;

	if (size < sizeof(count))
		return -EINVAL;

	while (!(count = event_take(event->page))) {
		if (file->f_flags & O_NONBLOCK)
			return -EAGAIN;
		if (wait_event_interruptible(event->sleepers, !prepare_to_sleep(event)))
			return -ERESTARTSYS;
	}
	return put_user(count, (u64 __user *)to) ?: sizeof(count);
}

static ssize_t event_write(struct file *file, const char __user *from, size_t size, loff_t *offset)
{
	struct event *event = file->private_data;
	long err = 0;
	u64 amount;

	if (size != sizeof(amount))
		return -EINVAL;
	if (get_user(amount, (const u64 __user *)from))
		return -EFAULT;

	while (amount && (err = event_add(event->page, amount)) == -EBUSY) {
		if (signal_pending(current))
			return -ERESTARTSYS;
		cond_resched();
	}
	if (err)
		return err;

	wake_sleepers(event);
	return size;
}

/* It prepares even with a count: an edge-triggered epoll does not ask again before it sleeps. */
static __poll_t event_poll(struct file *file, poll_table *wait)
{
	struct event *event = file->private_data;

	poll_wait(file, &event->sleepers, wait);
	return EPOLLOUT | EPOLLWRNORM | (prepare_to_sleep(event) ? 0 : EPOLLIN | EPOLLRDNORM);
}

/* Whoever has the descriptor can read and write it, which is all that the fastcalls do. */
static int event_permit(const struct fastcall_function *function, void *arg)
{
	return 0;
}

static int event_setup(struct fastcall *fc, void *arg)
{
	struct event_constants constants = { .monitor = monitor };
	struct fastcall_region *region;
	struct event *event = arg;
	int err;

	region = fastcall_add_device(fc, virt_to_phys(event->page), sizeof(*event->page));
	if (IS_ERR(region))
		return PTR_ERR(region);

	constants.page = region->addr;
	err = fastcall_set_constants(fc, &constants, sizeof(constants));
	if (err)
		return err;

	kref_get(&event->ref);
	fastcall_set_data(fc, event);
	return 0;
}

/* The process may have died between its signal and the write() that wakes. */
static void event_remove(void *data)
{
	struct event *event = data;

	if (READ_ONCE(event->page->count))
		wake_sleepers(event);
	kref_put(&event->ref, free_event);
}

static const struct fastcall_provider event_provider = {
	.name = "eventfd",
	.owner = THIS_MODULE,
	.permit = event_permit,
	.setup = event_setup,
	.release = event_remove,
};

static long event_ioctl(struct file *file, unsigned int cmd, unsigned long arg)
{
	struct fastcall_eventfd_instance instance = {};
	bool waits = cmd == FASTCALL_EVENTFD_WAIT;
	struct fastcall_handle handle;
	int err;

	if (!waits && cmd != FASTCALL_EVENTFD_SIGNAL)
		return -ENOTTY;
	if (!(file->f_mode & (waits ? FMODE_READ : FMODE_WRITE)))
		return -EBADF;

	err = fastcall_register(&event_provider, waits ? FASTCALL_FUNCTION(wait_counter) :
				FASTCALL_FUNCTION(signal_counter), file->private_data, &handle);
	if (err)
		return err;

	instance.handle = handle.addr;
	instance.index = handle.index;
	instance.flags = monitor.is_usable ? FASTCALL_EVENTFD_MWAIT : 0;
	if (!copy_to_user((void __user *)arg, &instance, sizeof(instance)))
		return 0;

	fastcall_unregister(current->mm, handle.addr);
	return -EFAULT;
}

static int event_open(struct inode *inode, struct file *file)
{
	struct event *event __free(kfree) = kzalloc(sizeof(*event), GFP_KERNEL_ACCOUNT);

	if (!event)
		return -ENOMEM;

	event->page = (void *)get_zeroed_page(GFP_KERNEL_ACCOUNT);
	if (!event->page)
		return -ENOMEM;

	kref_init(&event->ref);
	init_waitqueue_head(&event->sleepers);
	file->private_data = no_free_ptr(event);
	return stream_open(inode, file);
}

static int event_close(struct inode *inode, struct file *file)
{
	struct event *event = file->private_data;

	kref_put(&event->ref, free_event);
	return 0;
}

static const struct file_operations event_fops = {
	.owner = THIS_MODULE,
	.open = event_open,
	.release = event_close,
	.read = event_read,
	.write = event_write,
	.poll = event_poll,
	.unlocked_ioctl = event_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
};

static struct miscdevice event_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "fastcall-eventfd",
	.fops = &event_fops,
	.mode = 0666,
};

static int __init event_init(void)
{
	monitor = monitor_probe(true);
	return misc_register(&event_device);
}
module_init(event_init);

static void __exit event_exit(void)
{
	misc_deregister(&event_device);
}
module_exit(event_exit);

MODULE_DESCRIPTION("An eventfd that fastcalls signal and wait on");
MODULE_LICENSE("GPL");
