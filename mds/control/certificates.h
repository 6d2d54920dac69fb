/* certificates.h: what the store knows of certificates. */
#pragma once

#include "mds/core/core.h"

/* How often a renewal was asked for. Each node renews when it sees this change. */
uint64_t certificate_orders(struct task *task);
