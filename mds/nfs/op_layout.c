/* Layouts and devices (RFC 8881 sections 18.40 to 18.44, RFC 8435). */
#include "layouts/flexfiles.h"
#include "layouts/merging.h"
#include "mds/fs/handle.h"
#include "mds/fs/segment.h"
#include "mds/nfs/compound.h"
#include "mds/ops/devices.h"
#include "mds/ops/grant.h"
#include "mds/ops/sizes.h"

#define MAX_REPORTS 20
#define RETURNS_PER_STEP 16

_Static_assert(BLOB_MAX_COPIES <= FLEX_MAX_MIRRORS, "a layout names every copy");

static nfs_status check_type(layouttype4 type)
{
	return NFS_STATUS(type == LAYOUT4_FLEX_FILES ? NFS4_OK : NFS4ERR_UNKNOWN_LAYOUTTYPE);
}

/* A body goes straight into the reply, and its length is filled in afterwards. */
static size_t begin_body(struct buf *out)
{
	buf_put_u32(out, LAYOUT4_FLEX_FILES);
	buf_put_u32(out, 0);
	return out->len;
}

static void end_body(struct buf *out, size_t start)
{
	store_u32(out->data + start - 4, out->len - start);
}

struct device {
	uint64_t number;
	size_t path_count;
	struct flex_path paths[FLEX_MAX_ADDRESSES];
	struct flex_protocol protocol;
};

static bool find_device(struct compound *c, const uint8_t *id, struct device *device)
{
	struct server server;
	*device = (struct device){ .number = load_u64(id + 8) };
	if (load_u64(id) != core_cluster(c->task->core)->incarnation)
		return false;
	/* At the address that it has mounted, Linux uses the session that it has. */
	if (device->number == FLEX_RELAY_DEVICE) {
		device->paths[device->path_count++].address = c->local;
		device->protocol =
			(struct flex_protocol){ 4, c->minor_version, IO_MAX_BYTES, IO_MAX_BYTES };
		return true;
	}
	uint64_t owner = fleet_server_of(c->request.mds->fleet, device_of_variant(device->number));
	unsigned order = device_order(device->number);
	if (!server_get(c->task, owner, &server))
		return false;
	if (order)
		server.addresses.max_write_bytes =
			MIN(server.addresses.max_write_bytes, 1U << order);
	device->path_count = server_paths(&server, device->paths);
	device->protocol = (struct flex_protocol){ 3, 0, server.addresses.max_read_bytes,
						   server.addresses.max_write_bytes };
	return true;
}

nfs_status op_getdeviceinfo(struct compound *c, const GETDEVICEINFO4args *args)
{
	struct device device;
	struct client client;
	CHECK(compound_client(c, &client));
	CHECK(check_type(args->gdia_layout_type));
	if (!find_device(c, (const uint8_t *)args->gdia_device_id, &device))
		return NFS_STATUS(NFS4ERR_NOENT);
	size_t start = c->reply.len, body = begin_body(&c->reply);
	/* With a maxcount of 0 the client asks only for notifications. */
	if (args->gdia_maxcount)
		flex_encode_device(&c->reply, device.paths, device.path_count, device.protocol);
	end_body(&c->reply, body);
	size_t needed = c->reply.len - start;
	if (args->gdia_maxcount && needed > args->gdia_maxcount) {
		c->reply.len = start;
		buf_put_u32(&c->reply, needed);
		c->error_has_body = true;
		return NFS_STATUS(NFS4ERR_TOOSMALL);
	}
	/* A device never changes. But unless both notices are promised, Linux drops the device and
	 * its connection with each file's last layout. That suits the relay, which behind a load
	 * balancer moves with the leader. */
	const bitmap4 *asked = &args->gdia_notify_types;
	bool lasting = device.number != FLEX_RELAY_DEVICE;
	uint32_t granted = (lasting && asked->bitmap4_len ? asked->bitmap4_val[0] : 0) &
			   (1U << NOTIFY_DEVICEID4_CHANGE | 1U << NOTIFY_DEVICEID4_DELETE);
	device_watch(c->task, client.id, device.number, granted & 1U << NOTIFY_DEVICEID4_DELETE);
	buf_put_u32(&c->reply, granted != 0);
	if (granted)
		buf_put_u32(&c->reply, granted);
	return NFS_OK;
}

static nfs_status check_open(struct compound *c, const stateid4 *stateid, bool write)
{
	struct state state;
	/* Parallel LAYOUTGETs carry the same sequence number. */
	CHECK(stateid_resolve(c, stateid, SEQUENCE_ANY_PAST, &state));
	if (!write || (state.access & SHARE_WRITE))
		return NFS_OK;
	struct state_cursor cursor = states_scan(c->task, state.file, STATE_OPEN, state.client);
	bool may_write = false;
	while (!may_write && states_next(&cursor, &state))
		may_write = state.access & SHARE_WRITE;
	states_close(&cursor);
	return NFS_STATUS(may_write ? NFS4_OK : NFS4ERR_OPENMODE);
}

/* A length of 0 asks for whatever lies at the offset. */
static bool range_asked(const LAYOUTGET4args *args, uint64_t length, struct range *range)
{
	return range_from_length(args->loga_offset, MAX(length, 1), range);
}

static nfs_status check_layoutget(struct compound *c, const LAYOUTGET4args *args,
				  struct range *needed)
{
	bool write = args->loga_iomode == LAYOUTIOMODE4_RW;
	if (c->object->inode.type != INODE_FILE)
		return NFS_STATUS(NFS4ERR_WRONG_TYPE);
	CHECK(check_type(args->loga_layout_type));
	if (!write && args->loga_iomode != LAYOUTIOMODE4_READ)
		return NFS_STATUS(NFS4ERR_BADIOMODE);
	if (args->loga_minlength > args->loga_length ||
	    !range_asked(args, args->loga_length, needed) ||
	    !range_asked(args, args->loga_minlength, needed))
		return NFS_STATUS(NFS4ERR_INVAL);
	if (!write)
		needed->end = MIN(needed->end, c->object->inode.size);
	if (write && c->object->read_only)
		return NFS_STATUS(NFS4ERR_ROFS);
	if (write)
		CHECK(compound_check_not_rolled_back(c));
	return check_open(c, &args->loga_stateid, write);
}

static nfs_status try_later(struct compound *c)
{
	buf_put_u32(&c->reply, false); /* We will not signal when it is available. */
	c->error_has_body = true;
	return NFS_STATUS(NFS4ERR_LAYOUTTRYLATER);
}

static nfs_status put_grant(struct compound *c, const LAYOUTGET4args *args,
			    const struct grant *grant)
{
	struct flex_mirror mirrors[BLOB_MAX_COPIES];
	for (size_t i = 0; i < grant->mirror_count; i++) {
		const struct copy *copy = &grant->mirrors[i];
		mirrors[i].handle = slice_of(copy->locator.bytes, copy->locator.len);
		mirrors[i].uid = copy->ids.uid;
		mirrors[i].gid = copy->ids.gid;
		device_id_encode(
			c->task->core,
			device_variant(fleet_device_of(c->request.mds->fleet, copy->server),
				       grant->write_order),
			mirrors[i].device);
	}
	struct handle relay = handle_encode(c->object->inode.id, grant->relayed_blob);
	if (grant->relayed_blob) {
		mirrors[SURE_MIRROR].handle = slice_of(relay.bytes, HANDLE_BYTES);
		device_id_encode(c->task->core, FLEX_RELAY_DEVICE, mirrors[SURE_MIRROR].device);
	}
	buf_put_u32(&c->reply, true); /* Return on close. */
	stateid_reply(c, &grant->layout);
	size_t start = c->reply.len;
	buf_put_u32(&c->reply, 1);
	buf_put_u64(&c->reply, grant->range.start);
	buf_put_u64(&c->reply, range_length(grant->range));
	buf_put_u32(&c->reply, args->loga_iomode);
	size_t body = begin_body(&c->reply);
	flex_encode_layout(&c->reply, mirrors, grant->mirror_count, grant->no_reads);
	end_body(&c->reply, body);
	return NFS_STATUS(c->reply.len - start <= args->loga_maxcount ? NFS4_OK : NFS4ERR_TOOSMALL);
}

/* The ids in a write layout also read. */
static bool may_have_layout(const struct object *object, bool write)
{
	return access_check_io(&object->cred, &object->inode, false) == PT_OK &&
	       (!write || access_check_io(&object->cred, &object->inode, true) == PT_OK);
}

/* Linux writes through us when it cannot connect to a mirror, but for the first page, which it
 * tries under a new layout for as long as it is given one. So it does with a read that the source
 * of an import refuses. */
static bool is_out_of_reach(struct compound *c, const struct grant *grant, bool write)
{
	for (size_t i = 0; i < grant->mirror_count; i++)
		if ((write || grant->mirrors[i].foreign) &&
		    presence_is_cut_off(c->request.mds->presence, c->session.id.client,
					grant->mirrors[i].server))
			return true;
	return false;
}

static nfs_status get_layout(struct compound *c, const LAYOUTGET4args *args)
{
	struct inode *inode = &c->object->inode;
	struct client client;
	struct grant grant;
	struct range needed;
	bool write = args->loga_iomode == LAYOUTIOMODE4_RW;
	CHECK(check_layoutget(c, args, &needed));
	CHECK(compound_client(c, &client));
	/* An open outlives a change of mode, so its I/O must go on through us. Linux would fail it
	 * on NFS4ERR_ACCESS. */
	if (!may_have_layout(c->object, write))
		return c->request.speculative ? try_later(c)
					      : NFS_STATUS(NFS4ERR_LAYOUTUNAVAILABLE);
	uint32_t cleared = write ? access_bits_cleared_by_write(&c->object->cred, inode) : 0;
	/* Inside an OPEN, grant only what is free and has no effect. Linux may also discard a grant
	 * there if it holds a layout already. */
	if (c->request.speculative &&
	    (cleared || state_get_layout(c->task, inode->id, client.id, &grant.layout)))
		return try_later(c);

	pt_err err = layout_grant(&c->request, &client, inode, args->loga_offset, write, &grant);
	if (err == PT_OK && is_out_of_reach(c, &grant, write))
		err = PT_ERR_UNSUPPORTED;
	if (err != PT_OK && c->request.speculative)
		return try_later(c);
	if (err == PT_ERR_UNSUPPORTED)
		return NFS_STATUS(NFS4ERR_LAYOUTUNAVAILABLE);
	if (err == PT_ERR_CONFLICT)
		return NFS_STATUS(NFS4ERR_RECALLCONFLICT);
	/* RFC 8881 section 18.43.3. A reply has one segment, all that Linux would use of it. */
	if (err == PT_ERR_NOT_FOUND || (err == PT_OK && grant.range.end < needed.end))
		return args->loga_minlength ? NFS_STATUS(NFS4ERR_BADLAYOUT) : try_later(c);
	CHECK_ERR(err);
	if (cleared) {
		inode->mode &= ~cleared;
		inode_mark_changed(c->task, inode);
		inode_put(c->task, inode);
	}
	meter_detour(c, (struct detour_figures){ .layouts = 1 });
	return put_grant(c, args, &grant);
}

static bool would_fail_a_write_too(nfs_status status)
{
	return status.code == NFS4ERR_NOSPC || status.code == NFS4ERR_DQUOT ||
	       status.code == NFS4ERR_FBIG || status.code == NFS4ERR_IO ||
	       status.code == NFS4ERR_ROFS || status.code == NFS4ERR_STALE;
}

static bool is_pardoned(struct compound *c, const stateid4 *stateid)
{
	uint64_t client = c->session.id.client;
	struct state layout;
	return stateid_kind(stateid) == STATE_LAYOUT &&
	       !stateid_find(c->task, client, stateid, &layout) &&
	       pardon_ask(&c->server->pardons, client, stateid_number(stateid), c->started_ms,
			  env_now_ms(core_env(c->task->core)));
}

nfs_status op_layoutget(struct compound *c, const LAYOUTGET4args *args)
{
	struct client client;
	nfs_status status = get_layout(c, args);
	if (status.code == NFS4ERR_BAD_STATEID && is_pardoned(c, &args->loga_stateid))
		return NFS_STATUS(NFS4ERR_RECALLCONFLICT);
	if (args->loga_iomode != LAYOUTIOMODE4_RW || !would_fail_a_write_too(status))
		return status;
	CHECK(compound_client(c, &client));
	return client_hides_layout_errors(client.implementation) ? NFS_STATUS(NFS4ERR_BADLAYOUT)
								 : status;
}

/* The client's own idea of the size is not used: after a truncation it may be out of date. */
nfs_status op_layoutcommit(struct compound *c, const LAYOUTCOMMIT4args *args)
{
	struct inode *inode = &c->object->inode;
	struct state layout;
	CHECK(object_need_file(c->object));
	CHECK(check_type(args->loca_layoutupdate.lou_type));
	if (args->loca_reclaim)
		return NFS_STATUS(NFS4ERR_NO_GRACE);
	/* Linux shrugs off this error for a layout that was revoked, and fails fsync on others. */
	if (stateid_resolve(c, &args->loca_stateid, SEQUENCE_ANY_PAST, &layout).code != NFS4_OK ||
	    range_is_empty(layout.writable))
		return NFS_STATUS(NFS4ERR_BADLAYOUT);
	uint64_t change = inode->change;
	CHECK_ERR(sizes_refresh(&c->request, inode));
	/* A data server's clock can be too coarse to show the last write. */
	if (inode->change == change) {
		inode_mark_changed(c->task, inode);
		inode_put(c->task, inode);
	}
	buf_put_u32(&c->reply, true);
	buf_put_u64(&c->reply, inode->size);
	return NFS_OK;
}

static nfs_status resolve_layout(struct compound *c, const stateid4 *stateid,
				 enum sequence_rule rule, struct state *layout)
{
	CHECK(stateid_resolve(c, stateid, rule, layout));
	return NFS_STATUS(layout->kind == STATE_LAYOUT ? NFS4_OK : NFS4ERR_BAD_STATEID);
}

/* Call it after layout_check_report, whose calls show whether the fault is the client's alone. */
static void note_unreachable(struct compound *c, const struct flex_report *report)
{
	const struct calls *calls = &c->request.calls;
	uint64_t server = server_of_device(c->request.mds, report->unreachable_device);
	if (!server)
		return;
	meter_unreachable(c, server);
	if (report->could_not_connect && map_count(&calls->by_tag) && !calls_laggard(calls))
		presence_note_cut_off(c->request.mds->presence, c->session.id, server);
}

/* Likewise. A source need not be exported to every client, nor trust its root. */
static void note_refusing_source(struct compound *c, const struct flex_report *report)
{
	struct blob blob;
	if (report->offset <= FILE_MAX_BYTES &&
	    segment_get(c->task, &c->object->inode, report->offset, &blob) &&
	    blob.copies[0].foreign && !blob.flags && !calls_laggard(&c->request.calls))
		presence_note_cut_off(c->request.mds->presence, c->session.id,
				      blob.copies[0].server);
}

/* A write that timed out may land after its rewrite, and after later writes. Returning the layout
 * does not stop it while another writer keeps the blob's ids alive. */
static void fence_doubtful_writes(struct compound *c, const struct state *layout,
				  struct flex_report report)
{
	compound_count(c, (struct traffic){ .server_errors = 1 });
	note_unreachable(c, &report);
	note_refusing_source(c, &report);
	if (report.relay_unreachable)
		presence_note_relay_failure(c->request.mds->presence, c->session.id);
	if (!report.only_fenced && range_contains(layout->writable, report.offset))
		file_fence(c->task, layout->file,
			   (struct range){ report.offset, report.offset + 1 }, END_REVOKED);
}

nfs_status op_layouterror(struct compound *c, const LAYOUTERROR4args *args)
{
	struct state layout;
	CHECK(resolve_layout(c, &args->lea_stateid, SEQUENCE_ANY_PAST, &layout));
	CHECK_ERR(layout_check_report(&c->request, &c->object->inode, args->lea_offset));
	fence_doubtful_writes(c, &layout,
			      flex_report_of(args->lea_offset, args->lea_errors.lea_errors_val,
					     args->lea_errors.lea_errors_len));
	return NFS_OK;
}

/* The figures are advice (RFC 7862 section 15.7), and placement does not use them. */
nfs_status op_layoutstats(struct compound *c, const LAYOUTSTATS4args *args)
{
	struct state layout;
	CHECK(check_type(args->lsa_layoutupdate.lou_type));
	CHECK(resolve_layout(c, &args->lsa_stateid, SEQUENCE_ANY_PAST, &layout));
	meter_layoutstats(c, args);
	return NFS_OK;
}

static nfs_status return_file(struct compound *c, const layoutreturn_file4 *args, bool read,
			      bool write)
{
	struct state layout;
	struct range range;
	struct flex_report reports[MAX_REPORTS];
	CHECK(object_resolve(c, &c->current, c->object));
	if (!range_from_length(args->lrf_offset, args->lrf_length, &range))
		return NFS_STATUS(NFS4ERR_INVAL);
	/* Under an old number the client would keep using the segments granted since. */
	CHECK(resolve_layout(c, &args->lrf_stateid, SEQUENCE_CURRENT, &layout));
	size_t report_count =
		flex_decode_errors(XDR_SLICE(lrf_body, args->lrf_body), reports, MAX_REPORTS);
	pt_err err = PT_OK;
	for (size_t i = 0; i < report_count; i++)
		if (layout_check_report(&c->request, &c->object->inode, reports[i].offset) ==
		    PT_WAIT)
			err = PT_WAIT;
	CHECK_ERR(err);
	for (size_t i = 0; i < report_count; i++)
		fence_doubtful_writes(c, &layout, reports[i]);
	bool remains = layout_return(c->task, &layout, range, read, write, report_count > 0);
	meter_layoutreturn(c, XDR_SLICE(lrf_body, args->lrf_body), remains);
	buf_put_u32(&c->reply, remains);
	c->current.has_stateid = false;
	if (remains)
		stateid_reply(c, &layout);
	return NFS_OK;
}

/* A volume of 0 stands for all. */
static nfs_status return_many(struct compound *c, uint64_t volume, bool read, bool write)
{
	struct state layout;
	for (size_t done = 0; state_next_of_client(c->task, c->session.id.client, STATE_LAYOUT,
						   c->returned_layout, &layout) &&
			      layout.kind == STATE_LAYOUT;
	     done++) {
		if (done == RETURNS_PER_STEP)
			return nfs_status_from(task_yield(c->task));
		c->returned_layout = layout.id;
		if (!volume || layout.file.volume == volume)
			layout_return(c->task, &layout, RANGE_ALL, read, write, false);
	}
	c->returned_layout = 0;
	buf_put_u32(&c->reply, false);
	return NFS_OK;
}

nfs_status op_layoutreturn(struct compound *c, const LAYOUTRETURN4args *args)
{
	const layoutreturn4 *what = &args->lora_layoutreturn;
	bool read = args->lora_iomode != LAYOUTIOMODE4_RW,
	     write = args->lora_iomode != LAYOUTIOMODE4_READ;
	CHECK(check_type(args->lora_layout_type));
	if (args->lora_iomode < LAYOUTIOMODE4_READ || args->lora_iomode > LAYOUTIOMODE4_ANY)
		return NFS_STATUS(NFS4ERR_BADIOMODE);
	if (args->lora_reclaim)
		return NFS_STATUS(NFS4ERR_NO_GRACE);
	switch (what->lr_returntype) {
	case LAYOUTRETURN4_FILE:
		return return_file(c, &what->layoutreturn4_u.lr_layout, read, write);
	case LAYOUTRETURN4_FSID:
		CHECK(object_resolve(c, &c->current, c->object));
		return return_many(c, c->object->volume.id ? c->object->volume.id : UINT64_MAX,
				   read, write);
	case LAYOUTRETURN4_ALL:
		return return_many(c, 0, read, write);
	default:
		return NFS_STATUS(NFS4ERR_INVAL);
	}
}
