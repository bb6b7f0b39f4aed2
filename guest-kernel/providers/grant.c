// SPDX-License-Identifier: GPL-2.0-only
/* Grants, their nodes and their instances. */
#include <linux/file.h>
#include <linux/fs.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/sched.h>
#include <linux/slab.h>
#include <linux/smp.h>
#include <linux/uaccess.h>

#include "device.h"

struct grant_request {
	struct grant_instance *instance;
	struct file *file;
	unsigned long buffer;
};

static struct grant *file_grant(struct file *file)
{
	return container_of(file->private_data, struct grant, node);
}

static void free_grant(struct kref *ref)
{
	struct grant *grant = container_of(ref, struct grant, ref);

	fcdev_put(grant->dev);
	kfree(grant);
}

/* Maps what the function needs of the device, for fastcall space and the kernel alike. */
static int map_device(struct fastcall *fc, const struct grant_instance *instance,
		      struct grant_view *ours, struct grant_view *kernels)
{
	const struct grant_window *window = &instance->window;
	const struct fcdev *dev = instance->grant->dev;
	struct fastcall_region *region;

	if (window->size) {
		region = fastcall_add_device(fc, window->phys & PAGE_MASK,
					     offset_in_page(window->phys) + window->size);
		if (IS_ERR(region))
			return PTR_ERR(region);

		ours->memory = region->addr + offset_in_page(window->phys);
		kernels->memory = window->memory;
	}

	if (dev->registers) {
		region = fastcall_add_mmio(fc, dev->registers_phys & PAGE_MASK, PAGE_SIZE);
		if (IS_ERR(region))
			return PTR_ERR(region);

		ours->doorbell = (void __force __iomem *)region->addr + dev->info.doorbell_offset;
		kernels->doorbell = dev->registers - offset_in_page(dev->registers_phys) +
				    dev->info.doorbell_offset;
	}
	return 0;
}

/* Opening the node was the permission. */
int grant_permit(const struct fastcall_function *function, void *arg)
{
	const struct fcdev_kind *kind = ((struct grant_request *)arg)->instance->grant->dev->kind;

	return kind->permit ? kind->permit() : 0;
}

int grant_setup(struct fastcall *fc, void *arg)
{
	struct grant_request *request = arg;
	struct grant_instance *instance = request->instance;
	const struct grant_function *function = instance->function;
	struct grant *grant = instance->grant;
	u64 constants[ARRAY_SIZE(grant->constants)] = {};
	struct grant_view ours = {}, kernels = {};
	struct fastcall_region *state, *buffer;
	int err;

	/* Before the mutex: this takes the mmap lock, which a process can hold up. */
	buffer = fastcall_add_shared(fc, function->buffer_size, true);
	if (IS_ERR(buffer))
		return PTR_ERR(buffer);

	state = fastcall_add_private(fc, sizeof(struct grant_state));
	if (IS_ERR(state))
		return PTR_ERR(state);

	guard(mutex)(&grant->mutex);

	if (grant->revoked)
		return -ENODEV;
	if (instance->state)
		return -EBUSY;

	/* Before the mapping, which must never show another file's frames. */
	err = function->claim ? function->claim(grant, request->file) : 0;
	if (!err)
		err = map_device(fc, instance, &ours, &kernels);
	if (err)
		return err;

	ours.state = state->addr;
	ours.buffer = buffer->addr;
	ours.buffer_phys = buffer->phys;
	function->specialise(grant, &ours, constants);
	err = fastcall_set_constants(fc, constants, sizeof(constants));
	if (err)
		return err;

	instance->state = state->mem;
	if (function->claim)
		instance->file = get_file(request->file);

	if (instance == grant->instances) {
		kernels.state = state->mem;
		kernels.buffer = buffer->mem;
		kernels.buffer_phys = buffer->phys;

		write_lock_irq(&grant->call_lock);
		memset(grant->constants, 0, sizeof(grant->constants));
		function->specialise(grant, &kernels, grant->constants);
		grant->mm = current->mm;
		write_unlock_irq(&grant->call_lock);
	}

	request->buffer = buffer->user_addr;
	kref_get(&grant->ref);
	fastcall_set_data(fc, instance);
	return 0;
}

void grant_abort(void *data)
{
	struct grant_instance *instance = data;

	if (instance->function->abort)
		instance->function->abort(instance->grant->dev);
}

static void settle(struct grant_instance *instance)
{
	if (instance->function->settle)
		instance->function->settle(instance->grant);
}

/* The buffer is freed on return. So, as for AIO, exit waits for what is in flight. */
void grant_release(void *data)
{
	struct grant_instance *instance = data;
	struct grant *grant = instance->grant;

	scoped_guard(mutex, &grant->mutex) {
		if (instance == grant->instances) {
			guard(write_lock_irq)(&grant->call_lock);
			grant->mm = NULL;
		}

		/* A revoked grant has settled, and its number may be another's by now. */
		if (!grant->revoked)
			settle(instance);

		if (instance->file)
			fput(instance->file);
		instance->file = NULL;
		instance->state = NULL;
	}
	kref_put(&grant->ref, free_grant);
}

static int register_instance(struct grant_instance *instance, struct file *file, void __user *user)
{
	struct grant_request request = { .instance = instance, .file = file };
	struct fastcall_grant_instance reply = {};
	struct grant *grant = instance->grant;
	struct fastcall_handle handle;
	int err;

	err = fastcall_register(&grant->dev->kind->provider, instance->function->code, &request,
				&handle);
	if (err)
		return err;

	reply.handle = handle.addr;
	reply.index = handle.index;
	reply.buffer = request.buffer;
	reply.buffer_size = instance->function->buffer_size;
	reply.terms = grant->terms;
	if (!copy_to_user(user, &reply, sizeof(reply)))
		return 0;

	fastcall_unregister(current->mm, handle.addr);
	return -EFAULT;
}

/* Interrupts are off here too, so the same locks and the same IPI serve both ways. */
static long call_instance(struct grant *grant, const void __user *user)
{
	long result = -EPERM;
	u64 args[4];

	if (copy_from_user(args, user, sizeof(args)))
		return -EFAULT;

	read_lock_irq(&grant->call_lock);
	if (grant->mm == current->mm)
		result = grant->dev->kind->call(grant->constants, args);
	read_unlock_irq(&grant->call_lock);
	return result;
}

static long grant_ioctl(struct file *file, unsigned int cmd, unsigned long arg)
{
	struct grant *grant = file_grant(file);
	const struct fcdev_kind *kind = grant->dev->kind;
	void __user *user = (void __user *)arg;
	unsigned int n;

	if (cmd == FASTCALL_GRANT_CALL)
		return call_instance(grant, user);
	if (cmd == FASTCALL_GRANT_TERMS)
		return copy_to_user(user, &grant->terms, sizeof(grant->terms)) ? -EFAULT : 0;

	for (n = 0; n < GRANT_FUNCTIONS; n++) {
		if (kind->functions[n] && kind->functions[n]->command == cmd)
			return register_instance(&grant->instances[n], file, user);
	}
	return kind->ioctl ? kind->ioctl(grant, cmd, user) : -ENOTTY;
}

static __poll_t grant_poll(struct file *file, poll_table *wait)
{
	struct grant *grant = file_grant(file);

	if (!grant->dev->kind->poll)
		return DEFAULT_POLLMASK;

	return grant->dev->kind->poll(grant, file, wait);
}

static int grant_open(struct inode *inode, struct file *file)
{
	int err;

	/*
	 * Since the check of this node, its grant may have been revoked and its
	 * minor given to another. devtmpfs has then taken all access away.
	 */
	err = file_permission(file, file->f_mode & FMODE_WRITE ? MAY_WRITE : MAY_READ);
	if (err)
		return err;

	/* The right to read a node is not the right to send or to write. */
	if (!(file->f_mode & FMODE_WRITE) &&
	    !(file_grant(file)->terms.flags & FASTCALL_GRANT_READ_ONLY))
		return -EACCES;

	kref_get(&file_grant(file)->ref);
	return 0;
}

static int grant_close(struct inode *inode, struct file *file)
{
	struct grant *grant = file_grant(file);

	if (grant->dev->kind->close)
		grant->dev->kind->close(grant, file);
	kref_put(&grant->ref, free_grant);
	return 0;
}

static const struct file_operations grant_fops = {
	.owner = THIS_MODULE,
	.open = grant_open,
	.release = grant_close,
	.poll = grant_poll,
	.unlocked_ioctl = grant_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
};

/* For the kinds whose terms are a range. */
int grant_admit_range(struct grant *grant)
{
	struct fastcall_grant *terms = &grant->terms;
	u64 capacity = grant->dev->info.capacity;

	if (terms->first >= capacity || terms->count > capacity - terms->first)
		return -ERANGE;

	terms->count = terms->count ?: capacity - terms->first;
	return 0;
}

/* Gives each function the same part of the device's memory. */
void grant_set_window(struct grant *grant, size_t offset, size_t size)
{
	const struct fcdev *dev = grant->dev;
	unsigned int n;

	for (n = 0; n < GRANT_FUNCTIONS; n++) {
		grant->instances[n].window = (struct grant_window) {
			dev->memory + offset, dev->info.memory_phys + offset, size
		};
	}
}

/* The caller guards the device's list, here and in grant_revoke(). */
struct grant *grant_create(struct fcdev *dev, const struct fastcall_grant *terms,
			   unsigned int number)
{
	struct grant *grant __free(kfree) = kzalloc(sizeof(*grant), GFP_KERNEL);
	unsigned int n;
	int err;

	if (!grant)
		return ERR_PTR(-ENOMEM);

	kref_init(&grant->ref);
	mutex_init(&grant->mutex);
	rwlock_init(&grant->call_lock);
	grant->dev = dev;
	grant->terms = *terms;
	grant->number = number;
	for (n = 0; n < GRANT_FUNCTIONS; n++) {
		grant->instances[n].grant = grant;
		grant->instances[n].function = dev->kind->functions[n];
	}

	err = dev->kind->admit ? dev->kind->admit(grant) : 0;
	if (err)
		return ERR_PTR(err);

	snprintf(grant->node_name, sizeof(grant->node_name), "fastcall/%s", terms->name);
	grant->node = (struct miscdevice) {
		.minor = MISC_DYNAMIC_MINOR,
		.name = grant->node_name,
		.fops = &grant_fops,
		.groups = dev->kind->groups,
	};
	err = misc_register(&grant->node);
	if (err)
		return ERR_PTR(err);

	kref_get(&dev->ref);
	list_add_tail(&grant->link, &dev->grants);
	return_ptr(grant);
}

/* An instance stays, with its buffer, so that its process gets an error and no signal. */
void grant_revoke(struct grant *grant)
{
	unsigned int n;

	misc_deregister(&grant->node);

	scoped_guard(mutex, &grant->mutex) {
		WRITE_ONCE(grant->revoked, true);
		for (n = 0; n < GRANT_FUNCTIONS; n++) {
			struct grant_instance *instance = &grant->instances[n];

			if (!instance->state)
				continue;

			WRITE_ONCE(instance->state->revoked, 1);
			/* A CPU that has taken the IPI has left any call that missed the flag. */
			kick_all_cpus_sync();
			settle(instance);
		}
	}

	list_del(&grant->link);
	kref_put(&grant->ref, free_grant);
}
