// SPDX-License-Identifier: MIT OR Apache-2.0
/* Audit records a registration and a removal, and not the fastcall between. */
#include <linux/audit.h>
#include <linux/netlink.h>
#include <sys/socket.h>

#include "selftest.h"

static int control;
static struct audit_rule_data rule = {
	.flags = AUDIT_FILTER_EXIT,
	.action = AUDIT_ALWAYS,
	.field_count = 1,
	.fields = { AUDIT_PPID },
	.fieldflags = { AUDIT_EQUAL },
};

/* Returns 0 or a negative errno. */
static int request(int type, const void *data, size_t size)
{
	struct {
		struct nlmsghdr header;
		union {
			char data[sizeof(rule)];
			struct nlmsgerr reply;
		};
	} message = { .header = { NLMSG_LENGTH(size), type, NLM_F_REQUEST | NLM_F_ACK, 0, 0 } };

	memcpy(message.data, data, size);
	require(send(control, &message, message.header.nlmsg_len, 0) > 0);
	require(recv(control, &message, sizeof(message), 0) > 0);
	return message.reply.error;
}

static int set_enabled(bool enabled)
{
	struct audit_status status = { .mask = AUDIT_STATUS_ENABLED, .enabled = enabled };

	return request(AUDIT_SET, &status, sizeof(status));
}

static void stop_auditing(void)
{
	request(AUDIT_DEL_RULE, &rule, sizeof(rule));
	set_enabled(false);
}

static void use_fastcall(void *unused)
{
	struct fastcall_examples_args fc = add_example(FASTCALL_EXAMPLES_PRIVATE);

	(void)unused;
	require(call(fc.index, 1, 0) == 2 && fastcall_remove(fc.fn_addr) == 0);
}

/* The number in the next system call record. */
static long next_syscall(int listener)
{
	struct {
		struct nlmsghdr header;
		char text[1024];
	} message;

	do {
		memset(&message, 0, sizeof(message));
		require(recv(listener, &message, sizeof(message) - 1, 0) > 0);
	} while (message.header.nlmsg_type != AUDIT_SYSCALL);

	require(strstr(message.text, " syscall="));
	return atol(strstr(message.text, " syscall=") + strlen(" syscall="));
}

int main(void)
{
	struct sockaddr_nl group = { .nl_family = AF_NETLINK, .nl_groups = AUDIT_NLGRP_READLOG };
	struct timeval patience = { .tv_sec = 30 };
	int listener;

	begin();
	control = socket(AF_NETLINK, SOCK_RAW, NETLINK_AUDIT);
	if (control < 0)
		skip_all("this kernel has no CONFIG_AUDIT");

	listener = socket(AF_NETLINK, SOCK_RAW, NETLINK_AUDIT);
	require(bind(listener, (struct sockaddr *)&group, sizeof(group)) == 0);
	require(setsockopt(listener, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) == 0);

	/* Every system call of our children. The last bits stand for classes. */
	memset(rule.mask, 0xff, sizeof(rule.mask) - sizeof(rule.mask[0]));
	rule.values[0] = getpid();
	atexit(stop_auditing);
	require(set_enabled(true) == 0 && request(AUDIT_ADD_RULE, &rule, sizeof(rule)) == 0);

	check_eq(in_child(use_fastcall, NULL), 0, "an audited process makes a fastcall");
	while (next_syscall(listener) != SYS_ioctl)
		continue;
	check_eq(next_syscall(listener), SYS_munmap, "the record after its ioctl is of its munmap");
	return tap_end();
}
