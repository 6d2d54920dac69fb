/* devices.h: tells the clients that asked when a data server's device id is gone (RFC 8881 section
 * 20.12). A device never changes: a server at a new address gets a new id. */
#pragma once

#include "mds/core/jobs.h"

/* A device has variants, whose writes are limited to 2 to the power of their order. Order 0 is the
 * device itself. The order is the top byte of the number. */
#define DEVICE_ORDER_SHIFT 56
#define DEVICE_MAX_ORDER 20

static inline uint64_t device_variant(uint64_t device, unsigned order)
{
	return device | (uint64_t)order << DEVICE_ORDER_SHIFT;
}

static inline unsigned device_order(uint64_t number)
{
	return number >> DEVICE_ORDER_SHIFT <= DEVICE_MAX_ORDER ? number >> DEVICE_ORDER_SHIFT : 0;
}

static inline uint64_t device_of_variant(uint64_t number)
{
	return number ^ device_variant(0, device_order(number));
}

struct mds;

/* Of a device id as clients have it. 0 for the relay, and for a device that is gone. */
uint64_t server_of_device(const struct mds *mds, const uint8_t *id);

/* Records whether the client wants to be told of a variant. Doing it twice changes nothing. */
void device_watch(struct task *task, uint64_t client, uint64_t variant, bool wanted);
/* Drops some of a departed client's wishes. Returns false if there were none left. */
bool device_watches_drop(struct task *task, uint64_t client);
/* Call it once no server has that id. */
void device_announce_gone(struct task *task, uint64_t device);

/* Their context is the mds. */
extern const struct job_class find_watchers_job, notify_device_job;
