/* io.c: a file's queue of reads, writes and flushes.
 *
 * A write stays in the queue until it is durable, and is sent again if a COMMIT does not vouch for
 * it. Nothing overtakes a write that it overlaps, so a rewrite can never undo a later write. */
#include "client/inode.h"

#define MAX_TRANSFERS 8
#define MAX_UNSTABLE_BYTES (32 * MIB)
#define MAX_UNSTABLE_PIECES 128

enum piece_kind { PIECE_READ, PIECE_WRITE, PIECE_FLUSH, PIECE_LAYOUT };
enum piece_state { PIECE_QUEUED, PIECE_IN_FLIGHT, PIECE_UNSTABLE, PIECE_COMMITTING };

/* One call of the user's. It is cut into pieces at the ends of segments and of RPCs. */
struct job {
	struct waiter waiter;
	unsigned pieces, unanswered;
	pt_err err;
	nfsstat4 status;
	bool eof;
	uint8_t data[]; /* A write's. */
};

struct piece {
	TAILQ_ENTRY(piece) link;
	struct inode *inode;
	struct client_file *file;
	struct job *job;
	enum piece_kind kind;
	enum flush_kind flush;
	enum piece_state state;
	uint64_t offset, len;
	uint8_t *data;
	bool answered, through_mds;
	bool for_writing;	 /* Of a PIECE_LAYOUT. */
	struct segment *segment; /* Where it was sent; NULL for the metadata server. */
	uint64_t verifiers[MAX_MIRRORS];
};

static struct piece *piece_new(const struct piece *model)
{
	struct piece *piece = owned_new(model->inode->client, sizeof(*piece), NULL);
	*piece = *model;
	piece->job->pieces++;
	piece->job->unanswered += !piece->answered;
	return piece;
}

static void enqueue(struct piece model, struct slice data, struct waiter waiter)
{
	model.job = owned_new_unzeroed(model.inode->client, sizeof(*model.job) + data.len);
	*model.job = (struct job){ .waiter = waiter };
	if (data.len)
		model.data = memcpy(model.job->data, data.data, data.len);
	struct piece *piece = piece_new(&model);
	TAILQ_INSERT_TAIL(&model.inode->pieces, piece, link);
	inode_wake(model.inode);
}

void io_read(struct client_file *file, uint64_t offset, uint8_t *out, size_t len,
	     struct waiter waiter)
{
	struct piece piece = {
		.inode = file->inode, .file = file, .kind = PIECE_READ, .offset = offset, .len = len
	};
	piece.data = out;
	enqueue(piece, slice_of("", 0), waiter);
}

void io_write(struct client_file *file, uint64_t offset, struct slice data, struct waiter waiter)
{
	file->inode->size = MAX(file->inode->size, offset + data.len);
	struct piece piece = { .inode = file->inode,
			       .file = file,
			       .kind = PIECE_WRITE,
			       .offset = offset,
			       .len = data.len };
	enqueue(piece, data, waiter);
}

void io_flush(struct inode *inode, enum flush_kind kind, struct waiter waiter)
{
	struct piece piece = { .inode = inode, .kind = PIECE_FLUSH, .flush = kind };
	enqueue(piece, slice_of("", 0), waiter);
}

void client_get_layout(struct client_file *file, uint64_t offset, bool write, client_done *done,
		       void *arg)
{
	struct piece piece = { .inode = file->inode,
			       .file = file,
			       .kind = PIECE_LAYOUT,
			       .offset = offset,
			       .for_writing = write };
	enqueue(piece, slice_of("", 0), (struct waiter){ done, arg });
}

/* Leaves `piece` at most `len` bytes, and queues the rest behind it. */
static void cut(struct piece *piece, uint64_t len)
{
	if (len >= piece->len)
		return;
	struct piece *rest = piece_new(piece);
	rest->state = PIECE_QUEUED;
	rest->through_mds = false;
	rest->offset += len;
	rest->data += len;
	rest->len -= len;
	piece->len = len;
	TAILQ_INSERT_AFTER(&piece->inode->pieces, piece, rest, link);
}

static void answer(struct piece *piece)
{
	struct job *job = piece->job;
	if (piece->answered)
		return;
	piece->answered = true;
	if (--job->unanswered)
		return;
	struct client_result result = { .err = job->err, .status = job->status, .eof = job->eof };
	job->waiter.done(job->waiter.arg, &result);
}

static void retire(struct piece *piece, pt_err err, nfsstat4 status)
{
	struct inode *inode = piece->inode;
	struct job *job = piece->job;
	TAILQ_REMOVE(&inode->pieces, piece, link);
	if (err) {
		job->err = err;
		job->status = status;
		if (piece->kind == PIECE_WRITE)
			inode_note_write_error(inode, err, status);
	} else if (piece->kind != PIECE_FLUSH) {
		inode_note_progress(inode);
		if (piece->kind == PIECE_WRITE && piece->segment)
			inode->durable_end = MAX(inode->durable_end, piece->offset + piece->len);
	}
	answer(piece);
	owned_free(piece);
	if (--job->pieces == 0)
		owned_free(job);
}

static void requeue(struct piece *piece)
{
	piece->inode->client->stats.rewrites += piece->kind == PIECE_WRITE;
	piece->state = PIECE_QUEUED;
	piece->through_mds = false;
	inode_note_setback(piece->inode);
}

void io_refuse(struct piece *piece, pt_err err, nfsstat4 status)
{
	if (!err)
		piece->through_mds = true;
	else
		retire(piece, err, status);
}

static void on_transferred(void *arg, const struct transfer_outcome *outcome)
{
	struct piece *piece = arg;
	piece->inode->transfers--;
	inode_wake(piece->inode);
	if (outcome->err) {
		retire(piece, outcome->err, outcome->status);
		return;
	}
	if (outcome->retry || (outcome->count == 0 && !outcome->eof)) {
		requeue(piece);
		return;
	}
	if (outcome->eof)
		piece->job->eof |= outcome->count < piece->len;
	else
		cut(piece, outcome->count);
	if (piece->kind == PIECE_READ || outcome->stable) {
		retire(piece, PT_OK, NFS4_OK);
		return;
	}
	piece->state = PIECE_UNSTABLE;
	memcpy(piece->verifiers, outcome->verifiers, sizeof(piece->verifiers));
	answer(piece);
}

/* One COMMIT runs at a time, and covers the unstable pieces of one segment. */
static void on_committed(void *arg, const struct transfer_outcome *outcome)
{
	struct inode *inode = arg;
	inode->transfers--;
	inode_wake(inode);
	for (struct piece *next, *piece = TAILQ_FIRST(&inode->pieces); piece; piece = next) {
		next = TAILQ_NEXT(piece, link);
		if (piece->state != PIECE_COMMITTING)
			continue;
		if (outcome->err)
			retire(piece, outcome->err, outcome->status);
		else if (outcome->retry || memcmp(piece->verifiers, outcome->verifiers,
						  sizeof(piece->verifiers)) != 0)
			requeue(piece);
		else
			retire(piece, PT_OK, NFS4_OK);
	}
}

/* Starts a COMMIT, and returns false if there is nothing to commit. */
static bool commit_some(struct inode *inode)
{
	struct piece *first = NULL, *piece;
	TAILQ_FOREACH(piece, &inode->pieces, link) {
		if (piece->state != PIECE_UNSTABLE)
			continue;
		if (piece->segment && piece->segment->failed) {
			requeue(piece);
			inode_wake(inode);
		} else if (!first || piece->segment == first->segment) {
			first = first ? first : piece;
			piece->state = PIECE_COMMITTING;
		}
	}
	if (!first)
		return false;
	inode->transfers++;
	transfer_start(&(struct transfer_request){ .file = first->file,
						   .segment = first->segment,
						   .op = OP_COMMIT,
						   .done = on_committed,
						   .arg = inode });
	return true;
}

static uint64_t largest_transfer(const struct piece *piece)
{
	const struct segment *segment = piece->segment;
	/* Segments are aligned to this, so what was refused a layout stays within one. */
	if (!segment)
		return MIN(piece->inode->client->mds_io_bytes,
			   CLIENT_IO_BYTES - piece->offset % CLIENT_IO_BYTES);
	uint64_t len = segment->end - piece->offset;
	for (uint32_t i = 0; i < segment->mirror_count; i++)
		len = MIN(len,
			  device_io_bytes(segment->mirrors[i].device, piece->kind == PIECE_WRITE));
	return len;
}

/* Sends the piece and returns true, or else sees to what it needs first. */
static bool send_piece(struct piece *piece)
{
	struct inode *inode = piece->inode;
	bool write = piece->kind == PIECE_WRITE;
	piece->segment = layout_find(inode, piece->offset, write);
	if (piece->segment && !devices_resolve(inode, piece->segment))
		return false;
	if (!piece->segment && !piece->through_mds && layout_is_wanted(inode)) {
		if (!inode->layout_busy)
			layout_get(piece->file, piece->offset, write, piece);
		return false;
	}
	cut(piece, largest_transfer(piece));
	piece->state = PIECE_IN_FLIGHT;
	inode->transfers++;
	transfer_start(&(struct transfer_request){ .file = piece->file,
						   .segment = piece->segment,
						   .op = write ? OP_WRITE : OP_READ,
						   .offset = piece->offset,
						   .len = (uint32_t)piece->len,
						   .data = piece->data,
						   .done = on_transferred,
						   .arg = piece });
	return true;
}

static void advance_layout(struct piece *piece)
{
	struct inode *inode = piece->inode;
	bool held = layout_find(inode, piece->offset, piece->for_writing) != NULL;
	if (held || piece->through_mds || !layout_is_wanted(inode)) {
		retire(piece, held ? PT_OK : PT_ERR_UNSUPPORTED, NFS4ERR_LAYOUTUNAVAILABLE);
		inode_wake(inode);
	} else if (!inode->layout_busy) {
		layout_get(piece->file, piece->offset, piece->for_writing, piece);
	}
}

/* Whether the pieces in front of this one must leave the queue first. */
static bool is_blocked(const struct piece *piece)
{
	const struct piece *earlier = TAILQ_FIRST(&piece->inode->pieces);
	if (piece->kind == PIECE_FLUSH)
		return earlier != piece;
	uint64_t bytes = 0, count = 0;
	for (; earlier != piece; earlier = TAILQ_NEXT(earlier, link)) {
		bool overlaps = earlier->offset < piece->offset + piece->len &&
				piece->offset < earlier->offset + earlier->len;
		if (overlaps && (earlier->kind == PIECE_WRITE || piece->kind == PIECE_WRITE))
			return true;
		bytes += earlier->len;
		count++;
	}
	return bytes >= MAX_UNSTABLE_BYTES || count >= MAX_UNSTABLE_PIECES;
}

static void advance_flush(struct piece *piece)
{
	struct inode *inode = piece->inode;
	if (inode->layout_busy)
		return;
	if (inode->durable_end && piece->flush != FLUSH_DATA_ONLY) {
		layout_commit(inode);
		return;
	}
	if (piece->flush == FLUSH_RETURN_LAYOUTS && inode->has_layout)
		inode->must_return = true;
	else
		retire(piece, inode->write_error, inode->write_status);
	inode_wake(inode);
}

static void advance_return(struct inode *inode)
{
	if (inode->transfers || inode->layout_busy || commit_some(inode))
		return;
	if (inode->durable_end)
		layout_commit(inode);
	else
		layout_give_back(inode);
}

/* Returns whether the pump may go on to the next piece. */
static bool advance(struct piece *piece)
{
	struct inode *inode = piece->inode;
	uint64_t now_ms = env_now_ms(inode->client->env);
	if (is_blocked(piece)) {
		if (inode->transfers == 0)
			commit_some(inode);
	} else if (piece->kind == PIECE_FLUSH) {
		advance_flush(piece);
	} else if (now_ms < inode->resume_ms) {
		/* Else a fence has earlier writes sent again, and this one may never get its turn.
		 */
		if (inode->transfers == 0)
			commit_some(inode);
		env_timer_start(inode->pump_timer, inode->resume_ms - now_ms);
	} else if (inode->pause_ms && !inode->layout_busy &&
		   client_waited_too_long(inode->client, inode->stalled_since_ms)) {
		retire(piece, PT_ERR_TIMEOUT, NFS4ERR_IO);
		inode_wake(inode);
	} else if (piece->kind == PIECE_LAYOUT) {
		advance_layout(piece);
	} else {
		return inode->transfers < MAX_TRANSFERS && send_piece(piece);
	}
	return false;
}

/* Commits while half of the window is still free, so that writes go on meanwhile. */
static void commit_early(struct inode *inode)
{
	uint64_t bytes = 0, count = 0;
	const struct piece *piece;
	TAILQ_FOREACH(piece, &inode->pieces, link) {
		if (piece->state == PIECE_COMMITTING)
			return;
		bytes += piece->state == PIECE_UNSTABLE ? piece->len : 0;
		count += piece->state == PIECE_UNSTABLE;
	}
	if (bytes >= MAX_UNSTABLE_BYTES / 2 || count >= MAX_UNSTABLE_PIECES / 2)
		commit_some(inode);
}

void io_pump(void *arg)
{
	struct inode *inode = arg;
	if (inode->must_return) {
		advance_return(inode);
		return;
	}
	if (TAILQ_EMPTY(&inode->pieces)) {
		inode_note_progress(inode); /* The next call starts afresh. */
		if (inode->opens == 0 && !inode->layout_busy)
			owned_free(inode);
		return;
	}
	commit_early(inode);
	struct piece *piece;
	TAILQ_FOREACH(piece, &inode->pieces, link)
		if (piece->state == PIECE_QUEUED && !advance(piece))
			break;
}
