/* transfer.c: one READ, WRITE or COMMIT, on a segment's mirrors or through the metadata server. */
#include "client/inode.h"
#include "rpc/nfs3.h"

struct leg {
	struct transfer *transfer;
	uint32_t mirror;
};

struct transfer {
	struct transfer_request request;
	struct inode *inode;
	struct transfer_outcome outcome;
	struct rpc_cred relay_cred;
	unsigned legs_left;
	struct leg legs[MAX_MIRRORS];
};

static void finish(struct transfer *transfer)
{
	const struct transfer_request *request = &transfer->request;
	const struct transfer_outcome *outcome = &transfer->outcome;
	struct client_stats *stats = &transfer->inode->client->stats;
	uint64_t moved = outcome->err || outcome->retry ? 0 : outcome->count;
	if (request->op == OP_READ)
		*(request->segment ? &stats->ds_bytes_read : &stats->mds_bytes_read) += moved;
	else
		*(request->segment ? &stats->ds_bytes_written : &stats->mds_bytes_written) += moved;
	if (request->op == OP_WRITE && request->segment)
		stats->copy_bytes_written += moved * request->segment->mirror_count;
	request->done(request->arg, outcome);
	owned_free(transfer);
}

/* The ends of the results are the same in NFS 3 and 4. */
static bool take_result(struct transfer *transfer, struct reader *in, uint32_t mirror)
{
	struct transfer_outcome *outcome = &transfer->outcome;
	if (transfer->request.op == OP_READ) {
		bool eof = read_u32(in);
		struct slice data = codec_read_opaque(in, transfer->request.len);
		if (in->failed)
			return false;
		memcpy(transfer->request.data, data.data, data.len);
		outcome->count = (uint32_t)data.len;
		outcome->eof = eof;
		return true;
	}
	if (transfer->request.op == OP_WRITE) {
		uint32_t count = read_u32(in);
		outcome->count = MIN(outcome->count, count);
		outcome->stable &= read_u32(in) == FILE_SYNC4;
	}
	outcome->verifiers[mirror] = read_u64(in);
	return !in->failed;
}

static void on_mds_reply(void *arg, struct compound_reply *reply)
{
	struct transfer *transfer = arg;
	if (!reply_next_handle(reply) || !reply_next(reply, transfer->request.op) ||
	    !reply_check(reply, take_result(transfer, &reply->in, 0))) {
		transfer->inode->client->stats.state_lost +=
			client_status_is_lost_state(reply->status);
		transfer->outcome.err = reply->err;
		transfer->outcome.status = reply->status;
	}
	finish(transfer);
}

static void send_to_mds(struct transfer *transfer)
{
	const struct transfer_request *request = &transfer->request;
	struct compound compound = { 0 };
	compound_put_handle(&compound, &transfer->inode->handle);
	if (request->op == OP_READ)
		COMPOUND_ADD(&compound, READ, request->file->stateid, request->offset,
			     request->len);
	else if (request->op == OP_WRITE)
		COMPOUND_ADD(&compound, WRITE, request->file->stateid, request->offset, UNSTABLE4,
			     { request->len, (char *)request->data });
	else
		COMPOUND_ADD(&compound, COMMIT, .offset = 0, .count = 0);
	client_call(transfer->inode->client, &compound, on_mds_reply, transfer);
}

static nfsstat4 status_of_nfs3(uint32_t status)
{
	switch (status) {
	case NFS3ERR_PERM:
	case NFS3ERR_ACCES:
	case NFS3ERR_FBIG:
	case NFS3ERR_NOSPC:
	case NFS3ERR_ROFS:
	case NFS3ERR_DQUOT:
	case NFS3ERR_STALE:
	case NFS3ERR_BADHANDLE:
	case NFS3ERR_JUKEBOX:
		return (nfsstat4)status; /* NFS 4 kept these numbers. */
	default:
		return NFS4ERR_IO;
	}
}

static nfsstat4 take_ds_reply(const struct leg *leg, pt_err err, struct slice results)
{
	if (err)
		return err == PT_ERR_ACCESS ? NFS4ERR_ACCESS : NFS4ERR_NXIO;
	struct reader in = reader_of(results);
	uint32_t status = read_u32(&in);
	if (status != NFS3_OK)
		return status_of_nfs3(status);
	post_op_attr after;
	wcc_data change;
	bool is_read = leg->transfer->request.op == OP_READ;
	if (is_read ? !XDR_TAKE(&in.rest, post_op_attr, &after)
		    : !XDR_TAKE(&in.rest, wcc_data, &change))
		return NFS4ERR_IO;
	if (is_read)
		read_u32(&in); /* The count, which the data repeats. */
	return take_result(leg->transfer, &in, leg->mirror) ? NFS4_OK : NFS4ERR_IO;
}

static void send_to_mirror(struct transfer *transfer, uint32_t index);

/* Returns false if no mirror is left to read from. */
static bool read_from_next_mirror(struct transfer *transfer, uint32_t first)
{
	const struct segment *segment = transfer->request.segment;
	for (uint32_t i = first; i < segment->mirror_count; i++) {
		if (!segment->mirrors[i].error && !device_is_relay(segment->mirrors[i].device)) {
			send_to_mirror(transfer, i);
			return true;
		}
	}
	return false;
}

static void end_leg(struct leg *leg, pt_err err, nfsstat4 status)
{
	struct transfer *transfer = leg->transfer;
	struct segment *segment = transfer->request.segment;
	nfs_opnum4 op = transfer->request.op;
	transfer->legs_left--;
	if (status == NFS4ERR_DELAY) {
		transfer->outcome.retry = true;
	} else if (status != NFS4_OK && client_is_direct(transfer->inode->client)) {
		transfer->outcome.err = err ? err : client_error_of(status);
		transfer->outcome.status = status;
	} else if (status != NFS4_OK) {
		segment_note_error(transfer->inode, &segment->mirrors[leg->mirror], status, op);
		/* ACCES is a fence: the layout is over, and the other mirrors may be out of date.
		 */
		if (op == OP_READ && status != NFS4ERR_ACCESS &&
		    read_from_next_mirror(transfer, leg->mirror + 1))
			return;
		transfer->outcome.retry = true;
		segment_fail(transfer->inode, segment);
	}
	if (transfer->legs_left == 0)
		finish(transfer);
}

static void on_ds_reply(void *leg, pt_err err, struct slice results)
{
	end_leg(leg, err, take_ds_reply(leg, err, results));
}

/* It syncs every write, so it has no part in a COMMIT, and no verifier. */
static void on_relay_reply(void *leg, struct compound_reply *reply)
{
	bool written = reply_next_handle(reply) && reply_next(reply, OP_WRITE);
	end_leg(leg, PT_OK, written ? NFS4_OK : reply->status ? reply->status : NFS4ERR_NXIO);
}

static void send_to_relay(struct transfer *transfer, uint32_t index)
{
	const struct transfer_request *request = &transfer->request;
	const struct mirror *mirror = &request->segment->mirrors[index];
	transfer->relay_cred = (struct rpc_cred){ .flavor = RPC_FLAVOR_SYS,
						  .uid = mirror->uid,
						  .gid = mirror->gid };
	struct compound compound = { .cred = &transfer->relay_cred };
	compound_put_handle(&compound, &mirror->handle);
	COMPOUND_ADD(&compound, WRITE, { 0 }, request->offset, UNSTABLE4,
		     { request->len, (char *)request->data });
	transfer->legs[index] = (struct leg){ transfer, index };
	transfer->legs_left++;
	client_call(transfer->inode->client, &compound, on_relay_reply, &transfer->legs[index]);
}

static void send_to_mirror(struct transfer *transfer, uint32_t index)
{
	const struct transfer_request *request = &transfer->request;
	const struct mirror *mirror = &request->segment->mirrors[index];
	struct buf *args = &transfer->inode->client->message;
	args->len = 0;
	codec_put_opaque(args, slice_of(mirror->handle.bytes, mirror->handle.len));
	buf_put_u64(args, request->offset);
	buf_put_u32(args, request->len);
	uint32_t procedure = request->op == OP_READ ? NFSPROC3_READ : NFSPROC3_COMMIT;
	struct slice data = slice_of("", 0);
	if (request->op == OP_WRITE) {
		procedure = NFSPROC3_WRITE;
		buf_put_u32(args, UNSTABLE);
		buf_put_u32(args, request->len);
		data = slice_of(request->data, request->len);
	}
	transfer->legs[index] = (struct leg){ transfer, index };
	transfer->legs_left++;
	device_call(mirror, procedure, buf_slice(args), data, on_ds_reply, &transfer->legs[index]);
}

void transfer_start(const struct transfer_request *request)
{
	struct transfer *transfer = owned_new(request->file->client, sizeof(*transfer), NULL);
	transfer->request = *request;
	transfer->inode = request->file->inode;
	transfer->outcome = (struct transfer_outcome){ .count = request->len, .stable = true };
	if (!request->segment) {
		send_to_mds(transfer);
	} else if (request->op != OP_READ) {
		for (uint32_t i = 0; i < request->segment->mirror_count; i++)
			if (!device_is_relay(request->segment->mirrors[i].device))
				send_to_mirror(transfer, i);
			else if (request->op == OP_WRITE)
				send_to_relay(transfer, i);
	} else if (!read_from_next_mirror(transfer, 0)) {
		send_to_mirror(transfer, 0);
	}
}
