// SPDX-License-Identifier: GPL-2.0-only
/* The devices that providers own, and their control nodes. */
#include <linux/capability.h>
#include <linux/ctype.h>
#include <linux/fs.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/platform_device.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "device.h"

/* Of each kind. */
#define MAX_DEVICES	16

static DEFINE_MUTEX(fcdev_mutex);
static struct fcdev *devices[FASTCALL_KIND_WAKE][MAX_DEVICES];

static struct fcdev *file_device(struct file *file)
{
	return container_of(file->private_data, struct fcdev, node);
}

static struct grant *find_grant(struct fcdev *dev, const char *name)
{
	struct grant *grant;

	list_for_each_entry(grant, &dev->grants, link) {
		if (!strncmp(grant->terms.name, name, FASTCALL_GRANT_NAME_LEN))
			return grant;
	}
	return NULL;
}

static bool is_taken(const char *name)
{
	unsigned int kind, n;

	for (kind = 0; kind < ARRAY_SIZE(devices); kind++) {
		for (n = 0; n < MAX_DEVICES; n++) {
			if (devices[kind][n] && find_grant(devices[kind][n], name))
				return true;
		}
	}
	return false;
}

static bool is_valid_name(const char *name)
{
	size_t n, len = strnlen(name, FASTCALL_GRANT_NAME_LEN);

	for (n = 0; n < len; n++) {
		if (!isascii(name[n]) || !(isalnum(name[n]) || strchr("-_", name[n])))
			return false;
	}
	return len && len < FASTCALL_GRANT_NAME_LEN;
}

static int add_grant(struct fcdev *dev, const struct fastcall_grant *terms)
{
	unsigned long numbers = 0;
	struct grant *grant;

	if (!is_valid_name(terms->name) || terms->kind != dev->kind->id ||
	    terms->flags & ~dev->kind->flags ||
	    memchr_inv(terms->reserved, 0, sizeof(terms->reserved)))
		return -EINVAL;
	if (dev->removed)
		return -ENODEV;
	if (is_taken(terms->name))
		return -EEXIST;

	list_for_each_entry(grant, &dev->grants, link)
		numbers |= BIT(grant->number);
	if (hweight_long(numbers) == dev->kind->max_grants)
		return -ENOSPC;

	grant = grant_create(dev, terms, ffz(numbers));
	return PTR_ERR_OR_ZERO(grant);
}

static long control_ioctl(struct file *file, unsigned int cmd, unsigned long arg)
{
	struct fcdev *dev = file_device(file);
	void __user *user = (void __user *)arg;
	struct fastcall_grant terms;
	struct grant *grant;
	int err = 0;

	if (cmd == FASTCALL_DEVICE_INFO)
		return copy_to_user(user, &dev->info, sizeof(dev->info)) ? -EFAULT : 0;
	if (cmd != FASTCALL_DEVICE_GRANT && cmd != FASTCALL_DEVICE_REVOKE)
		return -ENOTTY;

	if (copy_from_user(&terms, user,
			   cmd == FASTCALL_DEVICE_GRANT ? sizeof(terms) : sizeof(terms.name)))
		return -EFAULT;
	if (mutex_lock_killable(&fcdev_mutex))
		return -EINTR;

	if (cmd == FASTCALL_DEVICE_GRANT) {
		err = add_grant(dev, &terms);
	} else {
		grant = find_grant(dev, terms.name);
		if (grant)
			grant_revoke(grant);
		else
			err = -ENOENT;
	}
	mutex_unlock(&fcdev_mutex);
	return err;
}

/* The mapping holds the file, and so the memory. */
static int control_mmap(struct file *file, struct vm_area_struct *vma)
{
	struct fcdev *dev = file_device(file);

	if (!(vma->vm_flags & VM_SHARED))
		return -EINVAL;

	if (vma->vm_pgoff == PHYS_PFN(FASTCALL_DEVICE_MAP_REGISTERS) && dev->registers) {
		vma->vm_page_prot = pgprot_noncached(vma->vm_page_prot);
		return vm_iomap_memory(vma, dev->registers_phys & PAGE_MASK, PAGE_SIZE);
	}
	if (vma->vm_pgoff != PHYS_PFN(FASTCALL_DEVICE_MAP_MEMORY) ||
	    vma->vm_end - vma->vm_start > dev->info.memory_size)
		return -EINVAL;

	return remap_pfn_range(vma, vma->vm_start, PHYS_PFN(dev->info.memory_phys),
			       vma->vm_end - vma->vm_start, vma->vm_page_prot);
}

/* misc_deregister() waits for this, so the driver still holds its reference. */
static int control_open(struct inode *inode, struct file *file)
{
	if (!capable(CAP_SYS_RAWIO))
		return -EPERM;

	kref_get(&file_device(file)->ref);
	return 0;
}

static int control_release(struct inode *inode, struct file *file)
{
	fcdev_put(file_device(file));
	return 0;
}

static const struct file_operations control_fops = {
	.owner = THIS_MODULE,
	.open = control_open,
	.release = control_release,
	.unlocked_ioctl = control_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
	.mmap = control_mmap,
};

struct fcdev *fcdev_alloc(const struct fcdev_kind *kind)
{
	struct fcdev *dev = kzalloc(sizeof(*dev), GFP_KERNEL);

	if (dev) {
		kref_init(&dev->ref);
		INIT_LIST_HEAD(&dev->grants);
		dev->kind = kind;
		dev->info.kind = kind->id;
	}
	return dev;
}

static void free_device(struct kref *ref)
{
	struct fcdev *dev = container_of(ref, struct fcdev, ref);

	if (dev->kind->destroy)
		dev->kind->destroy(dev);
	kfree(dev);
}

void fcdev_put(struct fcdev *dev)
{
	kref_put(&dev->ref, free_device);
}

/* Gives a device that is ready its control node. */
int fcdev_add(struct fcdev *dev, struct device *parent)
{
	struct fcdev **places = devices[dev->kind->id - 1];
	int err;

	guard(mutex)(&fcdev_mutex);

	while (places[dev->number]) {
		if (++dev->number == MAX_DEVICES)
			return -ENOSPC;
	}

	snprintf(dev->node_name, sizeof(dev->node_name), "fastcall-%s%u",
		 dev->kind->provider.name, dev->number);
	dev->node = (struct miscdevice) {
		.minor = MISC_DYNAMIC_MINOR,
		.name = dev->node_name,
		.fops = &control_fops,
		.parent = parent,
	};
	err = misc_register(&dev->node);
	if (!err)
		places[dev->number] = dev;
	return err;
}

/* Revokes its grants, and drops the driver's reference. The device must have stopped. */
void fcdev_remove(struct fcdev *dev)
{
	struct grant *grant, *next;

	scoped_guard(mutex, &fcdev_mutex) {
		dev->removed = true;
		list_for_each_entry_safe(grant, next, &dev->grants, link)
			grant_revoke(grant);
		misc_deregister(&dev->node);
		devices[dev->kind->id - 1][dev->number] = NULL;
	}
	fcdev_put(dev);
}

static struct platform_driver * const platform_drivers[] = {
	&virtio_driver,
	&pmem_platform_driver,
};

/* The CPU is the device of wake-ups. */
static struct fcdev *wake_device;

static int __init devices_init(void)
{
	int err;

	wake_device = fcdev_alloc(&wake_kind);
	if (!wake_device)
		return -ENOMEM;

	err = fcdev_add(wake_device, NULL);
	if (err) {
		fcdev_put(wake_device);
		return err;
	}

	err = platform_register_drivers(platform_drivers, ARRAY_SIZE(platform_drivers));
	if (err)
		goto remove_wake;

	err = pci_register_driver(&pmem_pci_driver);
	if (!err)
		return 0;

	platform_unregister_drivers(platform_drivers, ARRAY_SIZE(platform_drivers));
remove_wake:
	fcdev_remove(wake_device);
	return err;
}
module_init(devices_init);

static void __exit devices_exit(void)
{
	pci_unregister_driver(&pmem_pci_driver);
	platform_unregister_drivers(platform_drivers, ARRAY_SIZE(platform_drivers));
	fcdev_remove(wake_device);
}
module_exit(devices_exit);

MODULE_DESCRIPTION("Fastcalls that drive devices");
MODULE_LICENSE("GPL");
