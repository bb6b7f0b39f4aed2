// SPDX-License-Identifier: GPL-2.0-only
/*
 * The process's view of a shared region: an ordinary shared mapping of a file
 * that holds its own references to the pages. Whatever the process does to
 * the view, and however long it keeps it, the supervisor alias is unaffected.
 */
#include <linux/anon_inodes.h>
#include <linux/fastcall_core.h>
#include <linux/fs.h>
#include <linux/mm.h>
#include <linux/mman.h>
#include <linux/slab.h>

static struct page *view_page(const struct fastcall_view *view, unsigned long n)
{
	return virt_to_page(view->mem + n * PAGE_SIZE);
}

static vm_fault_t view_fault(struct vm_fault *vmf)
{
	struct fastcall_view *view = vmf->vma->vm_file->private_data;

	if (vmf->pgoff >= view->nr_pages)
		return VM_FAULT_SIGBUS;

	vmf->page = view_page(view, vmf->pgoff);
	get_page(vmf->page);
	return 0;
}

/*
 * munmap() may have downgraded the mmap lock by now. That still keeps out all
 * others who use the ring, since each starts with the lock held for writing.
 */
static void view_close(struct vm_area_struct *vma)
{
	struct fastcall_view *view = fastcall_view_of(vma);

	if (view) {
		list_del(&view->neighbours);
		WRITE_ONCE(view->vma, NULL);
	}
}

static const struct vm_operations_struct view_vm_ops = {
	.close = view_close,
	.fault = view_fault,
};

/* NULL unless @vma is the very one that a view was given, and not a copy of it. */
struct fastcall_view *fastcall_view_of(struct vm_area_struct *vma)
{
	struct fastcall_view *view;

	if (!vma || vma->vm_ops != &view_vm_ops)
		return NULL;

	view = vma->vm_file->private_data;
	return READ_ONCE(view->vma) == vma ? view : NULL;
}

/* Another thread may have unmapped or moved the new view already. */
static void join_neighbours(struct mm_struct *mm, struct file *file, unsigned long addr)
{
	struct fastcall_view *view = file->private_data, *other;
	struct vm_area_struct *vma;

	mmap_write_lock(mm);
	vma = vma_lookup(mm, addr);
	if (vma && vma->vm_file == file) {
		INIT_LIST_HEAD(&view->neighbours);
		other = fastcall_view_of(vma_lookup(mm, vma->vm_end));
		if (other) {
			list_add_tail(&view->neighbours, &other->neighbours);
		} else {
			other = fastcall_view_of(vma_lookup(mm, vma->vm_start - 1));
			if (other)
				list_add(&view->neighbours, &other->neighbours);
		}
		WRITE_ONCE(view->vma, vma);
	}
	mmap_write_unlock(mm);
}

static int view_mmap(struct file *file, struct vm_area_struct *vma)
{
	vm_flags_mod(vma, VM_DONTCOPY | VM_DONTEXPAND, VM_EXEC | VM_MAYEXEC);
	vma->vm_ops = &view_vm_ops;
	return 0;
}

static int view_release(struct inode *inode, struct file *file)
{
	struct fastcall_view *view = file->private_data;
	unsigned long n;

	for (n = 0; n < view->nr_pages; n++)
		put_page(view_page(view, n));

	kfree(view);
	return 0;
}

static const struct file_operations view_fops = {
	.mmap = view_mmap,
	.release = view_release,
};

/* Map @region for the current process. */
int fastcall_view_map(struct fastcall_region *region)
{
	bool writable = region->role == FASTCALL_ROLE_SHARED;
	struct fastcall_view *view;
	unsigned long addr, n;
	struct file *file;

	view = kzalloc(sizeof(*view), GFP_FASTCALL);
	if (!view)
		return -ENOMEM;

	view->mem = region->mem;
	view->nr_pages = region->size >> PAGE_SHIFT;

	/* A read-only file is what stops mprotect() and forced writes. */
	file = anon_inode_getfile("[fastcall]", &view_fops, view,
				  writable ? O_RDWR : O_RDONLY);
	if (IS_ERR(file)) {
		kfree(view);
		return PTR_ERR(file);
	}

	for (n = 0; n < view->nr_pages; n++)
		get_page(view_page(view, n));
	region->view = file;

	addr = vm_mmap(file, 0, region->size, PROT_READ | (writable ? PROT_WRITE : 0),
		       MAP_SHARED, 0);
	if (IS_ERR_VALUE(addr))
		return addr;

	join_neighbours(current->mm, file, addr);
	region->user_addr = addr;
	return 0;
}

/*
 * Unmap what is left of the view where it was put. Anything else at those
 * addresses is the process's own. A part that was moved, sealed or cannot be
 * unmapped for lack of memory stays, as plain memory.
 */
void fastcall_view_unmap(struct fastcall_region *region, struct mm_struct *mm)
{
	unsigned long addr = region->user_addr, end = addr + region->size;
	struct vm_area_struct *vma;

	/* do_munmap() does its accounting on current->mm. */
	if (!addr || mm != current->mm)
		return;

	mmap_write_lock(mm);
	while (addr < end && (vma = find_vma_intersection(mm, addr, end))) {
		addr = vma->vm_end;
		if (vma->vm_file == region->view)
			do_munmap(mm, vma->vm_start, addr - vma->vm_start, NULL);
	}
	mmap_write_unlock(mm);
}
