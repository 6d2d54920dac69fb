#include "tests/sim/cluster/raw.h"

#include "client/private.h"
#include "tests/sim/cluster/fiber.h"

struct buf raw_request(const struct user *user, uint32_t sequence, struct compound *compound)
{
	struct buf out = { 0 };
	SEQUENCE4args args = { .sa_sequenceid = sequence,
			       .sa_slotid = SPARE_SLOT,
			       .sa_highest_slotid = SPARE_SLOT,
			       .sa_cachethis = compound->first_change != 0 };
	memcpy(args.sa_sessionid, user->client->session, sizeof(sessionid4));
	buf_put_u32(&out, 0); /* An empty tag. */
	buf_put_u32(&out, 1); /* The minor version. */
	buf_put_u32(&out, 1 + compound->op_count);
	buf_put_u32(&out, OP_SEQUENCE);
	XDR_PUT(&out, SEQUENCE4args, &args);
	buf_put(&out, compound->ops.data, compound->ops.len);
	buf_free(&compound->ops);
	*compound = (struct compound){ 0 };
	return out;
}

static void answered(void *arg, pt_err err, struct slice results)
{
	struct raw_call *call = arg;
	call->done = true;
	call->err = err;
	if (err == PT_OK) {
		call->status = load_u32(results.data);
		buf_put(&call->reply, results.data, results.len);
	}
}

static void failed(void *call UNUSED, pt_err cause UNUSED)
{
}

void raw_connect(struct raw_call *call, const struct mds_host *node)
{
	static const struct rpc_handlers handlers = { .failed = failed };
	struct address address = sim_host_address(node->host, NFS_PORT);
	*call = (struct raw_call){ .cred.flavor = RPC_FLAVOR_SYS, .status = NFS4ERR_IO };
	call->conn = rpc_connect(sim_host_env(cluster.director), &address, 0,
				 CLIENT_MAX_RECORD_BYTES, &handlers, call);
}

void raw_send(struct raw_call *call, struct slice request, uint64_t timeout_ms)
{
	rpc_send(call->conn,
		 &(struct rpc_call){ .program = NFS4_PROGRAM,
				     .version = NFS_V4,
				     .procedure = NFSPROC4_COMPOUND,
				     .cred = call->cred,
				     .args = request },
		 timeout_ms, answered, call);
}

void raw_release(struct raw_call *call)
{
	rpc_close(call->conn);
	buf_free(&call->reply);
}

/* Under other ids it would be a false retry, and cost the user's session if it came first. */
struct duplicate {
	struct rpc_cred cred;
	struct buf request;
};

static void repeat(void *arg)
{
	struct duplicate *duplicate = arg;
	sleep_ms(random_below(chance(50) ? 10 : 3000));
	const struct mds_host *leader = cluster_leader();
	if (leader) {
		struct raw_call call;
		raw_connect(&call, leader);
		call.cred = duplicate->cred;
		raw_send(&call, buf_slice(&duplicate->request), 1000);
		wait_for(&call.done);
		raw_release(&call);
	}
	buf_free(&duplicate->request);
	free(duplicate);
}

void raw_repeat_last_request(const struct user *user)
{
	/* The client builds its calls to data servers in the same buffer. */
	const struct buf *message = &user->client->message;
	if (message->len < 16 || load_u32(message->data) != 0 ||
	    load_u32(message->data + 12) != OP_SEQUENCE)
		return;
	struct duplicate *duplicate = mem_zalloc(sizeof(*duplicate));
	duplicate->cred = user->client->message_cred;
	buf_put(&duplicate->request, message->data, message->len);
	fiber_spawn(repeat, duplicate);
}
