#include "mds/nfs/operations.h"

struct op_def {
	nfs_status (*run)(struct compound *c, const union op_args *args);
	xdrproc_t codec;
	unsigned flags;
};

#define ADAPT_WITH(NAME, name, flags)                                                              \
	static nfs_status run_##name(struct compound *c, const union op_args *args)                \
	{                                                                                          \
		return op_##name(c, &args->of_##name);                                             \
	}
#define ADAPT_WITHOUT(NAME, name, flags)                                                           \
	static nfs_status run_##name(struct compound *c, UNUSED const union op_args *args)         \
	{                                                                                          \
		return op_##name(c);                                                               \
	}
OPERATIONS_WITH_ARGUMENTS(ADAPT_WITH)
OPERATIONS_WITHOUT_ARGUMENTS(ADAPT_WITHOUT)

#define ROW_WITH(NAME, name, flags) [OP_##NAME] = { run_##name, XDR_CODEC(NAME##4args), flags },
#define ROW_WITHOUT(NAME, name, flags) [OP_##NAME] = { run_##name, NULL, flags },

static const struct op_def op_table[OP_REMOVEXATTR + 1] = { OPERATIONS_WITH_ARGUMENTS(
	ROW_WITH) OPERATIONS_WITHOUT_ARGUMENTS(ROW_WITHOUT) };

#define NAME_ROW(NAME, name, flags) [OP_##NAME] = #NAME,

const char *operation_name(uint32_t number)
{
	static const char *const names[] = { OPERATIONS_WITH_ARGUMENTS(NAME_ROW)
						     OPERATIONS_WITHOUT_ARGUMENTS(NAME_ROW) };
	return number < ARRAY_LEN(names) ? names[number] : NULL;
}

void operation_decode(struct slice *in, uint32_t minor_version, struct operation *operation)
{
	struct reader reader = reader_of(*in);
	uint32_t number = read_u32(&reader);
	uint32_t last = minor_version == 1 ? OP_RECLAIM_COMPLETE : OP_REMOVEXATTR;
	*in = reader.rest;
	if (number < OP_ACCESS || number > last) {
		operation->number = OP_ILLEGAL;
		operation->refusal =
			NFS_STATUS(reader.failed ? NFS4ERR_BADXDR : NFS4ERR_OP_ILLEGAL);
		return;
	}
	const struct op_def *def = &op_table[number];
	operation->number = number;
	operation->flags = def->flags;
	if (!def->run)
		operation->refusal = NFS_STATUS(NFS4ERR_NOTSUPP);
	else if (def->codec &&
		 !codec_take(in, def->codec, &operation->args, sizeof(operation->args)))
		operation->refusal = NFS_STATUS(NFS4ERR_BADXDR);
}

nfs_status operation_run(struct compound *c, const struct operation *operation)
{
	return op_table[operation->number].run(c, &operation->args);
}

void operation_release(struct operation *operation)
{
	if (operation->refusal.code == NFS4_OK && op_table[operation->number].codec)
		xdr_free(op_table[operation->number].codec, &operation->args);
}
