/* SPDX-License-Identifier: GPL-2.0-only WITH Linux-syscall-note */
/*
 * Fastcalls that drive devices.
 *
 * Each device that a provider owns has a control node, /dev/fastcall-KINDn.
 * There root makes a grant: a part of the device, on terms. A grant is a node
 * too, /dev/fastcall/NAME, and whoever can open it can register the fastcall,
 * one process at a time. Data goes through the instance's shared buffer.
 *
 * Every function can give
 *   -EBUSY    another CPU is using the device or the grant; call again
 *   -ENODEV   the grant was revoked
 *   -EINVAL   no such operation, slot or tag
 */
#ifndef _UAPI_LINUX_FASTCALL_DEVICES_H
#define _UAPI_LINUX_FASTCALL_DEVICES_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define FASTCALL_GRANT_DIR		"/dev/fastcall"
#define FASTCALL_GRANT_NAME_LEN		32

/*
 * net(slot, size) sends the Ethernet frame at slot * FASTCALL_NET_SLOT_SIZE in
 * the buffer, which is free again on return. It gives 0, or
 *   -EACCES   the policy refuses the frame
 *   -EDQUOT   it would exceed the rate
 *   -EMSGSIZE size is outside FASTCALL_NET_MIN_FRAME to FASTCALL_NET_MAX_FRAME
 *   -ENOBUFS  the ring is full
 */
#define FASTCALL_KIND_NET		1
#define FASTCALL_NET_SLOTS		8
#define FASTCALL_NET_SLOT_SIZE		2048
#define FASTCALL_NET_MIN_FRAME		42
#define FASTCALL_NET_MAX_FRAME		1514

/*
 * A net grant has two more fastcalls, which move batches. Each has a buffer of
 * its own, with FASTCALL_NET_BATCH slots. A frame's size is 14 more than the
 * length in its IP header. Neither call handles more than count frames, and
 * first + count is at most FASTCALL_NET_BATCH.
 *
 * send_frames(first, count) sends the frames from slot first on, and stops at
 * one that net() would refuse. It gives how many it sent, or else that error.
 *
 * receive_frames(first, count, flags) copies frames to the slots from first on,
 * and gives how many, which may be 0. They are the UDP datagrams that answer
 * what the policy allows: to its source, from its destinations. With
 * FASTCALL_NET_FRAGMENTS they can also be fragments of such datagrams.
 */
#define FASTCALL_NET_BATCH		32
#define FASTCALL_NET_FRAGMENTS		0x1

/*
 * A switch in front of the device reports the frames that it could not deliver.
 * A report is a frame of this EtherType, with the number since the last report
 * in the 64-bit little-endian word at this offset.
 */
#define FASTCALL_NET_DROPS_ETHERTYPE	0x88b5
#define FASTCALL_NET_DROPS_OFFSET	16

/*
 * blk(READ or WRITE, sector, size, offset) starts a transfer of size bytes at
 * offset in the buffer. Sector 0 is the first of the grant. blk(FLUSH) starts
 * to make completed writes durable. Each gives a tag, or
 *   -ERANGE   the sectors are outside the grant, or are none or not whole
 *   -EFAULT   the bytes are outside the buffer
 *   -EROFS    the grant is read-only
 *   -ENOBUFS  all FASTCALL_BLK_DEPTH tags are in use
 *
 * blk(COMPLETE, tag) gives -EINPROGRESS, or frees the tag and gives 0 or -EIO.
 */
#define FASTCALL_KIND_BLK		2
#define FASTCALL_BLK_READ		0
#define FASTCALL_BLK_WRITE		1
#define FASTCALL_BLK_FLUSH		2
#define FASTCALL_BLK_COMPLETE		3
#define FASTCALL_BLK_SECTOR_SIZE	512
#define FASTCALL_BLK_DEPTH		8
#define FASTCALL_BLK_BUFFER_SIZE	(256 << 10)

/*
 * pmem(READ or UPDATE, record, slot) copies a record to or from
 * slot * FASTCALL_PMEM_SLOT_SIZE in the buffer. Record 0 is the first of the
 * grant. An update is atomic, and durable on return. Each gives the number of
 * updates that the record has had, or
 *   -ERANGE   the record is outside the grant
 *   -EROFS    the grant is read-only
 */
#define FASTCALL_KIND_PMEM		3
#define FASTCALL_PMEM_READ		0
#define FASTCALL_PMEM_UPDATE		1
#define FASTCALL_PMEM_RECORD_SIZE	56
#define FASTCALL_PMEM_SLOTS		64
#define FASTCALL_PMEM_SLOT_SIZE		64
#define FASTCALL_PMEM_GRANT_RECORDS	65536

/*
 * wake(slot, value) waits while the 32-bit word at slot * FASTCALL_WAKE_SLOT_SIZE
 * in the buffer holds value, but no longer than until the next interrupt. It
 * gives 0 if the word has changed, and else -EINTR. Registration gives
 * -EOPNOTSUPP if the CPU cannot wait in that way.
 */
#define FASTCALL_KIND_WAKE		4
#define FASTCALL_WAKE_SLOTS		32
#define FASTCALL_WAKE_SLOT_SIZE		128

/**
 * struct fastcall_pmem_cell - a record, as it is stored
 * @updates: the commit word; the record is in @even or @odd, as this is
 * @even: one copy
 * @reserved: unused, so that @odd has a cache line to itself
 * @odd: the other
 *
 * Persistent memory is an array of these, little-endian. In place of the first
 * it has FASTCALL_PMEM_MAGIC and FASTCALL_PMEM_VERSION, as two 64-bit words.
 */
struct fastcall_pmem_cell {
	__u64 updates;
	__u64 even[FASTCALL_PMEM_RECORD_SIZE / 8];
	__u64 reserved;
	__u64 odd[FASTCALL_PMEM_RECORD_SIZE / 8];
};

/* The bytes "fcrecord". */
#define FASTCALL_PMEM_MAGIC		0x64726f6365726366ULL
#define FASTCALL_PMEM_VERSION		1

/**
 * struct fastcall_net_policy - which frames may be sent
 * @source: the IPv4 source address
 * @destination: the prefix of destination addresses
 * @source_ports: the first and the last UDP source port, in host order
 * @destination_ports: likewise
 * @rate: frames a second, or 0 for no limit
 * @burst: frames that may be sent at once; at least 1 if there is a @rate
 * @source_mac: the device's address; the kernel fills it in
 * @next_hop: the Ethernet destination, or zeros for any
 * @prefix_len: bits that count in @destination; the rest must be 0
 * @reserved: 0
 *
 * Only whole UDP datagrams in IPv4 pass: no VLAN tag, IP option, fragment or
 * padding, and both lengths must match the frame's.
 */
struct fastcall_net_policy {
	__be32 source;
	__be32 destination;
	__u16 source_ports[2];
	__u16 destination_ports[2];
	__u32 rate;
	__u32 burst;
	__u8 source_mac[6];
	__u8 next_hop[6];
	__u8 prefix_len;
	__u8 reserved[3];
};

/**
 * struct fastcall_net_counters - what became of the frames for a grant
 * @received: receive_frames() has returned them
 * @dropped: they were malformed, found the queue full, or had no receiver
 *
 * A frame that found the queue full is counted once those before it are gone.
 */
struct fastcall_net_counters {
	__u64 received;
	__u64 dropped;
};

/**
 * struct fastcall_net_neighbour - where to send frames for an address
 * @address: in: an IPv4 destination
 * @next_hop: out: the Ethernet destination
 * @reserved: unused
 */
struct fastcall_net_neighbour {
	__be32 address;
	__u8 next_hop[6];
	__u8 reserved[2];
};

#define FASTCALL_GRANT_READ_ONLY	0x1
#define FASTCALL_GRANT_SEND_ONLY	0x2

/**
 * struct fastcall_grant - the terms of a grant
 * @name: letters, digits, '-' and '_', then a NUL
 * @kind: the device's FASTCALL_KIND
 * @flags: FASTCALL_GRANT_READ_ONLY, for blk and pmem; FASTCALL_GRANT_SEND_ONLY,
 *	for net
 * @first: the first sector or record
 * @count: how many, or 0 for all from @first on
 * @net: for net
 * @reserved: 0
 */
struct fastcall_grant {
	char name[FASTCALL_GRANT_NAME_LEN];
	__u32 kind;
	__u32 flags;
	__u64 first;
	__u64 count;
	struct fastcall_net_policy net;
	__u64 reserved[4];
};

/**
 * struct fastcall_grant_instance - a registered fastcall
 * @handle: for munmap()
 * @buffer: the address of the shared buffer
 * @buffer_size: its size
 * @index: what to call it by
 * @terms: those of its grant
 */
struct fastcall_grant_instance {
	__u64 handle;
	__u64 buffer;
	__u32 buffer_size;
	__u32 index;
	struct fastcall_grant terms;
};

/**
 * struct fastcall_device_info - a device that a provider owns
 * @capacity: its sectors or records
 * @memory_phys: where its memory is: the records, or else its virtqueue, laid
 *	out as by vring_init() with an alignment of 4096
 * @memory_size: the size of that
 * @buffers_offset: where buffers start in it, after the virtqueue
 * @queue_size: entries in the virtqueue
 * @queue_number: what to write to the doorbell
 * @doorbell_offset: where QueueNotify is in the page of registers
 * @kind: its FASTCALL_KIND
 * @reserved: 0
 */
struct fastcall_device_info {
	__u64 capacity;
	__u64 memory_phys;
	__u64 memory_size;
	__u32 buffers_offset;
	__u32 queue_size;
	__u32 queue_number;
	__u32 doorbell_offset;
	__u32 kind;
	__u32 reserved;
};

/*
 * Offsets for mmap() of a control node, which is kernel bypass with no
 * protection at all. Bind the device afresh before it serves a grant again.
 */
#define FASTCALL_DEVICE_MAP_REGISTERS	0
#define FASTCALL_DEVICE_MAP_MEMORY	4096

#define FASTCALL_DEVICES_MAGIC		0xde

/* On a control node. Opening one needs CAP_SYS_RAWIO. */
#define FASTCALL_DEVICE_INFO	_IOR(FASTCALL_DEVICES_MAGIC, 0x20, struct fastcall_device_info)

/*
 * Makes the grant's node, which belongs to root. Errors:
 *   EINVAL       bad terms
 *   EEXIST       the name is taken
 *   ERANGE       the range is outside the device, or has too many records
 *   EROFS        the device is read-only
 *   EBUSY        another grant has some of the records
 *   EMEDIUMTYPE  the memory holds something else, or another version
 *   ENOSPC       the device has all the grants that it can
 */
#define FASTCALL_DEVICE_GRANT	_IOW(FASTCALL_DEVICES_MAGIC, 0x21, struct fastcall_grant)

/* By name. On return, no call is under way and no block request in flight. */
#define FASTCALL_DEVICE_REVOKE	_IOW(FASTCALL_DEVICES_MAGIC, 0x22, char[FASTCALL_GRANT_NAME_LEN])

/* On a grant's node. EBUSY if a process has its fastcall already. */
#define FASTCALL_GRANT_REGISTER	_IOR(FASTCALL_DEVICES_MAGIC, 0x23, struct fastcall_grant_instance)

/* Does what the caller's fastcall does with these arguments, for comparison. */
#define FASTCALL_GRANT_CALL	_IOW(FASTCALL_DEVICES_MAGIC, 0x24, __u64[4])

/* Gives the terms, and registers nothing. */
#define FASTCALL_GRANT_TERMS	_IOR(FASTCALL_DEVICES_MAGIC, 0x25, struct fastcall_grant)

/* On the node of a net grant. Registers send_frames(). */
#define FASTCALL_NET_SENDER	_IOR(FASTCALL_DEVICES_MAGIC, 0x26, struct fastcall_grant_instance)

/*
 * Registers receive_frames(), and gives the device's receive queue to this open
 * file until it is closed and the fastcall removed. The file is readable for
 * poll() while a frame waits. Frames that come at other times are dropped. The
 * next file may still get those for which the ring had no room.
 *   EBUSY       another open file has the queue, even of a revoked grant, or
 *               another process has the fastcall
 *   EOPNOTSUPP  the grant is send-only, or not the first one on its device
 */
#define FASTCALL_NET_RECEIVER	_IOR(FASTCALL_DEVICES_MAGIC, 0x27, struct fastcall_grant_instance)

#define FASTCALL_NET_COUNTERS	_IOR(FASTCALL_DEVICES_MAGIC, 0x28, struct fastcall_net_counters)

/*
 * Asks Linux's routes and its ARP table, for the interface that has the same
 * Ethernet address as the grant's device.
 *   EACCES         the policy does not allow the destination
 *   EAGAIN         Linux has sent an ARP request, and waits for the answer
 *   EADDRNOTAVAIL  the address is one of Linux's own, or a broadcast or multicast
 *   ENETUNREACH    Linux has no route to it on this link
 */
#define FASTCALL_NET_NEXT_HOP	_IOWR(FASTCALL_DEVICES_MAGIC, 0x29, struct fastcall_net_neighbour)

#endif /* _UAPI_LINUX_FASTCALL_DEVICES_H */
