/* device.c: data servers: their addresses, and one connection to each. */
#include "client/inode.h"
#include "rpc/nfs3.h"

/* A connection that is given up lives on until its calls have ended. */
struct channel {
	struct device *device;
	struct rpc_conn *conn;
	unsigned calls;
};

struct device {
	struct client *client;
	deviceid4 id;
	bool current;  /* Cleared when it cannot be reached, since it may have moved. */
	bool is_relay; /* The metadata server itself, which only a test that poses as Linux meets.
			*/
	struct address address;
	uint32_t read_bytes, write_bytes;
	struct channel *channel;
};

struct device_call {
	struct channel *channel;
	rpc_done *done;
	void *arg;
};

struct device_query {
	struct inode *inode;
	struct segment *segment;
	struct mirror *mirror;
};

static struct slice key_of(const char *id)
{
	return slice_of(id, sizeof(deviceid4));
}

static void release_device(void *memory)
{
	struct device *device = memory;
	map_remove(&device->client->devices, key_of(device->id));
}

static void release_channel(void *memory)
{
	rpc_close(((struct channel *)memory)->conn);
}

static void give_up_channel(struct channel *channel)
{
	if (channel->device->channel == channel)
		channel->device->channel = NULL;
	if (channel->calls == 0)
		owned_free(channel);
}

static void on_channel_failed(void *arg, pt_err cause UNUSED)
{
	give_up_channel(arg);
}

static void on_call_done(void *arg, pt_err err, struct slice results)
{
	struct device_call call = *(struct device_call *)arg;
	struct device *device = call.channel->device;
	owned_free(arg);
	call.done(call.arg, err, results);
	call.channel->calls--;
	bool lost =
		err == PT_ERR_TIMEOUT || err == PT_ERR_UNREACHABLE || err == PT_ERR_DISCONNECTED;
	if (lost)
		device->current = false;
	if (lost || device->channel != call.channel)
		give_up_channel(call.channel);
}

void device_call(const struct mirror *mirror, uint32_t procedure, struct slice args,
		 struct slice tail, rpc_done *done, void *arg)
{
	static const struct rpc_handlers handlers = { .failed = on_channel_failed };
	struct device *device = mirror->device;
	struct client *client = device->client;
	if (!device->channel) {
		device->channel = owned_new(client, sizeof(*device->channel), release_channel);
		device->channel->device = device;
		device->channel->conn =
			rpc_connect(client->env, &device->address, ENV_CONNECT_LOW_PORT,
				    CLIENT_MAX_RECORD_BYTES, &handlers, device->channel);
	}
	struct device_call *call = owned_new(client, sizeof(*call), NULL);
	*call = (struct device_call){ device->channel, done, arg };
	device->channel->calls++;
	struct rpc_call rpc = {
		.program = NFS_PROGRAM,
		.version = NFS_V3,
		.procedure = procedure,
		.cred = { .flavor = RPC_FLAVOR_SYS, .uid = mirror->uid, .gid = mirror->gid },
		.args = args,
		.tail = tail
	};
	rpc_send(device->channel->conn, &rpc, client->options.data_timeout_ms, on_call_done, call);
}

uint32_t device_io_bytes(const struct device *device, bool write)
{
	return write ? device->write_bytes : device->read_bytes;
}

bool device_is_relay(const struct device *device)
{
	return device->is_relay;
}

static uint32_t usable_io_bytes(uint32_t offered)
{
	return (uint32_t)(offered < KIB ? 4 * KIB : MIN(offered, CLIENT_IO_BYTES));
}

static struct device *note_device(struct client *client, const char *id,
				  const struct address *address, uint32_t read_bytes,
				  uint32_t write_bytes)
{
	struct device *device = map_get(&client->devices, key_of(id));
	if (!device) {
		device = owned_new(client, sizeof(*device), release_device);
		device->client = client;
		memcpy(device->id, id, sizeof(deviceid4));
		map_put(&client->devices, key_of(id), device);
	}
	device->current = true;
	device->address = *address;
	device->read_bytes = usable_io_bytes(read_bytes);
	device->write_bytes = usable_io_bytes(write_bytes);
	return device;
}

struct device *device_direct(struct client *client, const struct address *address,
			     uint32_t read_bytes, uint32_t write_bytes)
{
	static const deviceid4 only_id;
	return note_device(client, only_id, address, read_bytes, write_bytes);
}

static bool pick_address(const ff_device_addr4 *flex, struct address *address)
{
	for (u_int i = 0; i < flex->ffda_netaddrs.multipath_list4_len; i++) {
		const netaddr4 *path = &flex->ffda_netaddrs.multipath_list4_val[i];
		if (strncmp(path->na_r_netid, "tcp", 3) == 0 &&
		    address_parse_universal(path->na_r_addr, address))
			return true;
	}
	return false;
}

static bool learn_device(struct client *client, const char *id, const device_addr4 *from)
{
	struct slice body =
		slice_of(from->da_addr_body.da_addr_body_val, from->da_addr_body.da_addr_body_len);
	ff_device_addr4 flex;
	if (!XDR_TAKE(&body, ff_device_addr4, &flex))
		return false;
	const ff_device_versions4 *version = flex.ffda_versions.ffda_versions_val;
	struct address address;
	bool usable = flex.ffda_versions.ffda_versions_len > 0 && pick_address(&flex, &address);
	bool is_relay = usable && version->ffdv_version == NFS_V4 && client->options.implementation;
	usable = usable && (version->ffdv_version == NFS_V3 || is_relay);
	if (usable)
		note_device(client, id, &address, version->ffdv_rsize, version->ffdv_wsize)
			->is_relay = is_relay;
	XDR_RELEASE(ff_device_addr4, &flex);
	return usable;
}

static void on_device_info(void *arg, struct compound_reply *reply)
{
	struct device_query *query = arg;
	struct inode *inode = query->inode;
	GETDEVICEINFO4resok ok;
	bool learned = REPLY_TAKE(reply, GETDEVICEINFO, GETDEVICEINFO4resok, &ok);
	if (learned) {
		learned =
			learn_device(inode->client, query->mirror->device_id, &ok.gdir_device_addr);
		XDR_RELEASE(GETDEVICEINFO4resok, &ok);
	}
	if (learned) {
		query->mirror->device =
			map_get(&inode->client->devices, key_of(query->mirror->device_id));
	} else {
		segment_note_error(inode, query->mirror, NFS4ERR_NXIO, OP_GETDEVICEINFO);
		segment_fail(inode, query->segment);
	}
	inode->layout_busy = false;
	inode_wake(inode);
	owned_free(query);
}

static void ask_device_info(struct inode *inode, struct segment *segment, struct mirror *mirror)
{
	struct device_query *query = owned_new(inode->client, sizeof(*query), NULL);
	*query = (struct device_query){ inode, segment, mirror };
	GETDEVICEINFO4args args = { .gdia_layout_type = LAYOUT4_FLEX_FILES,
				    .gdia_maxcount = 16 * KIB };
	memcpy(args.gdia_device_id, mirror->device_id, sizeof(deviceid4));
	struct compound compound = { 0 };
	XDR_PUT(compound_op(&compound, OP_GETDEVICEINFO), GETDEVICEINFO4args, &args);
	inode->layout_busy = true;
	client_call(inode->client, &compound, on_device_info, query);
}

bool devices_resolve(struct inode *inode, struct segment *segment)
{
	for (uint32_t i = 0; i < segment->mirror_count; i++) {
		struct mirror *mirror = &segment->mirrors[i];
		if (mirror->device)
			continue;
		struct device *device = map_get(&inode->client->devices, key_of(mirror->device_id));
		if (!device || !device->current) {
			if (!inode->layout_busy)
				ask_device_info(inode, segment, mirror);
			return false;
		}
		mirror->device = device;
	}
	return true;
}
