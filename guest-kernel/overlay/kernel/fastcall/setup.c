// SPDX-License-Identifier: GPL-2.0-only
/* The boot switch, and where programs learn of it. */
#include <linux/fastcall_core.h>
#include <linux/init.h>
#include <linux/kobject.h>
#include <linux/kstrtox.h>
#include <linux/sysfs.h>

bool fastcall_requested __ro_after_init;
u32 fastcall_nr __ro_after_init = FASTCALL_NR_DEFAULT;

static int __init parse_switch(char *arg)
{
	return kstrtobool(arg, &fastcall_requested);
}
early_param("fastcall", parse_switch);

static ssize_t nr_show(struct kobject *kobj, struct kobj_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%u\n", fastcall_nr);
}

static struct kobj_attribute nr_attr = __ATTR_RO(nr);

static struct attribute *fastcall_attrs[] = {
	&nr_attr.attr,
	NULL
};

static const struct attribute_group fastcall_group = {
	.name = "fastcall",
	.attrs = fastcall_attrs,
};

static int __init fastcall_publish_nr(void)
{
	return fastcall_enabled() ? sysfs_create_group(kernel_kobj, &fastcall_group) : 0;
}
arch_initcall(fastcall_publish_nr);
