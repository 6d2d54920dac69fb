/* file.c: opening and closing, and where a read ends. */
#include "client/inode.h"
#include "client/names.h"

static const stateid4 current_stateid = { .seqid = 1 }; /* RFC 8881 section 16.2.3.1.2. */

static bool take_open(struct client_file *file, struct compound_reply *reply,
		      struct client_result *result)
{
	OPEN4resok ok;
	if (!reply_next_handle(reply) || !REPLY_TAKE(reply, OPEN, OPEN4resok, &ok))
		return false;
	file->stateid = ok.stateid;
	XDR_RELEASE(OPEN4resok, &ok);
	if (!reply_take_handle(reply, &result->handle))
		return false;
	struct inode *inode = file->inode = inode_open(file->client, &result->handle);
	result->file = file;
	/* The file is open whatever becomes of the other operations. */
	ACCESS4resok access;
	bool has_attrs = REPLY_TAKE(reply, ACCESS, ACCESS4resok, &access) &&
			 reply_take_attrs(reply, &result->attrs);
	inode->size = has_attrs ? result->attrs.size : 0;
	if (has_attrs && (file->flags & CLIENT_OPEN_LAYOUT) && layout_take(inode, reply) &&
	    inode->layout_busy)
		segment_fail(inode,
			     inode->segments); /* It may have crossed another open's return. */
	return true;
}

static void on_opened(void *arg, struct compound_reply *reply)
{
	struct client_file *file = arg;
	struct client_result result = { 0 };
	file->client->layout_opens -= (file->flags & CLIENT_OPEN_LAYOUT) != 0;
	result_set_status(&result, reply, take_open(file, reply, &result));
	file->waiter.done(file->waiter.arg, &result);
	if (result.err)
		owned_free(file);
}

static void put_open(struct compound *compound, const struct client_file *file, const char *name,
		     uint32_t mode)
{
	struct buf *out = compound_op(compound, OP_OPEN);
	/* From Linux it means O_DIRECT, so it is left out under another's name. */
	uint32_t want = file->client->options.implementation ? 0 : OPEN4_SHARE_ACCESS_WANT_NO_DELEG;
	buf_put_u32(out, 0); /* The seqid and the owner's client id are unused since 4.1. */
	buf_put_u32(out, (file->flags & CLIENT_OPEN_READ ? OPEN4_SHARE_ACCESS_READ : 0) |
				 (file->flags & CLIENT_OPEN_WRITE ? OPEN4_SHARE_ACCESS_WRITE : 0) |
				 want);
	buf_put_u32(out, OPEN4_SHARE_DENY_NONE);
	buf_put_u64(out, file->client->id);
	codec_put_opaque(out, slice_of(file->owner, sizeof(file->owner)));
	buf_put_u32(out, file->flags & CLIENT_OPEN_CREATE ? OPEN4_CREATE : OPEN4_NOCREATE);
	if (file->flags & CLIENT_OPEN_CREATE) {
		buf_put_u32(out, file->flags & CLIENT_OPEN_EXCLUSIVE ? GUARDED4 : UNCHECKED4);
		attrs_put_new(out, &(struct client_new_attrs){ .set_mode = true, .mode = mode });
	}
	buf_put_u32(out, name ? CLAIM_NULL : CLAIM_FH);
	if (name)
		codec_put_opaque(out, slice_of_text(name));
}

void client_open(struct client *client, const struct client_handle *at, const char *name,
		 unsigned flags, uint32_t mode, client_done *done, void *arg)
{
	if (name && strlen(name) > NFS4_MAX_NAME_BYTES) {
		client_finish_later(client, (struct waiter){ done, arg }, PT_ERR_NAME_TOO_LONG);
		return;
	}
	if (!client->has_pnfs || client->options.no_layouts)
		flags &= ~(unsigned)CLIENT_OPEN_LAYOUT;
	struct client_file *file = owned_new(client, sizeof(*file), NULL);
	*file = (struct client_file){ .client = client, .flags = flags, .waiter = { done, arg } };
	store_u64(file->owner, ++client->owner_count);
	struct compound compound = { 0 };
	compound_put_handle(&compound, at);
	put_open(&compound, file, name, mode);
	compound_op(&compound, OP_GETFH);
	COMPOUND_ADD(&compound, ACCESS,
		     .access = ACCESS4_READ | ACCESS4_MODIFY | ACCESS4_EXTEND | ACCESS4_EXECUTE);
	compound_getattr(&compound);
	if (flags & CLIENT_OPEN_LAYOUT)
		layout_put_get(&compound, &current_stateid, 0, NFS4_UINT64_MAX,
			       flags & CLIENT_OPEN_WRITE);
	client->layout_opens += (flags & CLIENT_OPEN_LAYOUT) != 0;
	client_call(client, &compound, on_opened, file);
}

static void return_layouts_and_close(struct client_file *file);

/* Reads the results that come before that of CLOSE. */
static bool reach_close(struct client_file *file, struct compound_reply *reply)
{
	bool reached = reply_next_handle(reply);
	if (file->close_returns_layout) {
		layoutreturn_stateid left;
		reached = reached && REPLY_TAKE(reply, LAYOUTRETURN, layoutreturn_stateid, &left);
		layout_note_returned(file->inode, reached ? NFS4_OK : reply->status);
	}
	struct client_attrs attrs;
	return reached && (!file->close_gets_attrs || reply_take_attrs(reply, &attrs));
}

static void on_closed(void *arg, struct compound_reply *reply)
{
	struct client_file *file = arg;
	bool answered = reply->results_left > 0, reached = reach_close(file, reply);
	bool closed = reached && reply_next(reply, OP_CLOSE);
	if (answered && (file->close_returns_layout || file->close_gets_attrs) &&
	    (!reached || client_status_is_transient(reply->status))) {
		file->close_returns_layout = file->close_gets_attrs = false;
		return_layouts_and_close(file);
		return;
	}
	if (!closed && client_status_is_lost_state(reply->status))
		file->client->stats.state_lost++;
	if (!file->closing.err)
		result_set_status(&file->closing, reply, closed);
	file->inode->opens--;
	inode_wake(file->inode);
	file->waiter.done(file->waiter.arg, &file->closing);
	owned_free(file);
}

static void send_close(void *arg, const struct client_result *unlocked UNUSED)
{
	struct client_file *file = arg;
	struct compound compound = { 0 };
	compound_put_handle(&compound, &file->inode->handle);
	if (file->close_returns_layout)
		layout_put_return(&compound, file->inode);
	if (file->close_gets_attrs)
		compound_getattr_for_cache(&compound);
	COMPOUND_ADD(&compound, CLOSE, .open_stateid = file->stateid);
	client_call(file->client, &compound, on_closed, file);
}

static void on_flushed_for_close(void *arg, const struct client_result *flushed)
{
	struct client_file *file = arg;
	file->closing = *flushed;
	if (file->has_lock_stateid)
		locks_release(file, (struct waiter){ send_close, file });
	else
		send_close(file, flushed);
}

static void return_layouts_and_close(struct client_file *file)
{
	io_flush(file->inode, FLUSH_RETURN_LAYOUTS, (struct waiter){ on_flushed_for_close, file });
}

/* Like Linux, the last close returns a clean layout in the same COMPOUND. */
static void on_synced_for_close(void *arg, const struct client_result *synced)
{
	struct client_file *file = arg;
	struct inode *inode = file->inode;
	file->close_returns_layout =
		inode->opens == 1 && !file->has_lock_stateid && layout_is_clean(inode);
	if (inode->has_layout && !file->close_returns_layout)
		return_layouts_and_close(file);
	else
		on_flushed_for_close(file, synced);
}

void client_close(struct client_file *file, client_done *done, void *arg)
{
	file->waiter = (struct waiter){ done, arg };
	file->close_gets_attrs = file->client->options.attrs_at_close;
	client_sync(file, on_synced_for_close, file);
}

void client_sync(struct client_file *file, client_done *done, void *arg)
{
	io_flush(file->inode, FLUSH_KEEP_LAYOUTS, (struct waiter){ done, arg });
}

void client_write(struct client_file *file, uint64_t offset, struct slice data, client_done *done,
		  void *arg)
{
	struct waiter waiter = { done, arg };
	if (!(file->flags & CLIENT_OPEN_WRITE))
		client_finish_later(file->client, waiter, PT_ERR_ACCESS);
	else if (offset > INT64_MAX || data.len > INT64_MAX - offset)
		client_finish_later(file->client, waiter, PT_ERR_TOO_BIG);
	else if (data.len == 0)
		client_finish_later(file->client, waiter, PT_OK);
	else
		io_write(file, offset, data, waiter);
}

/* A data file may end before its file does, and the rest reads as zeros. Zeros are given only
 * below a size that was seen both before and after the data was read, so neither an append nor a
 * truncation by another client turns into them. */
struct read {
	struct client_file *file;
	struct waiter waiter;
	uint64_t offset;
	size_t asked, len;
	bool has_data;
	uint8_t data[];
};

static void finish_read(struct read *read, const struct client_result *outcome)
{
	struct client_result result = { .err = outcome->err, .status = outcome->status };
	if (!result.err) {
		result.data = slice_of(read->data, read->len);
		result.eof = read->len < read->asked;
	}
	read->waiter.done(read->waiter.arg, &result);
	owned_free(read);
}

static void on_data(void *arg, const struct client_result *result);

static void on_size(void *arg, const struct client_result *result)
{
	struct read *read = arg;
	if (!result->err) {
		uint64_t size = read->file->inode->size = result->attrs.size;
		read->len = size > read->offset ? MIN(read->len, size - read->offset) : 0;
	}
	if (result->err || read->has_data || read->len == 0)
		finish_read(read, result);
	else
		io_read(read->file, read->offset, read->data, read->len,
			(struct waiter){ on_data, read });
}

static void ask_size(void *arg, const struct client_result *flushed UNUSED)
{
	struct read *read = arg;
	client_getattr(read->file->client, &read->file->inode->handle, on_size, read);
}

static void refresh_size(struct read *read)
{
	io_flush(read->file->inode, FLUSH_KEEP_LAYOUTS, (struct waiter){ ask_size, read });
}

static void on_data(void *arg, const struct client_result *result)
{
	struct read *read = arg;
	read->has_data = true;
	if (!result->err && result->eof)
		refresh_size(read);
	else
		finish_read(read, result);
}

void client_read(struct client_file *file, uint64_t offset, size_t len, client_done *done,
		 void *arg)
{
	if (len == 0 || len > CLIENT_MAX_READ_BYTES || offset > INT64_MAX) {
		client_finish_later(file->client, (struct waiter){ done, arg },
				    len ? PT_ERR_INVALID : PT_OK);
		return;
	}
	struct read *read = owned_new(file->client, sizeof(*read) + len, NULL);
	read->file = file;
	read->waiter = (struct waiter){ done, arg };
	read->offset = offset;
	read->asked = read->len = len;
	if (offset + len > file->inode->size)
		refresh_size(read);
	else
		io_read(file, offset, read->data, len, (struct waiter){ on_data, read });
}
