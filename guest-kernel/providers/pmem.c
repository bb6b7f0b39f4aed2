// SPDX-License-Identifier: GPL-2.0-only
/* The persistent-memory provider: finds the memory, and shares out its records. */
#include <linux/acpi.h>
#include <linux/cacheflush.h>
#include <linux/io.h>
#include <linux/pci.h>
#include <linux/platform_device.h>
#include <linux/sched/signal.h>

#include "device.h"
#include "pmem.h"

FASTCALL_DECLARE(access_record);

#define CELL_SIZE		sizeof(struct fastcall_pmem_cell)

static_assert(sizeof(struct pmem_constants) <= FASTCALL_CONSTANTS_SIZE);
static_assert(CELL_SIZE == 128 && offsetof(struct fastcall_pmem_cell, reserved) == 64);

/* QEMU's shared-memory device, and the BAR that holds the memory. */
#define PCI_DEVICE_ID_IVSHMEM	0x1110
#define IVSHMEM_BAR		2

/* All of it, as a later grant can be for any record. */
static int check_blank(const struct fcdev *dev, u64 from)
{
	while (from < dev->info.memory_size) {
		size_t size = min_t(u64, dev->info.memory_size - from, SZ_1M);

		if (memchr_inv(dev->memory + from, 0, size))
			return -EMEDIUMTYPE;
		if (fatal_signal_pending(current))
			return -EINTR;

		from += size;
		cond_resched();
	}

	return 0;
}

/* Blank memory becomes ours at its first grant. Other data is never overwritten. */
static int claim(struct fcdev *dev)
{
	u64 *header = dev->memory;
	int err;

	if (header[0] == FASTCALL_PMEM_MAGIC)
		return header[1] == FASTCALL_PMEM_VERSION ? 0 : -EMEDIUMTYPE;

	/* An earlier claim may have got as far as the version. */
	if (header[0] || header[1] > FASTCALL_PMEM_VERSION)
		return -EMEDIUMTYPE;

	err = check_blank(dev, 2 * sizeof(*header));
	if (err)
		return err;

	WRITE_ONCE(header[1], FASTCALL_PMEM_VERSION);
	WRITE_ONCE(header[0], FASTCALL_PMEM_MAGIC);
	clflush_cache_range(header, CELL_SIZE);
	return 0;
}

static int pmem_admit(struct grant *grant)
{
	const struct fastcall_grant *terms = &grant->terms;
	const struct grant *other;
	int err;

	err = grant_admit_range(grant);
	if (err)
		return err;
	if (terms->count > FASTCALL_PMEM_GRANT_RECORDS)
		return -ERANGE;

	list_for_each_entry(other, &grant->dev->grants, link) {
		if (other->terms.first < terms->first + terms->count &&
		    terms->first < other->terms.first + other->terms.count)
			return -EBUSY;
	}

	grant_set_window(grant, (1 + terms->first) * CELL_SIZE, terms->count * CELL_SIZE);
	return claim(grant->dev);
}

static void pmem_specialise(const struct grant *grant, const struct grant_view *view,
			    void *constants)
{
	struct pmem_constants *c = constants;

	c->state = view->state;
	c->slots = view->buffer;
	c->cells = view->memory;
	c->count = grant->terms.count;
	c->read_only = grant->terms.flags & FASTCALL_GRANT_READ_ONLY;
	c->has_clwb = boot_cpu_has(X86_FEATURE_CLWB);
}

static long pmem_call(const void *constants, const u64 args[4])
{
	return pmem_record(constants, args[0], args[1], args[2]);
}

/*
 * A call that died may have committed and not flushed. The next update would
 * then overwrite the copy that still counts after a loss of power.
 */
static void pmem_settle(struct grant *grant)
{
	const struct grant_instance *instance = grant->instances;

	if (instance->state->lock)
		clflush_cache_range(instance->window.memory, instance->window.size);
}

static void pmem_destroy(struct fcdev *dev)
{
	if (dev->memory)
		memunmap(dev->memory);
}

static const struct grant_function pmem_function = {
	.code = FASTCALL_FUNCTION(access_record),
	.command = FASTCALL_GRANT_REGISTER,
	.buffer_size = FASTCALL_PMEM_SLOTS * FASTCALL_PMEM_SLOT_SIZE,
	.specialise = pmem_specialise,
	.settle = pmem_settle,
};

static const struct fcdev_kind pmem_kind = {
	.provider = GRANT_PROVIDER("pmem"),
	.id = FASTCALL_KIND_PMEM,
	.functions = { &pmem_function },
	.flags = FASTCALL_GRANT_READ_ONLY,
	.max_grants = 64,
	.admit = pmem_admit,
	.call = pmem_call,
	.destroy = pmem_destroy,
};

static int pmem_probe(struct device *parent, const struct resource *resource)
{
	struct fcdev *dev;
	int err;

	if (!resource || !resource->start || !PAGE_ALIGNED(resource->start) ||
	    !PAGE_ALIGNED(resource_size(resource)))
		return -EINVAL;

	dev = fcdev_alloc(&pmem_kind);
	if (!dev)
		return -ENOMEM;

	dev->info.memory_phys = resource->start;
	dev->info.memory_size = resource_size(resource);
	dev->info.capacity = dev->info.memory_size / CELL_SIZE - 1;
	dev->memory = memremap(resource->start, resource_size(resource), MEMREMAP_WB);

	err = dev->memory ? fcdev_add(dev, parent) : -ENOMEM;
	if (err)
		fcdev_put(dev);
	else
		dev_set_drvdata(parent, dev);
	return err;
}

static int pmem_platform_probe(struct platform_device *pdev)
{
	return pmem_probe(&pdev->dev, platform_get_resource(pdev, IORESOURCE_MEM, 0));
}

static void pmem_platform_remove(struct platform_device *pdev)
{
	fcdev_remove(platform_get_drvdata(pdev));
}

static const struct acpi_device_id pmem_acpi_ids[] = {
	{ "FCLB0001" },
	{}
};

struct platform_driver pmem_platform_driver = {
	.driver.name = "fastcall-pmem",
	.driver.acpi_match_table = pmem_acpi_ids,
	.probe = pmem_platform_probe,
	.remove = pmem_platform_remove,
};

static int pmem_pci_probe(struct pci_dev *pdev, const struct pci_device_id *id)
{
	return pcim_enable_device(pdev) ?: pmem_probe(&pdev->dev, &pdev->resource[IVSHMEM_BAR]);
}

static void pmem_pci_remove(struct pci_dev *pdev)
{
	fcdev_remove(pci_get_drvdata(pdev));
}

static const struct pci_device_id pmem_pci_ids[] = {
	{ PCI_DEVICE(PCI_VENDOR_ID_REDHAT_QUMRANET, PCI_DEVICE_ID_IVSHMEM) },
	{}
};

struct pci_driver pmem_pci_driver = {
	.name = "fastcall-pmem",
	.id_table = pmem_pci_ids,
	.probe = pmem_pci_probe,
	.remove = pmem_pci_remove,
};
