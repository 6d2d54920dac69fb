/* fetcher.h: threads that read rows into the cache, so that the loop need not wait for them. */
#pragma once

#include "kv/kv.h"

struct fetcher *fetcher_new(struct kv *kv);
/* Waits for the reads under way, and drops all others without a word. */
void fetcher_stop(struct fetcher *fetcher);
void fetcher_free(struct fetcher *fetcher);
/* A row has just been found in the back end. */
void fetcher_note_cold_read(struct fetcher *fetcher);
