// SPDX-License-Identifier: GPL-2.0-only
/* The protection of each role. */
#include <linux/fastcall_core.h>
#include <asm/memtype.h>

pgprot_t fastcall_role_prot(enum fastcall_role role)
{
	pgprot_t prot;

	switch (role) {
	case FASTCALL_ROLE_TABLE:
		prot = PAGE_KERNEL_RO;
		break;
	case FASTCALL_ROLE_TEXT:
		prot = PAGE_KERNEL_ROX;
		break;
	case FASTCALL_ROLE_MMIO:
		prot = PAGE_KERNEL_IO_NOCACHE;
		break;
	default:
		prot = PAGE_KERNEL;
	}

	/* A global entry would survive the switch to another process. */
	return __pgprot(pgprot_val(prot) & ~_PAGE_GLOBAL & __supported_pte_mask);
}

int fastcall_reserve_mmio(phys_addr_t phys, size_t size)
{
	enum page_cache_mode mode = _PAGE_CACHE_MODE_UC;

	/* Aliases that disagree about caching are undefined behaviour. */
	if (memtype_reserve_io(phys, phys + size, &mode))
		return -EBUSY;

	if (mode != _PAGE_CACHE_MODE_UC && mode != _PAGE_CACHE_MODE_UC_MINUS) {
		memtype_free_io(phys, phys + size);
		return -EBUSY;
	}

	return 0;
}

void fastcall_release_mmio(phys_addr_t phys, size_t size)
{
	memtype_free_io(phys, phys + size);
}
