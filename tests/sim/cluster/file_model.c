#include "tests/sim/cluster/file_model.h"

#include "common/log.h"
#include "tests/sim/cluster/workload.h"

static struct change *add(struct file_model *file, const struct user *user, struct range range)
{
	struct change *change = mem_alloc(sizeof(*change));
	*change = (struct change){ file->newest, user, range, 0, tick(), NEVER, false };
	return file->newest = change;
}

void file_model_init(struct file_model *file, const char *name)
{
	*file = (struct file_model){ 0 };
	text_format(file->name, sizeof(file->name), "%s", name);
	struct change *creation = add(file, NULL, (struct range){ 0, UINT64_MAX });
	creation->ended = tick();
}

void file_model_free(struct file_model *file)
{
	for (struct change *change; (change = file->newest); free(change))
		file->newest = change->older;
	for (struct sighting *sighting; (sighting = file->sightings); free(sighting))
		file->sightings = sighting->older;
}

void file_model_write(struct file_model *file, const struct user *user, struct range range,
		      struct buf *data)
{
	struct change *change = add(file, user, range);
	change->stamp = change->began;
	log_debug("user %zu writes stamp %" PRIu64 " to %s at %" PRIu64 "..%" PRIu64, user->number,
		  change->stamp, file->name, range.start, range.end);
	for (uint64_t offset = range.start; offset < range.end; offset += sizeof(uint64_t))
		buf_put_u64(data, change->stamp);
}

void file_model_truncate(struct file_model *file, const struct user *user, uint64_t size)
{
	log_debug("user %zu truncates %s to %" PRIu64, user->number, file->name, size);
	add(file, user, (struct range){ size, UINT64_MAX });
}

void file_model_rewrite(struct file_model *file, const struct user *user, uint64_t offset,
			struct slice data)
{
	for (size_t at = 0; at < data.len; at += CELL_BYTES)
		if (load_u64(data.data + at))
			add(file, user, (struct range){ offset + at, offset + at + CELL_BYTES })
				->stamp = load_u64(data.data + at);
}

void file_model_refused(struct file_model *file, const struct user *user)
{
	for (struct change **link = &file->newest, *change; (change = *link);) {
		if (change->user == user && change->ended == NEVER) {
			*link = change->older;
			free(change);
		} else {
			link = &change->older;
		}
	}
}

static void end_changes(struct file_model *file, const struct user *user, bool undone)
{
	uint64_t now = tick();
	for (struct change *change = file->newest; change; change = change->older) {
		if (change->user != user || change->ended != NEVER)
			continue;
		change->ended = now;
		change->is_undone = undone;
	}
}

void file_model_undone(struct file_model *file, const struct user *user)
{
	log_debug("user %zu is turned away from %s", user->number, file->name);
	end_changes(file, user, true);
}

void file_model_synced(struct file_model *file, const struct user *user)
{
	log_debug("user %zu has synced %s", user->number, file->name);
	end_changes(file, user, false);
}

static bool is_gone(const struct change *change, uint64_t began)
{
	return change->is_undone && change->ended < began;
}

/* A user's own changes take effect in order, and it sees them before they are synced. */
static bool may_show(const struct file_model *file, const struct user *reader, uint64_t began,
		     uint64_t offset, uint64_t stamp)
{
	uint64_t replaced_before = 0;
	bool replaced_by_owner[MAX_USERS + 1] = { false };
	for (const struct change *change = file->newest; change; change = change->older) {
		if (!range_contains(change->range, offset) || is_gone(change, began))
			continue;
		size_t owner = change->user ? change->user->number : 0;
		if (change->stamp == stamp && change->ended > replaced_before &&
		    !replaced_by_owner[owner])
			return true;
		if (change->ended < began || change->user == reader) {
			replaced_before = MAX(replaced_before, change->began);
			replaced_by_owner[owner] = true;
		}
	}
	return false;
}

void file_model_judge_read(const struct file_model *file, const struct user *reader, uint64_t began,
			   struct range asked, struct slice data)
{
	CHECK(data.len % CELL_BYTES == 0, "%s ends within a cell", file->name);
	for (uint64_t at = 0; at < asked.end - asked.start; at += CELL_BYTES) {
		uint64_t offset = asked.start + at;
		uint64_t stamp = at < data.len ? load_u64(data.data + at) : 0;
		CHECK(at >= data.len || memcmp(data.data + at, data.data + at + sizeof(stamp),
					       CELL_BYTES - sizeof(stamp)) == 0,
		      "%s has a torn cell at %" PRIu64, file->name, offset);
		CHECK(may_show(file, reader, began, offset, stamp),
		      "user %zu reads stamp %" PRIu64 " from %s at %" PRIu64
		      "%s, which was replaced or never written",
		      reader->number, stamp, file->name, offset,
		      at < data.len ? "" : " (past its end)");
	}
}

static uint64_t size_after(const struct change *change)
{
	return change->stamp ? change->range.end : change->range.start;
}

/* What is left of a change's size, if each truncation that may have come after it did. */
static uint64_t least_left(const struct file_model *file, const struct change *change)
{
	uint64_t size = size_after(change);
	for (const struct change *cut = file->newest; cut && size; cut = cut->older)
		if (!cut->stamp && cut->ended > change->began)
			size = MIN(size, size_after(cut));
	return size;
}

void file_model_judge_size(const struct file_model *file, uint64_t began, uint64_t size)
{
	uint64_t least = 0, most = 0, cut_before = 0;
	for (const struct change *change = file->newest; change; change = change->older) {
		if (change->ended < cut_before || is_gone(change, began))
			continue;
		most = MAX(most, size_after(change));
		if (change->ended < began && size_after(change) > least)
			least = MAX(least, least_left(file, change));
		if (change->ended < began && !change->stamp)
			cut_before = MAX(cut_before, change->began);
	}
	CHECK(size >= least && size <= most,
	      "%s has size %" PRIu64 ", outside %" PRIu64 "..%" PRIu64, file->name, size, least,
	      most);
}

void file_model_judge_change_attribute(struct file_model *file, uint64_t began, uint64_t attribute)
{
	const struct change *write = file->newest;
	while (write && !(write->stamp && write->ended < began && !write->is_undone))
		write = write->older;
	for (const struct sighting *seen = file->sightings; seen; seen = seen->older) {
		bool written_since = write && write->began > seen->told;
		CHECK(seen->told > began || attribute >= seen->attribute + written_since,
		      "the change attribute of %s has %s", file->name,
		      written_since ? "not risen with a write" : "fallen");
	}
	struct sighting *sighting = mem_alloc(sizeof(*sighting));
	*sighting = (struct sighting){ file->sightings, attribute, tick() };
	file->sightings = sighting;
}
