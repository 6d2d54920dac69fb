/* layout.c: gets, commits and returns a file's Flex Files layouts (RFC 8435). */
#include "client/inode.h"
#include "rpc/nfs3.h"

#define PAGE_BYTES (4 * KIB)
#define MAX_SEGMENTS 64
#define MAX_RETURN_TRIES 8
#define UNAVAILABLE_MS 5000

struct layout_ask {
	struct inode *inode;
	struct piece *asker;
	uint64_t offset;
	bool write, used_layout_stateid;
};

bool layout_is_wanted(const struct inode *inode)
{
	const struct client *client = inode->client;
	return client->has_pnfs && !client->options.no_layouts &&
	       env_now_ms(client->env) >= inode->no_layouts_until_ms;
}

/* A writable segment is preferred for reads too: it is where our own writes went. */
struct segment *layout_find(const struct inode *inode, uint64_t offset, bool write)
{
	struct segment *read_only = NULL;
	for (struct segment *segment = inode->segments; segment; segment = segment->next) {
		if (segment->failed || offset < segment->offset || offset >= segment->end)
			continue;
		if (segment->writable && (write || segment->readable))
			return segment;
		if (!segment->writable && !write && !read_only)
			read_only = segment;
	}
	return read_only;
}

void layout_drop_segments(struct inode *inode)
{
	for (struct segment *segment; (segment = inode->segments);) {
		inode->segments = segment->next;
		free(segment);
	}
	inode->segment_count = 0;
}

static void start_return(struct inode *inode)
{
	inode->must_return = true;
	inode_wake(inode);
}

void segment_note_error(struct inode *inode, struct mirror *mirror, nfsstat4 status, nfs_opnum4 op)
{
	inode->client->stats.data_server_errors++;
	if (mirror->error)
		return;
	mirror->error = status;
	mirror->error_op = op;
}

void segment_fail(struct inode *inode, struct segment *segment)
{
	segment->failed = true;
	inode_note_setback(inode);
	start_return(inode);
}

static bool is_held(const struct inode *inode, const stateid4 *stateid)
{
	return inode->has_layout &&
	       memcmp(stateid->other, inode->layout_stateid.other, NFS4_OTHER_SIZE) == 0;
}

/* Replies and recalls may cross, so the number only goes forward. */
static void adopt_stateid(struct inode *inode, const stateid4 *stateid)
{
	if (!is_held(inode, stateid) || (int32_t)(stateid->seqid - inode->layout_stateid.seqid) > 0)
		inode->layout_stateid = *stateid;
	inode->has_layout = true;
}

static bool parse_id(const utf8string *text, uint32_t *id)
{
	uint64_t number = 0;
	for (u_int i = 0; i < text->utf8string_len; i++) {
		unsigned digit = (unsigned)text->utf8string_val[i] - '0';
		number = number * 10 + digit;
		if (digit > 9 || number > UINT32_MAX)
			return false;
	}
	*id = (uint32_t)number;
	return text->utf8string_len > 0;
}

static bool parse_mirror(const ff_mirror4 *from, struct mirror *mirror)
{
	const ff_data_server4 *server = from->ffm_data_servers.ffm_data_servers_val;
	if (from->ffm_data_servers.ffm_data_servers_len != 1 ||
	    server->ffds_fh_vers.ffds_fh_vers_len == 0)
		return false;
	memcpy(mirror->device_id, server->ffds_deviceid, sizeof(deviceid4));
	mirror->handle = client_handle_of(server->ffds_fh_vers.ffds_fh_vers_val);
	return mirror->handle.len <= NFS3_FHSIZE && parse_id(&server->ffds_user, &mirror->uid) &&
	       parse_id(&server->ffds_group, &mirror->gid);
}

/* The fault of Linux before 6.17: I/O for the range above goes to this one's data files. */
static void merge_blindly(const struct inode *inode, struct segment *segment)
{
	for (const struct segment *held = inode->segments; held; held = held->next)
		if (held->writable == segment->writable && held->offset == segment->end)
			segment->end = held->end;
}

static bool add_segment(struct inode *inode, const layout4 *layout)
{
	const layout_content4 *content = &layout->lo_content;
	struct slice body =
		slice_of(content->loc_body.loc_body_val, content->loc_body.loc_body_len);
	ff_layout4 flex;
	if (content->loc_type != LAYOUT4_FLEX_FILES || !XDR_TAKE(&body, ff_layout4, &flex))
		return false;
	uint32_t count = flex.ffl_mirrors.ffl_mirrors_len;
	struct segment *segment = mem_zalloc(sizeof(*segment) + count * sizeof(struct mirror));
	segment->offset = layout->lo_offset;
	segment->end = layout->lo_offset + MIN(layout->lo_length, UINT64_MAX - layout->lo_offset);
	segment->writable = layout->lo_iomode == LAYOUTIOMODE4_RW;
	segment->readable = !(flex.ffl_flags & FF_FLAGS_NO_READ_IO);
	segment->mirror_count = count;
	bool valid = count > 0 && count <= MAX_MIRRORS;
	for (uint32_t i = 0; valid && i < count; i++)
		valid = parse_mirror(&flex.ffl_mirrors.ffl_mirrors_val[i], &segment->mirrors[i]);
	XDR_RELEASE(ff_layout4, &flex);
	if (!valid) {
		free(segment);
		return false;
	}
	if (inode->client->options.merges_blindly)
		merge_blindly(inode, segment);
	segment->next = inode->segments;
	inode->segments = segment;
	inode->segment_count++;
	inode->client->stats.layouts_granted++;
	return true;
}

bool layout_take(struct inode *inode, struct compound_reply *reply)
{
	LAYOUTGET4resok ok;
	if (!REPLY_TAKE(reply, LAYOUTGET, LAYOUTGET4resok, &ok))
		return false;
	adopt_stateid(inode, &ok.logr_stateid);
	bool valid = ok.logr_layout.logr_layout_len > 0 &&
		     add_segment(inode, ok.logr_layout.logr_layout_val);
	XDR_RELEASE(LAYOUTGET4resok, &ok);
	return reply_check(reply, valid);
}

void layout_put_get(struct compound *compound, const stateid4 *stateid, uint64_t offset,
		    uint64_t length, bool write)
{
	COMPOUND_ADD(compound, LAYOUTGET, .loga_layout_type = LAYOUT4_FLEX_FILES,
		     .loga_iomode = write ? LAYOUTIOMODE4_RW : LAYOUTIOMODE4_READ,
		     .loga_offset = offset, .loga_length = length, .loga_minlength = PAGE_BYTES,
		     .loga_stateid = *stateid, .loga_maxcount = PAGE_BYTES);
}

static void forget_layout(struct inode *inode)
{
	for (struct segment *segment = inode->segments; segment; segment = segment->next)
		segment->failed = true;
	inode->has_layout = false;
	start_return(inode);
}

static void handle_refusal(const struct layout_ask *ask, const struct compound_reply *reply)
{
	struct inode *inode = ask->inode;
	nfsstat4 status = reply->status;
	if (client_status_is_transient(status) || status == NFS4ERR_OLD_STATEID) {
		inode->client->stats.delays++;
		inode_note_setback(inode);
	} else if (client_status_is_lost_state(status) && ask->used_layout_stateid) {
		forget_layout(inode);
	} else if (status == NFS4ERR_BADLAYOUT) {
		io_refuse(ask->asker, PT_OK, status);
	} else if (status == NFS4ERR_LAYOUTUNAVAILABLE || status == NFS4ERR_UNKNOWN_LAYOUTTYPE ||
		   status == NFS4ERR_NOTSUPP) {
		inode->no_layouts_until_ms = env_now_ms(inode->client->env) + UNAVAILABLE_MS;
	} else {
		inode->client->stats.state_lost += client_status_is_lost_state(status);
		io_refuse(ask->asker, reply->err, status);
	}
}

static void end_operation(struct inode *inode)
{
	inode->layout_busy = false;
	inode_wake(inode);
}

static void on_granted(void *arg, struct compound_reply *reply)
{
	struct layout_ask *ask = arg;
	end_operation(ask->inode);
	if (!reply_next_handle(reply) || !layout_take(ask->inode, reply) ||
	    !reply_check(reply, layout_find(ask->inode, ask->offset, ask->write) != NULL))
		handle_refusal(ask, reply);
	owned_free(ask);
}

void layout_get(struct client_file *file, uint64_t offset, bool write, struct piece *asker)
{
	struct inode *inode = file->inode;
	if (inode->segment_count >= MAX_SEGMENTS) {
		start_return(inode);
		return;
	}
	struct layout_ask *ask = owned_new(inode->client, sizeof(*ask), NULL);
	*ask = (struct layout_ask){ inode, asker, offset, write, inode->has_layout };
	/* The pump retries, since we may have to return a layout in between. */
	struct compound compound = { .no_retry = true };
	compound_put_handle(&compound, &inode->handle);
	layout_put_get(&compound, inode->has_layout ? &inode->layout_stateid : &file->stateid,
		       offset - offset % PAGE_BYTES, PAGE_BYTES, write);
	inode->layout_busy = true;
	client_call(inode->client, &compound, on_granted, ask);
}

static void on_layout_committed(void *arg, struct compound_reply *reply)
{
	struct inode *inode = arg;
	end_operation(inode);
	/* A server that has taken the layout away reads the size from the data servers. */
	if (client_status_is_lost_state(reply->status))
		forget_layout(inode);
	else if (reply->status == NFS4ERR_BADLAYOUT || reply->status == NFS4ERR_OLD_STATEID)
		start_return(inode);
	else if (reply->err)
		inode_note_write_error(inode, reply->err, reply->status);
}

void layout_commit(struct inode *inode)
{
	uint64_t end = inode->durable_end;
	inode->durable_end = 0;
	if (!inode->has_layout) {
		inode_wake(inode);
		return;
	}
	struct compound compound = { 0 };
	compound_put_handle(&compound, &inode->handle);
	COMPOUND_ADD(&compound, LAYOUTCOMMIT, .loca_length = end,
		     .loca_stateid = inode->layout_stateid,
		     .loca_last_write_offset = { true, { end - 1 } },
		     .loca_layoutupdate.lou_type = LAYOUT4_FLEX_FILES);
	inode->layout_busy = true;
	client_call(inode->client, &compound, on_layout_committed, inode);
}

/* Appends an ff_layoutreturn4. */
static void put_error_report(struct buf *out, const struct inode *inode)
{
	uint32_t count = 0;
	buf_put_u32(out, 0);
	for (const struct segment *segment = inode->segments; segment; segment = segment->next) {
		for (uint32_t i = 0; i < segment->mirror_count && count < MAX_MIRRORS; i++) {
			const struct mirror *mirror = &segment->mirrors[i];
			if (!mirror->error)
				continue;
			device_error4 error = { .de_status = mirror->error,
						.de_opnum = mirror->error_op };
			memcpy(error.de_deviceid, mirror->device_id, sizeof(deviceid4));
			ff_ioerr4 report = { segment->offset,
					     segment->end - segment->offset,
					     inode->layout_stateid,
					     { 1, &error } };
			XDR_PUT(out, ff_ioerr4, &report);
			store_u32(out->data, ++count);
		}
	}
	buf_put_u32(out, 0); /* No statistics. */
}

static void finish_return(struct inode *inode)
{
	layout_drop_segments(inode);
	inode->has_layout = inode->must_return = false;
	inode->return_tries = 0;
	inode_wake(inode);
}

bool layout_is_clean(const struct inode *inode)
{
	return inode->has_layout && !inode->must_return && !inode->layout_busy &&
	       !inode->durable_end && !inode->transfers && TAILQ_EMPTY(&inode->pieces);
}

void layout_note_returned(struct inode *inode, nfsstat4 status)
{
	end_operation(inode);
	if (status != NFS4ERR_OLD_STATEID || ++inode->return_tries == MAX_RETURN_TRIES)
		finish_return(inode);
	else if (inode->layout_stateid.seqid == inode->returned_seqid)
		inode->layout_stateid.seqid++; /* A recall that has not reached us raised it. */
}

void layout_put_return(struct compound *compound, struct inode *inode)
{
	struct buf body = { 0 };
	put_error_report(&body, inode);
	layoutreturn_file4 whole = {
		0, NFS4_UINT64_MAX, inode->layout_stateid, { (u_int)body.len, (char *)body.data }
	};
	COMPOUND_ADD(compound, LAYOUTRETURN, .lora_layout_type = LAYOUT4_FLEX_FILES,
		     .lora_iomode = LAYOUTIOMODE4_ANY,
		     .lora_layoutreturn = { LAYOUTRETURN4_FILE, { whole } });
	buf_free(&body);
	inode->returned_seqid = inode->layout_stateid.seqid;
	inode->layout_busy = inode->must_return = true;
}

static void on_returned(void *arg, struct compound_reply *reply)
{
	layout_note_returned(arg, reply->status);
}

void layout_give_back(struct inode *inode)
{
	if (!inode->has_layout) {
		finish_return(inode);
		return;
	}
	struct compound compound = { 0 };
	compound_put_handle(&compound, &inode->handle);
	layout_put_return(&compound, inode);
	client_call(inode->client, &compound, on_returned, inode);
}

void layouts_return_all(struct client *client)
{
	if (client->options.ignore_recalls)
		return;
	struct map position = client->inodes;
	for (struct inode *inode; (inode = map_next(&position));)
		if (inode->has_layout)
			start_return(inode);
}

nfsstat4 layouts_answer_recall(struct client *client, const CB_LAYOUTRECALL4args *args)
{
	if (args->clora_recall.lor_recalltype != LAYOUTRECALL4_FILE) {
		layouts_return_all(client);
		return NFS4_OK;
	}
	const layoutrecall_file4 *recall = &args->clora_recall.layoutrecall4_u.lor_layout;
	struct client_handle handle = client_handle_of(&recall->lor_fh);
	struct inode *inode = inode_by_handle(client, &handle);
	/* The grant may be in a reply that has yet to reach us (RFC 8881 section 12.5.5.2). */
	if (!inode || !is_held(inode, &recall->lor_stateid))
		return (inode && inode->layout_busy) || client->layout_opens
			       ? NFS4ERR_DELAY
			       : NFS4ERR_NOMATCHING_LAYOUT;
	adopt_stateid(inode, &recall->lor_stateid);
	if (!client->options.ignore_recalls)
		start_return(inode);
	return NFS4_OK;
}
