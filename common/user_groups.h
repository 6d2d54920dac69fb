/* user_groups.h: a user's groups, from this host's name service. */
#pragma once

#include "common/error.h"

/* It blocks. An unknown user has none. On success the caller frees `*groups`. */
typedef pt_err group_finder(uint32_t uid, uint32_t **groups, size_t *count);

group_finder user_groups_find;
