// SPDX-License-Identifier: GPL-2.0-only
/*
 * A network device's receive queue. It is for the device's first grant, and at
 * any time belongs to one open file of that grant's node. The fastcall takes
 * that file's frames. Without such a file, the interrupt counts and drops them.
 */
#include <linux/device.h>
#include <linux/gfp.h>
#include <linux/io.h>
#include <linux/slab.h>

#include "device.h"
#include "receive.h"

FASTCALL_DECLARE(receive_frames);

static_assert(sizeof(struct receive_constants) <= FASTCALL_CONSTANTS_SIZE);
static_assert(sizeof(struct receive_memory) == QUEUE_MEMORY_SIZE);

/**
 * struct receiver - the kernel's side of a receive queue
 * @memory: what the device and the fastcall see
 * @lock: guards @owner, and the queue while there is no owner
 * @owner: the file that has the queue, or NULL; no reference is held
 * @sleepers: those who poll the node
 */
struct receiver {
	struct receive_memory *memory;
	spinlock_t lock;	/* see above */
	struct file *owner;
	wait_queue_head_t sleepers;
};

int receiver_create(struct fcdev *dev)
{
	struct receiver *receiver = kzalloc(sizeof(*receiver), GFP_KERNEL);
	struct receive_memory *memory;
	unsigned int n;

	if (!receiver)
		return -ENOMEM;

	memory = alloc_pages_exact(sizeof(*memory), GFP_KERNEL | __GFP_ZERO);
	if (!memory) {
		kfree(receiver);
		return -ENOMEM;
	}

	for (n = 0; n < QUEUE_SIZE; n++) {
		memory->queue.desc[n] = (struct queue_desc) {
			.addr = virt_to_phys(memory->buffers[n].header),
			.len = NET_HEADER_SIZE + sizeof(memory->buffers[n].words),
			.flags = VRING_DESC_F_WRITE,
		};
		queue_publish(&memory->queue, n, n);
	}

	receiver->memory = memory;
	spin_lock_init(&receiver->lock);
	init_waitqueue_head(&receiver->sleepers);
	dev->receiver = receiver;
	return 0;
}

phys_addr_t receiver_queue(const struct fcdev *dev)
{
	return virt_to_phys(&dev->receiver->memory->queue);
}

void receiver_destroy(struct fcdev *dev)
{
	if (dev->receiver)
		free_pages_exact(dev->receiver->memory, sizeof(struct receive_memory));
	kfree(dev->receiver);
}

/* The caller looks at the ring after this, so a frame is either seen or interrupts. */
static void ask_for_interrupt(struct queue *queue)
{
	WRITE_ONCE(queue->avail.flags, 0);
	virt_mb(); /* pairs with the device's, between the used index and these flags */
}

static void drop_waiting(struct fcdev *dev)
{
	struct receive_memory *memory = dev->receiver->memory;
	struct queue *queue = &memory->queue;
	u16 position = queue->avail.idx, waiting;

	lockdep_assert_held(&dev->receiver->lock);

	ask_for_interrupt(queue);
	waiting = min_t(u16, receive_waiting(queue), QUEUE_SIZE);
	if (!waiting)
		return;

	while (waiting--) {
		u32 size;
		const struct net_buffer *buffer = receive_next(memory, position++, &size);

		memory->counters.dropped += receive_losses(buffer, size);
	}
	queue_advance(queue, position);
	if (!READ_ONCE(dev->stopped))
		virtio_notify(dev, QUEUE_NET_RECEIVE);
}

void receiver_interrupt(struct fcdev *dev)
{
	struct receiver *receiver = dev->receiver;

	spin_lock(&receiver->lock);
	if (receiver->owner) {
		/* A sleeper polls again, and so asks for more. With a key, io_uring would not. */
		WRITE_ONCE(receiver->memory->queue.avail.flags, VRING_AVAIL_F_NO_INTERRUPT);
		wake_up_interruptible(&receiver->sleepers);
	} else {
		drop_waiting(dev);
	}
	spin_unlock(&receiver->lock);
}

/* Waits for anyone who has not seen &fcdev.stopped, and so may still ring the doorbell. */
void receiver_stop(struct fcdev *dev)
{
	spin_lock_irq(&dev->receiver->lock);
	wake_up_all(&dev->receiver->sleepers);
	spin_unlock_irq(&dev->receiver->lock);
}

static bool can_receive(const struct grant *grant)
{
	return !grant->number && !(grant->terms.flags & FASTCALL_GRANT_SEND_ONLY);
}

void receive_admit(struct grant *grant, struct grant_window *window)
{
	struct receiver *receiver = grant->dev->receiver;
	struct receive_memory *memory = receiver->memory;

	*window = (struct grant_window) { memory, virt_to_phys(memory), sizeof(*memory) };
	if (can_receive(grant)) {
		spin_lock_irq(&receiver->lock);
		memory->counters = (struct fastcall_net_counters) {};
		spin_unlock_irq(&receiver->lock);
	}
}

static int receive_claim(struct grant *grant, struct file *file)
{
	struct receiver *receiver = grant->dev->receiver;
	unsigned int n;
	int err;

	if (!can_receive(grant))
		return -EOPNOTSUPP;

	spin_lock_irq(&receiver->lock);
	if (!receiver->owner) {
		/* The buffers hold what was meant for the last owner, or for nobody. */
		drop_waiting(grant->dev);
		for (n = 0; n < QUEUE_SIZE; n++)
			net_wipe(&receiver->memory->buffers[n]);
		drop_waiting(grant->dev);
		receiver->owner = file;
	}
	err = receiver->owner == file ? 0 : -EBUSY;
	spin_unlock_irq(&receiver->lock);
	return err;
}

/* An instance holds its file, so no fastcall can reach the queue any more. */
void receive_close(struct grant *grant, struct file *file)
{
	struct receiver *receiver = grant->dev->receiver;

	spin_lock_irq(&receiver->lock);
	if (receiver->owner == file) {
		receiver->owner = NULL;
		drop_waiting(grant->dev);
	}
	spin_unlock_irq(&receiver->lock);
}

__poll_t receive_poll(struct grant *grant, struct file *file, poll_table *wait)
{
	struct receiver *receiver = grant->dev->receiver;
	struct queue *queue = &receiver->memory->queue;
	__poll_t events = 0;

	poll_wait(file, &receiver->sleepers, wait);

	spin_lock_irq(&receiver->lock);
	if (READ_ONCE(grant->revoked) || READ_ONCE(grant->dev->stopped)) {
		events = EPOLLERR | EPOLLHUP;
	} else if (receiver->owner == file) {
		/* Even if a frame waits: edge-triggered epoll does not ask again first. */
		ask_for_interrupt(queue);
		if (receive_waiting(queue))
			events = EPOLLIN | EPOLLRDNORM;
	}
	spin_unlock_irq(&receiver->lock);
	return events;
}

static void receive_specialise(const struct grant *grant, const struct grant_view *view,
			       void *constants)
{
	const struct fastcall_net_policy *policy = &grant->terms.net;
	struct receive_constants *c = constants;

	c->state = view->state;
	c->slots = view->buffer;
	c->memory = view->memory;
	c->doorbell = view->doorbell;
	c->flow = net_flow(net_far_end(policy), net_own_end(policy));
}

/* The queue may go on in another process that has the file. */
static void receive_abort(struct fcdev *dev)
{
	struct queue *queue = &dev->receiver->memory->queue;

	if (READ_ONCE(queue->lock) == CALL_TOKEN(smp_processor_id()))
		call_unlock_fenced(&queue->lock);
	if (!READ_ONCE(dev->stopped))
		virtio_notify(dev, QUEUE_NET_RECEIVE);
}

/* After a revocation, sleepers must see the error. */
static void receive_settle(struct grant *grant)
{
	wake_up_all(&grant->dev->receiver->sleepers);
}

const struct grant_function receive_function = {
	.code = FASTCALL_FUNCTION(receive_frames),
	.command = FASTCALL_NET_RECEIVER,
	.buffer_size = FASTCALL_NET_BATCH * FASTCALL_NET_SLOT_SIZE,
	.claim = receive_claim,
	.specialise = receive_specialise,
	.abort = receive_abort,
	.settle = receive_settle,
};

struct fastcall_net_counters receive_counters(const struct grant *grant)
{
	const struct fastcall_net_counters *counters = &grant->dev->receiver->memory->counters;

	if (!can_receive(grant) || READ_ONCE(grant->revoked))
		return (struct fastcall_net_counters) {};

	return (struct fastcall_net_counters) {
		.received = READ_ONCE(counters->received),
		.dropped = READ_ONCE(counters->dropped),
	};
}

static struct fastcall_net_counters node_counters(struct device *node)
{
	return receive_counters(container_of(dev_get_drvdata(node), struct grant, node));
}

static ssize_t received_show(struct device *node, struct device_attribute *attr, char *text)
{
	return sysfs_emit(text, "%llu\n", node_counters(node).received);
}
static DEVICE_ATTR_RO(received);

static ssize_t dropped_show(struct device *node, struct device_attribute *attr, char *text)
{
	return sysfs_emit(text, "%llu\n", node_counters(node).dropped);
}
static DEVICE_ATTR_RO(dropped);

static struct attribute *receive_attrs[] = {
	&dev_attr_received.attr,
	&dev_attr_dropped.attr,
	NULL
};

static const struct attribute_group receive_group = { .attrs = receive_attrs };
const struct attribute_group *receive_groups[] = { &receive_group, NULL };
