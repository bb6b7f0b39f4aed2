// SPDX-License-Identifier: GPL-2.0-only
/*
 * Owns a virtio-mmio network or block device. Only a receive queue has an
 * interrupt. The driver matches nothing by itself: as with VFIO, root hands it
 * a device through driver_override.
 */
#include <linux/interrupt.h>
#include <linux/io.h>
#include <linux/iopoll.h>
#include <linux/platform_device.h>
#include <linux/virtio_blk.h>
#include <linux/virtio_ids.h>
#include <linux/virtio_mmio.h>
#include <uapi/linux/virtio_net.h>

#include "device.h"
#include "queue.h"

#define MMIO_MAGIC		0x74726976
#define MMIO_VERSION		2
#define MMIO_SIZE		0x200

#define POLL_US			(1 * USEC_PER_MSEC)
#define DRAIN_US		(1 * USEC_PER_SEC)

static u32 get(struct fcdev *dev, unsigned int reg)
{
	return readl(dev->registers + reg);
}

static void set(struct fcdev *dev, unsigned int reg, u32 value)
{
	writel(value, dev->registers + reg);
}

/* The high half is always the next register. */
static void set64(struct fcdev *dev, unsigned int reg, u64 value)
{
	set(dev, reg, lower_32_bits(value));
	set(dev, reg + 4, upper_32_bits(value));
}

static void add_status(struct fcdev *dev, u32 bits)
{
	set(dev, VIRTIO_MMIO_STATUS, get(dev, VIRTIO_MMIO_STATUS) | bits);
}

/* No time limit: until it is done, the device may write to memory. */
static void reset(struct fcdev *dev)
{
	u32 status;

	set(dev, VIRTIO_MMIO_STATUS, 0);
	readl_poll_timeout(dev->registers + VIRTIO_MMIO_STATUS, status, !status, POLL_US, 0);
}

/* Returns those of the low 32 features that were agreed, or an error. */
static long negotiate(struct fcdev *dev, u32 required, u32 optional)
{
	u32 features;

	reset(dev);
	add_status(dev, VIRTIO_CONFIG_S_ACKNOWLEDGE);
	add_status(dev, VIRTIO_CONFIG_S_DRIVER);

	/* Without VIRTIO_F_ACCESS_PLATFORM, addresses are physical or the device refuses. */
	set(dev, VIRTIO_MMIO_DEVICE_FEATURES_SEL, 0);
	features = get(dev, VIRTIO_MMIO_DEVICE_FEATURES) & (required | optional);
	set(dev, VIRTIO_MMIO_DRIVER_FEATURES_SEL, 0);
	set(dev, VIRTIO_MMIO_DRIVER_FEATURES, features);
	set(dev, VIRTIO_MMIO_DRIVER_FEATURES_SEL, 1);
	set(dev, VIRTIO_MMIO_DRIVER_FEATURES, BIT(VIRTIO_F_VERSION_1 - 32));
	add_status(dev, VIRTIO_CONFIG_S_FEATURES_OK);

	if (required & ~features || !(get(dev, VIRTIO_MMIO_STATUS) & VIRTIO_CONFIG_S_FEATURES_OK))
		return -EOPNOTSUPP;
	return features;
}

static int add_queue(struct fcdev *dev, u32 number, phys_addr_t phys)
{
	set(dev, VIRTIO_MMIO_QUEUE_SEL, number);
	if (get(dev, VIRTIO_MMIO_QUEUE_NUM_MAX) < QUEUE_SIZE)
		return -EOPNOTSUPP;

	set(dev, VIRTIO_MMIO_QUEUE_NUM, QUEUE_SIZE);
	set64(dev, VIRTIO_MMIO_QUEUE_DESC_LOW, phys + offsetof(struct queue, desc));
	set64(dev, VIRTIO_MMIO_QUEUE_AVAIL_LOW, phys + offsetof(struct queue, avail));
	set64(dev, VIRTIO_MMIO_QUEUE_USED_LOW, phys + offsetof(struct queue, used));
	set(dev, VIRTIO_MMIO_QUEUE_READY, 1);
	return 0;
}

void virtio_notify(struct fcdev *dev, u32 queue_number)
{
	set(dev, VIRTIO_MMIO_QUEUE_NOTIFY, queue_number);
}

static irqreturn_t interrupt(int irq, void *data)
{
	struct fcdev *dev = data;
	u32 causes = get(dev, VIRTIO_MMIO_INTERRUPT_STATUS);

	if (!causes)
		return IRQ_NONE;

	set(dev, VIRTIO_MMIO_INTERRUPT_ACK, causes);
	receiver_interrupt(dev);
	return IRQ_HANDLED;
}

static int configure_net(struct fcdev *dev)
{
	long features = negotiate(dev, BIT(VIRTIO_NET_F_MAC), 0);
	unsigned int n;

	if (features < 0)
		return features;

	for (n = 0; n < sizeof(dev->mac); n++)
		dev->mac[n] = readb(dev->registers + VIRTIO_MMIO_CONFIG + n);
	net_prepare(dev);
	return receiver_create(dev) ?: add_queue(dev, QUEUE_NET_RECEIVE, receiver_queue(dev));
}

static int configure_blk(struct fcdev *dev)
{
	long features = negotiate(dev, BIT(VIRTIO_BLK_F_FLUSH), BIT(VIRTIO_BLK_F_RO));
	u32 generation;

	if (features < 0)
		return features;

	dev->read_only = features & BIT(VIRTIO_BLK_F_RO);
	do {
		generation = get(dev, VIRTIO_MMIO_CONFIG_GENERATION);
		dev->info.capacity = get(dev, VIRTIO_MMIO_CONFIG) |
				     (u64)get(dev, VIRTIO_MMIO_CONFIG + 4) << 32;
	} while (generation != get(dev, VIRTIO_MMIO_CONFIG_GENERATION));
	blk_prepare(dev);
	return 0;
}

static int start(struct fcdev *dev, struct platform_device *pdev)
{
	struct queue *queue = dev->memory;
	int irq, err;

	queue->avail.flags = VRING_AVAIL_F_NO_INTERRUPT;
	err = dev->kind == &net_kind ? configure_net(dev) : configure_blk(dev);
	if (!err)
		err = add_queue(dev, dev->info.queue_number, dev->info.memory_phys);
	if (err)
		return err;

	if (dev->receiver) {
		irq = platform_get_irq(pdev, 0);
		err = irq < 0 ? irq : request_irq(irq, interrupt, IRQF_SHARED, "fastcall", dev);
		if (err)
			return err;
		dev->irq = irq;
	}

	add_status(dev, VIRTIO_CONFIG_S_DRIVER_OK);
	if (dev->receiver)
		virtio_notify(dev, QUEUE_NET_RECEIVE);
	return 0;
}

static void stop(struct fcdev *dev)
{
	reset(dev);
	WRITE_ONCE(dev->stopped, true);
	if (dev->irq)
		free_irq(dev->irq, dev);
	if (dev->receiver)
		receiver_stop(dev);
}

static const struct fcdev_kind *identify(void __iomem *registers)
{
	if (readl(registers + VIRTIO_MMIO_MAGIC_VALUE) != MMIO_MAGIC ||
	    readl(registers + VIRTIO_MMIO_VERSION) != MMIO_VERSION)
		return NULL;

	switch (readl(registers + VIRTIO_MMIO_DEVICE_ID)) {
	case VIRTIO_ID_NET:
		return &net_kind;
	case VIRTIO_ID_BLOCK:
		return &blk_kind;
	default:
		return NULL;
	}
}

static int virtio_probe(struct platform_device *pdev)
{
	const struct fcdev_kind *kind;
	struct resource *resource;
	void __iomem *registers;
	struct fcdev *dev;
	int err;

	/* The mapping goes with the binding. By then every grant is revoked. */
	registers = devm_platform_get_and_ioremap_resource(pdev, 0, &resource);
	if (IS_ERR(registers))
		return PTR_ERR(registers);

	kind = resource_size(resource) >= MMIO_SIZE &&
	       offset_in_page(resource->start) + MMIO_SIZE <= PAGE_SIZE ?
	       identify(registers) : NULL;
	if (!kind)
		return dev_err_probe(&pdev->dev, -EINVAL,
				     "not a modern virtio-mmio network or block device\n");

	dev = fcdev_alloc(kind);
	if (!dev)
		return -ENOMEM;

	err = -ENOMEM;
	dev->memory = alloc_pages_exact(QUEUE_MEMORY_SIZE, GFP_KERNEL | __GFP_ZERO);
	if (!dev->memory)
		goto put;

	dev->registers = registers;
	dev->registers_phys = resource->start;
	dev->info.memory_phys = virt_to_phys(dev->memory);
	dev->info.memory_size = QUEUE_MEMORY_SIZE;
	dev->info.buffers_offset = QUEUE_BUFFERS_OFFSET;
	dev->info.queue_size = QUEUE_SIZE;
	dev->info.queue_number = kind == &net_kind ? QUEUE_NET_TRANSMIT : QUEUE_BLK_REQUESTS;
	dev->info.doorbell_offset = offset_in_page(resource->start) + VIRTIO_MMIO_QUEUE_NOTIFY;

	err = start(dev, pdev) ?: fcdev_add(dev, &pdev->dev);
	if (!err) {
		platform_set_drvdata(pdev, dev);
		return 0;
	}

	stop(dev);
put:
	fcdev_put(dev);
	return err;
}

static bool is_idle(const struct queue *queue)
{
	return READ_ONCE(queue->avail.idx) == READ_ONCE(queue->used.idx);
}

/* The reset comes first, as it is what frees those who wait for a device that is stuck. */
static void virtio_remove(struct platform_device *pdev)
{
	struct fcdev *dev = platform_get_drvdata(pdev);
	struct queue *queue = dev->memory;
	bool locked, idle;

	/* For good: no request may be accepted that the device will never see. */
	read_poll_timeout(call_trylock, locked, locked, POLL_US, 0, false, &queue->lock,
			  CALL_KERNEL_TOKEN);

	if (read_poll_timeout(is_idle, idle, idle, POLL_US, DRAIN_US, false, queue))
		dev_warn(&pdev->dev, "dropping the requests that are still in its ring\n");

	stop(dev);
	fcdev_remove(dev);
}

void virtio_destroy(struct fcdev *dev)
{
	if (dev->memory)
		free_pages_exact(dev->memory, QUEUE_MEMORY_SIZE);
}

/* The call on this CPU may have died with the lock held, or the doorbell unrung. */
void virtio_abort(struct fcdev *dev, void (*repair)(struct fcdev *dev))
{
	struct queue *queue = dev->memory;

	if (READ_ONCE(queue->lock) == CALL_TOKEN(smp_processor_id())) {
		if (repair)
			repair(dev);
		call_unlock_fenced(&queue->lock);
	}

	/* The registers are unmapped only after the IPI of a revocation. */
	if (!READ_ONCE(dev->stopped) && !is_idle(queue))
		virtio_notify(dev, dev->info.queue_number);
}

struct platform_driver virtio_driver = {
	.driver.name = "fastcall",
	.probe = virtio_probe,
	.remove = virtio_remove,
};
