#include "mds/ops/reports.h"

#include <xxhash.h>

struct file_key {
	uint64_t client, server, handle_hash;
};

struct file_report {
	struct io_totals read, write;
	uint64_t age_ms, heard_ms;
};

static void free_values(struct map *map)
{
	for (void *value; (value = map_pop(map));)
		free(value);
}

void reports_forget_files(struct reports *reports, uint64_t now_ms)
{
	free_values(&reports->files);
	reports->known_since_ms = now_ms;
}

void reports_free(struct reports *reports)
{
	free_values(&reports->files);
	free_values(&reports->servers);
}

static struct reported *entry_of(struct reports *reports, uint64_t server)
{
	struct reported *reported = map_get(&reports->servers, MAP_KEY(server));
	if (!reported) {
		reported = mem_zalloc(sizeof(*reported));
		map_put(&reports->servers, MAP_KEY(server), reported);
	}
	return reported;
}

static bool has_fallen(struct io_totals before, struct io_totals now)
{
	return now.operations < before.operations || now.bytes < before.bytes ||
	       now.time_us < before.time_us;
}

static void add_growth(struct io_totals *sum, struct io_totals before, struct io_totals now)
{
	sum->operations += now.operations - before.operations;
	sum->bytes += now.bytes - before.bytes;
	sum->time_us += now.time_us - before.time_us;
}

/* How much of `now` has been counted. In doubt all of it, so that nothing counts twice. */
static struct file_report counted_part(const struct reports *reports,
				       const struct file_report *last,
				       const struct file_report *now)
{
	static const struct file_report nothing;
	if (!last)
		return now->age_ms <= now->heard_ms - reports->known_since_ms ? nothing : *now;
	bool began_anew = now->age_ms < last->age_ms || has_fallen(last->read, now->read) ||
			  has_fallen(last->write, now->write);
	return began_anew ? nothing : *last;
}

static void remember(struct reports *reports, struct file_key key, const struct file_report *report)
{
	if (map_count(&reports->files) == REPORTS_MAX_FILES) {
		struct file_report *oldest = map_pop(&reports->files);
		reports->known_since_ms = oldest->heard_ms;
		free(oldest);
	}
	map_put(&reports->files, MAP_KEY(key), mem_copy(report, sizeof(*report)));
}

void reports_take(struct reports *reports, uint64_t client, uint64_t server,
		  const struct iostats *stats, bool is_last, uint64_t now_ms)
{
	struct file_key key = { client, server,
				XXH3_64bits(stats->handle.data, stats->handle.len) };
	struct file_report now = { stats->read, stats->write, stats->age_ms, now_ms };
	struct file_report *last = map_remove(&reports->files, MAP_KEY(key));
	struct file_report counted = counted_part(reports, last, &now);
	free(last);
	struct reported *sums[] = { &reports->total, entry_of(reports, server) };
	for (size_t i = 0; i < ARRAY_LEN(sums); i++) {
		add_growth(&sums[i]->read, counted.read, now.read);
		add_growth(&sums[i]->write, counted.write, now.write);
	}
	if (!is_last)
		remember(reports, key, &now);
}

void reports_note_unreachable(struct reports *reports, uint64_t server)
{
	reports->total.unreachable++;
	entry_of(reports, server)->unreachable++;
}

const struct reported *reports_of_server(const struct reports *reports, uint64_t server)
{
	return map_get(&reports->servers, MAP_KEY(server));
}
