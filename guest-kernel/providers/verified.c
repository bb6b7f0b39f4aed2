// SPDX-License-Identifier: GPL-2.0-only
/* /dev/fastcall-verified, as <linux/fastcall_verified.h> describes it. */
#include <linux/capability.h>
#include <linux/cred.h>
#include <linux/fastcall.h>
#include <linux/fastcall_verified.h>
#include <linux/fs.h>
#include <linux/memcontrol.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/pid.h>
#include <linux/sched/mm.h>
#include <linux/security.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

struct staged {
	struct fastcall_verified_stage request;
	bool light;
	unsigned int nr_regions;
	void *code;
	void *contents[FASTCALL_VERIFIED_REGIONS];
	struct fastcall_verified_claim reply;
};

/*
 * The references keep @mm and @pid from being reused, so neither exec nor a
 * later process with the same number can be taken for the opener.
 */
struct client {
	struct mm_struct *mm;
	struct pid *pid;
	struct mutex lock;	/* for the rest */
	struct staged *staged;
	bool used;
};

static void free_staged(struct staged *staged)
{
	unsigned int i;

	if (!staged)
		return;

	for (i = 0; i < FASTCALL_VERIFIED_REGIONS; i++)
		kvfree(staged->contents[i]);
	kvfree(staged->code);
	kfree(staged);
}

/* Names go into /proc, as words, and into the log. */
static bool is_name(const char *name)
{
	size_t i, len = strnlen(name, FASTCALL_VERIFIED_NAME_LEN);

	for (i = 0; i < len; i++) {
		if (name[i] <= ' ' || name[i] > '~')
			return false;
	}
	return len && len < FASTCALL_VERIFIED_NAME_LEN;
}

static int copy_buffer(void **to, u64 from, u64 size)
{
	if (size > FASTCALL_VERIFIED_SIZE_MAX)
		return -EINVAL;

	*to = kvmalloc(size, GFP_KERNEL_ACCOUNT | __GFP_RETRY_MAYFAIL | __GFP_NOWARN);
	if (!*to)
		return -ENOMEM;

	return copy_from_user(*to, u64_to_user_ptr(from), size) ? -EFAULT : 0;
}

static int copy_buffers(struct staged *staged)
{
	struct fastcall_verified_stage *request = &staged->request;
	unsigned int i;
	int err;

	for (i = 0; i < FASTCALL_VERIFIED_REGIONS && request->regions[i].role; i++) {
		struct fastcall_verified_region *region = &request->regions[i];

		if (!is_name(region->name) || region->role > FASTCALL_VERIFIED_MMIO ||
		    region->size > FASTCALL_VERIFIED_SIZE_MAX ||
		    region->source_size > region->size ||
		    (region->source_size && region->role == FASTCALL_VERIFIED_MMIO))
			return -EINVAL;

		if (!region->source_size)
			continue;

		err = copy_buffer(&staged->contents[i], region->source, region->source_size);
		if (err)
			return err;
	}
	staged->nr_regions = i;

	if (!is_name(request->name))
		return -EINVAL;

	return copy_buffer(&staged->code, request->code, request->code_size);
}

static int fill_staged(struct file *file, struct staged *staged, void __user *arg)
{
	struct fastcall_verified_stage *request = &staged->request;
	struct client *client = file->private_data;
	struct mem_cgroup *memcg, *own;
	int err;

	if (copy_from_user(request, arg, sizeof(*request)))
		return -EFAULT;

	if (!uid_eq(make_kuid(current_user_ns(), request->uid), file->f_cred->euid) ||
	    request->pid <= 0 || request->pid != pid_vnr(client->pid))
		return -EACCES;

	if (!atomic_read(&client->mm->mm_users))
		return -ESRCH;

	/* The client decides how long these are kept, so it pays for them. */
	memcg = get_mem_cgroup_from_mm(client->mm);
	own = set_active_memcg(memcg);
	err = copy_buffers(staged);
	set_active_memcg(own);
	mem_cgroup_put(memcg);
	return err;
}

static int stage(struct file *file, void __user *arg, bool light)
{
	struct client *client = file->private_data;
	struct staged *staged;
	int err;

	/* It is the caller that vouches for the code. The opener may be anybody. */
	if (!capable(CAP_SYS_RAWIO) || security_locked_down(LOCKDOWN_DEV_MEM))
		return -EPERM;

	staged = kzalloc(sizeof(*staged), GFP_KERNEL_ACCOUNT);
	if (!staged)
		return -ENOMEM;

	staged->light = light;
	err = fill_staged(file, staged, arg);

	/* A client that stalls in its claim must not stall the provider. */
	if (!err && !mutex_trylock(&client->lock))
		err = -EBUSY;

	if (!err) {
		if (client->used)
			err = -EBUSY;
		else
			swap(client->staged, staged);
		client->used = true;
		mutex_unlock(&client->lock);
	}

	free_staged(staged);
	return err;
}

static struct fastcall_region *add_region(struct fastcall *fc,
					  const struct fastcall_verified_region *wanted)
{
	switch (wanted->role) {
	case FASTCALL_VERIFIED_PRIVATE:
		return fastcall_add_private(fc, wanted->size);
	case FASTCALL_VERIFIED_MMIO:
		return fastcall_add_mmio(fc, wanted->source, wanted->size);
	default:
		return fastcall_add_shared(fc, wanted->size,
					   wanted->role == FASTCALL_VERIFIED_SHARED);
	}
}

static int verified_setup(struct fastcall *fc, void *arg)
{
	struct staged *staged = arg;
	struct fastcall_verified_view *view = staged->reply.views;
	unsigned int i;

	if (staged->light)
		fastcall_set_light(fc);

	for (i = 0; i < staged->nr_regions; i++) {
		const struct fastcall_verified_region *wanted = &staged->request.regions[i];
		struct fastcall_region *region = add_region(fc, wanted);

		if (IS_ERR(region))
			return PTR_ERR(region);

		/* The code is at the start of its slot, and counts from there. */
		if ((unsigned long)region->addr % FASTCALL_SLOT_SIZE != wanted->offset)
			return -EINVAL;

		if (wanted->source_size)
			memcpy(region->mem, staged->contents[i], wanted->source_size);

		if (wanted->role == FASTCALL_VERIFIED_SHARED ||
		    wanted->role == FASTCALL_VERIFIED_SHARED_RO) {
			strscpy_pad(view->name, wanted->name);
			view->role = wanted->role;
			view->addr = region->user_addr;
			view->size = region->size;
			view++;
		}
	}
	return 0;
}

/* Staging was the decision. */
static int verified_permit(const struct fastcall_function *function, void *arg)
{
	return 0;
}

static const struct fastcall_provider verified_provider = {
	.name = "verified",
	.owner = THIS_MODULE,
	.permit = verified_permit,
	.setup = verified_setup,
};

static int install(struct staged *staged, void __user *arg)
{
	const struct fastcall_function function = {
		.name = staged->request.name,
		.code = staged->code,
		.size = staged->request.code_size,
	};
	struct fastcall_handle handle;
	int err;

	err = fastcall_register(&verified_provider, &function, staged, &handle);
	if (err)
		return err;

	staged->reply.index = handle.index;
	staged->reply.handle = handle.addr;
	if (copy_to_user(arg, &staged->reply, sizeof(staged->reply))) {
		fastcall_unregister(current->mm, handle.addr);
		return -EFAULT;
	}
	return 0;
}

static int claim(struct file *file, void __user *arg)
{
	struct client *client = file->private_data;
	int err;

	if (current->mm != client->mm || !uid_eq(current_euid(), file->f_cred->euid))
		return -EACCES;

	if (mutex_lock_killable(&client->lock))
		return -EINTR;

	err = client->staged ? install(client->staged, arg) : -ENOENT;
	if (!err || err == -EFAULT) {
		free_staged(client->staged);
		client->staged = NULL;
	}
	mutex_unlock(&client->lock);
	return err;
}

static long verified_ioctl(struct file *file, unsigned int cmd, unsigned long arg)
{
	switch (cmd) {
	case FASTCALL_VERIFIED_STAGE:
		return stage(file, (void __user *)arg, false);
	case FASTCALL_VERIFIED_STAGE_LIGHT:
		return stage(file, (void __user *)arg, true);
	case FASTCALL_VERIFIED_CLAIM:
		return claim(file, (void __user *)arg);
	default:
		return -ENOTTY;
	}
}

static int verified_open(struct inode *inode, struct file *file)
{
	struct client *client;

	if (!current->mm)
		return -EINVAL;

	client = kzalloc(sizeof(*client), GFP_KERNEL_ACCOUNT);
	if (!client)
		return -ENOMEM;

	mmgrab(current->mm);
	client->mm = current->mm;
	client->pid = get_pid(task_tgid(current));
	mutex_init(&client->lock);
	file->private_data = client;
	return 0;
}

static int verified_release(struct inode *inode, struct file *file)
{
	struct client *client = file->private_data;

	free_staged(client->staged);
	put_pid(client->pid);
	mmdrop(client->mm);
	kfree(client);
	return 0;
}

static const struct file_operations verified_fops = {
	.owner = THIS_MODULE,
	.open = verified_open,
	.release = verified_release,
	.unlocked_ioctl = verified_ioctl,
};

static struct miscdevice verified_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "fastcall-verified",
	.fops = &verified_fops,
	.mode = 0444,
};
module_misc_device(verified_device);

MODULE_DESCRIPTION("Fastcalls from a provider in user space");
MODULE_LICENSE("GPL");
