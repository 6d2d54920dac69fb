/* download.h: backups that have been cut, and are being fetched from this leader part by part.
 * Private to the control API. One ends with leadership, or when nobody has asked for a while. */
#pragma once

#include "kv/dump.h"
#include "mds/archive/archive.h"
#include "mds/control/call.h"

struct download;

pt_err download_check_room(const struct control *control, struct error *error);
/* Takes over the dump. If it is never read to its end, the hold of that name is released. */
void download_start(struct control *control, const struct archive_head *head, struct kv_dump *dump);
/* NULL if there is none. */
struct download *download_find(const struct control *control, const char *name);
void download_cancel(struct download *download);
/* A step. Parts count from 0, and come in order; the latest may be asked for again. `bytes` lasts
 * for the step. */
pt_err download_part(struct download *download, struct task *task, uint64_t number,
		     struct slice *bytes, bool *is_last, struct error *error);
