/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The kernel's side of the device providers. An instance holds its grant, and
 * a grant its device, so memory outlives every mapping of it.
 */
#ifndef FASTCALL_PROVIDER_DEVICE_H
#define FASTCALL_PROVIDER_DEVICE_H

#include <linux/kref.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/mutex.h>
#include <linux/spinlock.h>

#include "call.h"

struct fcdev;
struct grant;
struct pci_driver;
struct platform_driver;

/**
 * struct grant_view - an instance's memory, in fastcall space or the kernel's
 * @state: its private page
 * @buffer: its shared buffer
 * @buffer_phys: the same, for the device
 * @memory: the first byte of the grant's window on the device's memory
 * @doorbell: the device's, if it has one
 */
struct grant_view {
	struct grant_state *state;
	void *buffer;
	phys_addr_t buffer_phys;
	void *memory;
	u32 __iomem *doorbell;
};

/**
 * struct fcdev_kind - what differs between the providers
 * @provider: GRANT_PROVIDER(); its name is also that of its control nodes
 * @id: its FASTCALL_KIND
 * @function: its fastcall
 * @buffer_size: bytes that an instance shares with its process
 * @max_grants: on one device, at most 64
 * @admit: Checks and completes a new grant's terms, and sets its window.
 * @permit: Optional. Whether the CPU can run @function.
 * @specialise: Fills in zeroed constants for one view.
 * @call: Does what @function does, with such constants.
 * @abort: Optional. As for &fastcall_provider.
 * @settle: Optional. Called once the instance can no longer be called. Waits
 *	until all that it did is done, and the device has let go of its buffer.
 * @destroy: Optional. Frees the device's memory.
 */
struct fcdev_kind {
	struct fastcall_provider provider;
	u32 id;
	const struct fastcall_function *function;
	size_t buffer_size;
	unsigned int max_grants;
	int (*admit)(struct grant *grant);
	int (*permit)(void);
	void (*specialise)(const struct grant *grant, const struct grant_view *view,
			   void *constants);
	long (*call)(const void *constants, const u64 args[4]);
	void (*abort)(struct fcdev *dev);
	void (*settle)(struct grant *grant);
	void (*destroy)(struct fcdev *dev);
};

/**
 * struct fcdev - a device that a provider owns
 * @ref: held by its driver, its grants and open control nodes
 * @kind: its provider
 * @info: what root can ask for
 * @memory: &fastcall_device_info.memory_phys, for the kernel
 * @registers: those of virtio-mmio, if it has any
 * @registers_phys: the same
 * @mac: a network device's address
 * @read_only: whether a block device is
 * @stopped: it has been reset, and touches no memory any more
 * @grants: those in force, under fcdev_mutex
 * @removed: it takes no more of them, likewise
 * @number: the n of its control node
 * @node_name: for @node
 * @node: its control node
 */
struct fcdev {
	struct kref ref;
	const struct fcdev_kind *kind;
	struct fastcall_device_info info;
	void *memory;
	void __iomem *registers;
	phys_addr_t registers_phys;
	u8 mac[6];
	bool read_only;
	bool stopped;
	struct list_head grants;
	bool removed;
	unsigned int number;
	char node_name[32];
	struct miscdevice node;
};

/**
 * struct grant - a part of a device, on terms
 * @ref: held by its device's list, its instance and open nodes
 * @dev: its device
 * @link: in &fcdev.grants
 * @terms: checked, and then constant
 * @number: below &fcdev_kind.max_grants, and unique on its device
 * @window_offset: where the device memory starts that its function needs
 * @window_size: how much that is, or 0
 * @node_name: for @node; its path in /dev
 * @node: what its holder opens
 * @mutex: guards the next three
 * @revoked: it is no longer in force
 * @state: its instance's, or NULL without one
 * @ready: &grant_state.ready between instances, so that a new one gains nothing
 * @call_lock: guards the next two, and keeps the instance alive for the ioctl
 * @mm: the address space that has the instance
 * @constants: the instance's, with the kernel's addresses
 */
struct grant {
	struct kref ref;
	struct fcdev *dev;
	struct list_head link;
	struct fastcall_grant terms;
	unsigned int number;
	size_t window_offset;
	size_t window_size;
	char node_name[sizeof("fastcall/") + FASTCALL_GRANT_NAME_LEN];
	struct miscdevice node;

	struct mutex mutex;	/* see above */
	bool revoked;
	struct grant_state *state;
	s64 ready;

	rwlock_t call_lock;
	struct mm_struct *mm;
	u64 constants[FASTCALL_CONSTANTS_SIZE / 8];
};

/* device.c */
struct fcdev *fcdev_alloc(const struct fcdev_kind *kind);
int fcdev_add(struct fcdev *dev, struct device *parent);
void fcdev_remove(struct fcdev *dev);
void fcdev_put(struct fcdev *dev);

/* grant.c */
struct grant *grant_create(struct fcdev *dev, const struct fastcall_grant *terms,
			   unsigned int number);
void grant_revoke(struct grant *grant);
int grant_admit_range(struct grant *grant);
int grant_permit(const struct fastcall_function *function, void *arg);
int grant_setup(struct fastcall *fc, void *arg);
void grant_release(void *data);
void grant_abort(void *data);

#define GRANT_PROVIDER(provider_name) {	\
	.name = provider_name,		\
	.owner = THIS_MODULE,		\
	.permit = grant_permit,		\
	.setup = grant_setup,		\
	.release = grant_release,	\
	.abort = grant_abort,		\
}

/* virtio.c */
extern struct platform_driver virtio_driver;
void virtio_destroy(struct fcdev *dev);
void virtio_abort(struct fcdev *dev, void (*repair)(struct fcdev *dev));

/* net.c, blk.c, pmem.c and wake.c */
extern const struct fcdev_kind net_kind, blk_kind, wake_kind;
extern struct platform_driver pmem_platform_driver;
extern struct pci_driver pmem_pci_driver;
void net_prepare(struct fcdev *dev);
void blk_prepare(struct fcdev *dev);

#endif /* FASTCALL_PROVIDER_DEVICE_H */
