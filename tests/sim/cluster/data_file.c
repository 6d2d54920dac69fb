#include "tests/sim/cluster/data_file.h"

#include "layouts/range.h"

struct unsynced_write {
	struct unsynced_write *next;
	uint64_t offset;
	size_t len;
	uint8_t data[];
};

bool data_is_zero(struct slice bytes)
{
	static const uint8_t zeros[DATA_PAGE_BYTES];
	return bytes.len == 0 || memcmp(bytes.data, zeros, bytes.len) == 0;
}

/* Copies the part of `from` that lies within `to`. Each is given with its offset in the file. */
static void overlay(uint8_t *to, uint64_t to_offset, size_t to_len, struct slice from,
		    uint64_t from_offset)
{
	uint64_t start = MAX(to_offset, from_offset);
	uint64_t end = MIN(to_offset + to_len, from_offset + from.len);
	if (start < end)
		memcpy(to + (start - to_offset), from.data + (start - from_offset), end - start);
}

static void store(struct data_file *file, const struct unsynced_write *write)
{
	uint64_t end = write->offset + write->len;
	size_t needed = howmany(end, DATA_PAGE_BYTES);
	if (needed > file->page_count)
		file->pages = mem_resize(file->pages, needed, sizeof(*file->pages));
	while (file->page_count < needed)
		file->pages[file->page_count++] = NULL;
	for (size_t page = write->offset / DATA_PAGE_BYTES; page < needed; page++) {
		uint64_t from = MAX(page * DATA_PAGE_BYTES, write->offset);
		struct slice part = slice_of(write->data + (from - write->offset),
					     MIN((page + 1) * DATA_PAGE_BYTES, end) - from);
		if (!file->pages[page] && data_is_zero(part))
			continue;
		if (!file->pages[page])
			file->pages[page] = mem_zalloc(DATA_PAGE_BYTES);
		overlay(file->pages[page], page * DATA_PAGE_BYTES, DATA_PAGE_BYTES, part, from);
	}
	file->durable_size = MAX(file->durable_size, end);
}

static void end_oldest_write(struct data_file *file, bool keep)
{
	struct unsynced_write *write = file->unsynced;
	if (keep)
		store(file, write);
	file->unsynced = write->next;
	free(write);
}

void data_file_sync(struct data_file *file)
{
	while (file->unsynced)
		end_oldest_write(file, true);
}

void data_file_lose_power(struct data_file *file, struct sim_world *world)
{
	while (file->unsynced)
		end_oldest_write(file, sim_world_chance(world, 25));
	file->stat.size = file->durable_size;
}

void data_file_write(struct data_file *file, uint64_t offset, struct slice data)
{
	struct unsynced_write **last = &file->unsynced;
	while (*last)
		last = &(*last)->next;
	*last = mem_alloc(sizeof(**last) + data.len);
	**last = (struct unsynced_write){ .offset = offset, .len = data.len };
	memcpy((*last)->data, data.data, data.len);
	file->stat.size = MAX(file->stat.size, offset + data.len);
}

void data_file_read(const struct data_file *file, uint64_t offset, size_t length, struct buf *out)
{
	if (offset >= file->stat.size || length == 0)
		return;
	length = MIN(length, file->stat.size - offset);
	uint8_t *to = memset(buf_reserve(out, length), 0, length);
	out->len += length;
	size_t end_page = MIN(howmany(offset + length, DATA_PAGE_BYTES), file->page_count);
	for (size_t page = offset / DATA_PAGE_BYTES; page < end_page; page++)
		if (file->pages[page])
			overlay(to, offset, length, slice_of(file->pages[page], DATA_PAGE_BYTES),
				page * DATA_PAGE_BYTES);
	for (const struct unsynced_write *write = file->unsynced; write; write = write->next)
		overlay(to, offset, length, slice_of(write->data, write->len), write->offset);
}

static const uint8_t *durable_page(const struct data_file *file, size_t page)
{
	return page < file->page_count ? file->pages[page] : NULL;
}

static bool is_hole(const struct data_file *file, struct range range)
{
	for (const struct unsynced_write *write = file->unsynced; write; write = write->next)
		if (write->offset < range.end && range.start < write->offset + write->len)
			return false;
	return !durable_page(file, range.start / DATA_PAGE_BYTES);
}

void data_file_copy(struct data_file *file, const struct data_file *source, uint64_t offset,
		    size_t length)
{
	INVARIANT(offset + length <= source->stat.size);
	struct buf wanted = { 0 }, present = { 0 };
	for (struct range page = { .end = offset }; page.end < offset + length;) {
		page.start = page.end;
		page.end = MIN(roundup(page.start + 1, DATA_PAGE_BYTES), offset + length);
		if (is_hole(source, page) && is_hole(file, page))
			continue;
		wanted.len = present.len = 0;
		data_file_read(source, page.start, page.end - page.start, &wanted);
		data_file_read(file, page.start, page.end - page.start, &present);
		if (!data_is_zero(buf_slice(&wanted)) || !data_is_zero(buf_slice(&present)))
			data_file_write(file, page.start, buf_slice(&wanted));
	}
	buf_free(&wanted);
	buf_free(&present);
}

void data_file_truncate(struct data_file *file, uint64_t size)
{
	data_file_sync(file);
	while (file->page_count > howmany(size, DATA_PAGE_BYTES))
		free(file->pages[--file->page_count]);
	size_t last = size / DATA_PAGE_BYTES, kept = size % DATA_PAGE_BYTES;
	if (last < file->page_count && file->pages[last])
		memset(file->pages[last] + kept, 0, DATA_PAGE_BYTES - kept);
	file->stat.size = file->durable_size = size;
}

void data_file_free(struct data_file *file)
{
	if (!file)
		return;
	data_file_truncate(file, 0);
	free(file->pages);
	free(file);
}
