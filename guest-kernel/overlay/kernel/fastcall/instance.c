// SPDX-License-Identifier: GPL-2.0-only
/* Registration and removal. The exports are documented in <linux/fastcall.h>. */
#include <linux/capability.h>
#include <linux/compat.h>
#include <linux/fastcall_core.h>
#include <linux/fastcall_mm.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/smp.h>

/*
 * A handle is an address that munmap() accepts, with no VMA behind it: fork
 * would have to visit and drop one VMA for each fastcall. Besides the index it
 * holds a serial number, so that a stale or inherited handle does not remove
 * the slot's next tenant.
 */
static unsigned long make_handle(unsigned int index)
{
	static atomic_long_t serial;
	unsigned long n = atomic_long_inc_return(&serial) * FASTCALL_MAX + index;

	return fastcall_base() + FASTCALL_HANDLES_OFFSET +
	       n * FASTCALL_HANDLE_LEN % FASTCALL_HANDLES_SIZE;
}

static unsigned int handle_index(unsigned long addr)
{
	return addr / FASTCALL_HANDLE_LEN % FASTCALL_MAX;
}

bool fastcall_is_handle(unsigned long addr)
{
	return fastcall_enabled() &&
	       addr - fastcall_base() - FASTCALL_HANDLES_OFFSET < FASTCALL_HANDLES_SIZE;
}

static struct fastcall_entry *entry_of(struct fastcall *fc)
{
	return &fc->space->table->entries[fc->index];
}

int fastcall_set_constants(struct fastcall *fc, const void *constants, size_t size)
{
	if (size > FASTCALL_CONSTANTS_SIZE)
		return -E2BIG;

	memcpy_and_pad(entry_of(fc)->constants, FASTCALL_CONSTANTS_SIZE, constants, size, 0);
	return 0;
}
EXPORT_SYMBOL_GPL(fastcall_set_constants);

void fastcall_set_data(struct fastcall *fc, void *data)
{
	fc->data = data;
}
EXPORT_SYMBOL_GPL(fastcall_set_data);

void fastcall_set_light(struct fastcall *fc)
{
	fc->light = true;
}
EXPORT_SYMBOL_GPL(fastcall_set_light);

static struct fastcall *alloc_instance(struct fastcall_space *space,
				       const struct fastcall_provider *provider,
				       const struct fastcall_function *function)
{
	unsigned int index = 0;
	struct fastcall *fc;

	while (fastcall_slot(space, index)) {
		if (++index == FASTCALL_MAX)
			return ERR_PTR(-ENOSPC);
	}

	fc = kzalloc(sizeof(*fc), GFP_FASTCALL);
	if (!fc)
		return ERR_PTR(-ENOMEM);

	if (!try_module_get(provider->owner)) {
		kfree(fc);
		return ERR_PTR(-ENODEV);
	}

	fc->space = space;
	fc->index = index;
	fc->handle = make_handle(index);
	fc->provider = provider;
	strscpy(fc->name, function->name);
	strscpy(fc->provider_name, provider->name);
	fc->text = fastcall_base() + FASTCALL_SLOTS_OFFSET + index * FASTCALL_SLOT_SIZE;
	fc->text_size = function->size;
	fc->function = fc->text + function->offset;
	fc->next_addr = fc->text;
	INIT_LIST_HEAD(&fc->regions);
	return fc;
}

/* Take @fc out of the address space. No CPU may be running it. */
static void unmap_instance(struct fastcall *fc)
{
	struct fastcall_space *space = fc->space;
	struct fastcall_region *region;

	memset(entry_of(fc)->constants, 0, FASTCALL_CONSTANTS_SIZE);

	list_for_each_entry(region, &fc->regions, node) {
		fastcall_tree_unmap(&space->tree, region);
		fastcall_view_unmap(region, space->mm);
	}
	fastcall_flush_range(space->mm, fc->text, fc->next_addr);
}

static void free_instance_rcu(struct rcu_head *rcu)
{
	struct fastcall *fc = container_of(rcu, struct fastcall, rcu);

	fastcall_free_regions(&fc->regions);
	kfree(fc);
}

static void free_instance(struct fastcall *fc)
{
	fastcall_release_regions(&fc->regions, fc->space->mm);
	module_put(fc->provider->owner);

	/* kfree_rcu() would keep it charged to the cgroup for seconds. */
	call_rcu(&fc->rcu, free_instance_rcu);
}

/* Free an instance that was published, and that no CPU can reach any more. */
static void release_instance(struct fastcall *fc)
{
	RCU_INIT_POINTER(fc->space->slots[fc->index], NULL);
	if (fc->provider->release)
		fc->provider->release(fc->data);
	free_instance(fc);
}

static int add_instance(struct fastcall_space *space,
			const struct fastcall_provider *provider,
			const struct fastcall_function *function, void *arg,
			struct fastcall_handle *handle)
{
	struct fastcall *fc = alloc_instance(space, provider, function);
	int err;

	if (IS_ERR(fc))
		return PTR_ERR(fc);

	err = fastcall_add_text(fc, function);
	if (!err && provider->setup)
		err = provider->setup(fc, arg);
	if (err) {
		unmap_instance(fc);
		free_instance(fc);
		return err;
	}

	rcu_assign_pointer(space->slots[fc->index], fc);

	/* Both paths suit a light function, and the function of an empty slot. */
	if (fc->light)
		WRITE_ONCE(space->table->full_limits[fc->index], 0);

	/* A thread that loads this pointer must see the constants and regions. */
	if (FASTCALL_PUBLISH_NEEDS_IPI)
		fastcall_wait_for_callers(space->mm);
	/* Otherwise the order of the two stores is enough. */
	smp_store_release(&entry_of(fc)->function, fc->function);

	handle->addr = fc->handle;
	handle->index = fc->index;
	return 0;
}

/* The function of an empty slot starts with the landing pad, if there is any. */
static bool can_be_called(const struct fastcall_function *function)
{
	const size_t len = FASTCALL_LANDING_SIZE;

	return function->offset < function->size && function->size - function->offset >= len &&
	       !memcmp(function->code + function->offset, fastcall_empty_text, len);
}

int fastcall_register(const struct fastcall_provider *provider,
		      const struct fastcall_function *function, void *arg,
		      struct fastcall_handle *handle)
{
	struct fastcall_space *space;
	int err;

	if (!fastcall_enabled() || in_compat_syscall())
		return -ENOSYS;

	if (WARN_ON_ONCE(!current->mm))
		return -EINVAL;

	if (provider->permit)
		err = provider->permit(function, arg);
	else
		err = capable(CAP_SYS_RAWIO) ? 0 : -EPERM;
	if (err)
		return err;

	if (!can_be_called(function))
		return -ENOEXEC;

	space = fastcall_space_get(current->mm);
	if (!space)
		return -ENOMEM;

	if (mutex_lock_killable(&space->lock))
		return -EINTR;

	err = add_instance(space, provider, function, arg, handle);
	mutex_unlock(&space->lock);
	return err;
}
EXPORT_SYMBOL_GPL(fastcall_register);

static void do_nothing(void *unused)
{
}

/*
 * Interrupts are off during a whole call, so a CPU that has taken an IPI
 * has left any call that it began before. The TLB flush that follows is no
 * such barrier: KVM's paravirtual flush does not wait for a preempted vCPU,
 * which may be in the middle of the function.
 */
void fastcall_wait_for_callers(struct mm_struct *mm)
{
	/*
	 * Pairs with the barrier in switch_mm_irqs_off(): a CPU that is not in
	 * the mask yet will find the slot empty.
	 */
	smp_mb();
	on_each_cpu_mask(fastcall_cpus_of(mm), do_nothing, NULL, true);
}

int fastcall_unregister(struct mm_struct *mm, unsigned long addr)
{
	struct fastcall_space *space = fastcall_space_of(mm);
	struct fastcall *fc;

	if (!space)
		return -ENOENT;

	guard(mutex)(&space->lock);

	fc = fastcall_slot(space, handle_index(addr));
	if (!fc || fc->handle != addr)
		return -ENOENT;

	/* The wait also keeps a call on the light path from the slot's next tenant. */
	WRITE_ONCE(space->table->full_limits[fc->index], FASTCALL_MAX);
	WRITE_ONCE(entry_of(fc)->function, fastcall_empty_function());
	fastcall_wait_for_callers(mm);
	unmap_instance(fc);

	/* An exception in a call of the empty slot still finds this instance. */
	if (fc->provider->abort) {
		RCU_INIT_POINTER(space->slots[fc->index], NULL);
		fastcall_wait_for_callers(mm);
	}
	release_instance(fc);
	return 0;
}
EXPORT_SYMBOL_GPL(fastcall_unregister);

int fastcall_munmap(unsigned long addr, size_t len)
{
	if (!PAGE_ALIGNED(addr) || !len || len > FASTCALL_HANDLE_LEN)
		return -EINVAL;

	/* As with any address, unmapping what is not there is no error. */
	fastcall_unregister(current->mm, addr);
	return 0;
}

/* For exit: the whole tree is out of use, and the views go with the mm. */
void fastcall_remove_all(struct fastcall_space *space)
{
	unsigned int index;

	guard(mutex)(&space->lock);

	for (index = 0; index < FASTCALL_MAX; index++) {
		struct fastcall *fc = fastcall_slot(space, index);

		if (fc)
			release_instance(fc);
	}
}
