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
#include <linux/poll.h>
#include <linux/spinlock.h>

#include "call.h"

struct fcdev;
struct grant;
struct net_buffer;
struct pci_driver;
struct platform_driver;
struct receiver;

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
 * struct grant_function - one of the fastcalls that a grant offers
 * @code: the function
 * @command: the ioctl that registers it
 * @buffer_size: bytes that an instance shares with its process
 * @claim: Optional. Takes what an instance needs for the node's open file.
 * @specialise: Fills in zeroed constants for one view.
 * @abort: Optional. As for &fastcall_provider.
 * @settle: Optional. Called once the instance can no longer be called. Waits
 *	until all that it did is done, and the device has let go of its buffer.
 */
struct grant_function {
	const struct fastcall_function *code;
	unsigned int command;
	size_t buffer_size;
	int (*claim)(struct grant *grant, struct file *file);
	void (*specialise)(const struct grant *grant, const struct grant_view *view,
			   void *constants);
	void (*abort)(struct fcdev *dev);
	void (*settle)(struct grant *grant);
};

#define GRANT_FUNCTIONS	3

/**
 * struct fcdev_kind - what differs between the providers
 * @provider: GRANT_PROVIDER(); its name is also that of its control nodes
 * @id: its FASTCALL_KIND
 * @functions: its fastcalls; FASTCALL_GRANT_REGISTER gives the first
 * @flags: those that its grants may have
 * @max_grants: on one device, at most 64
 * @groups: Optional. The attributes of a grant's node in sysfs.
 * @admit: Optional. Checks and completes a new grant's terms, and sets its windows.
 * @permit: Optional. Whether the CPU can run the functions.
 * @call: Does what the first function does, with its constants.
 * @ioctl: Optional. Further commands of a grant's node.
 * @poll: Optional. For a grant's node.
 * @close: Optional. An open file of a grant's node is gone.
 * @destroy: Optional. Frees the device's memory.
 */
struct fcdev_kind {
	struct fastcall_provider provider;
	u32 id;
	const struct grant_function *functions[GRANT_FUNCTIONS];
	u32 flags;
	unsigned int max_grants;
	const struct attribute_group **groups;
	int (*admit)(struct grant *grant);
	int (*permit)(void);
	long (*call)(const void *constants, const u64 args[4]);
	long (*ioctl)(struct grant *grant, unsigned int cmd, void __user *user);
	__poll_t (*poll)(struct grant *grant, struct file *file, poll_table *wait);
	void (*close)(struct grant *grant, struct file *file);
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
 * @irq: its interrupt, or 0 if it uses none
 * @mac: a network device's address
 * @receiver: a network device's receive queue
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
	unsigned int irq;
	u8 mac[6];
	struct receiver *receiver;
	bool read_only;
	bool stopped;
	struct list_head grants;
	bool removed;
	unsigned int number;
	char node_name[32];
	struct miscdevice node;
};

/**
 * struct grant_window - the device memory that a function needs
 * @memory: where it starts, for the kernel
 * @phys: the same, for the device
 * @size: how much it is, or 0
 */
struct grant_window {
	void *memory;
	phys_addr_t phys;
	size_t size;
};

/**
 * struct grant_instance - a grant's place for the instance of one function
 * @grant: its grant
 * @function: that function, or NULL
 * @window: what it maps of the device
 * @state: its private page, or NULL while no process has it
 * @file: the open node, if the function has claimed something for that
 */
struct grant_instance {
	struct grant *grant;
	const struct grant_function *function;
	struct grant_window window;
	struct grant_state *state;
	struct file *file;
};

/**
 * struct grant - a part of a device, on terms
 * @ref: held by its device's list, its instances and open nodes
 * @dev: its device
 * @link: in &fcdev.grants
 * @terms: checked, and then constant
 * @number: below &fcdev_kind.max_grants, and unique on its device
 * @node_name: for @node; its path in /dev
 * @node: what its holder opens
 * @mutex: guards the next two
 * @revoked: it is no longer in force
 * @instances: in the order of &fcdev_kind.functions
 * @call_lock: guards the next two, and keeps the first instance alive for the ioctl
 * @mm: the address space that has that instance
 * @constants: that instance's, with the kernel's addresses
 */
struct grant {
	struct kref ref;
	struct fcdev *dev;
	struct list_head link;
	struct fastcall_grant terms;
	unsigned int number;
	char node_name[sizeof("fastcall/") + FASTCALL_GRANT_NAME_LEN];
	struct miscdevice node;

	struct mutex mutex;	/* see above */
	bool revoked;
	struct grant_instance instances[GRANT_FUNCTIONS];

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
void grant_set_window(struct grant *grant, size_t offset, size_t size);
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
void virtio_notify(struct fcdev *dev, u32 queue_number);

/* receive.c */
extern const struct grant_function receive_function;
extern const struct attribute_group *receive_groups[];
int receiver_create(struct fcdev *dev);
phys_addr_t receiver_queue(const struct fcdev *dev);
void receiver_interrupt(struct fcdev *dev);
void receiver_stop(struct fcdev *dev);
void receiver_destroy(struct fcdev *dev);
void receive_admit(struct grant *grant, struct grant_window *window);
struct fastcall_net_counters receive_counters(const struct grant *grant);
__poll_t receive_poll(struct grant *grant, struct file *file, poll_table *wait);
void receive_close(struct grant *grant, struct file *file);

/* neighbour.c */
int neighbour_find(const struct grant *grant, struct fastcall_net_neighbour *neighbour);

/* net.c, blk.c, pmem.c and wake.c */
extern const struct fcdev_kind net_kind, blk_kind, wake_kind;
extern struct platform_driver pmem_platform_driver;
extern struct pci_driver pmem_pci_driver;
void net_prepare(struct fcdev *dev);
void net_wipe(struct net_buffer *buffer);
void blk_prepare(struct fcdev *dev);

#endif /* FASTCALL_PROVIDER_DEVICE_H */
