/* Members with TLS, without it, and on their way from one to the other. */
#include "common/tls.h"
#include "tests/sim/raft/cluster.h"

#define ENOUGH_TO_TRIM 300

static struct tls_context required, optional, foreign;

static int setup(void **state UNUSED)
{
	struct cert_pair ours = cert_make_authority("same name", CERT_KEY_ED25519, 0);
	struct cert_pair theirs = cert_make_authority("same name", CERT_KEY_ED25519, 0);
	struct cert_request long_expired = { "node", "", 0, 60 };
	optional.optional = true;
	REQUIRE(tls_context_issue(&required, &ours, &long_expired, NULL) == PT_OK &&
		tls_context_issue(&optional, &ours, &long_expired, NULL) == PT_OK);
	/* It trusts us, so that only our judgement of it keeps it out. */
	char both[4096];
	text_format(both, sizeof(both), "%s%s", ours.certificate, theirs.certificate);
	REQUIRE(tls_context_issue(&foreign, &(struct cert_pair){ both, theirs.key }, &long_expired,
				  NULL) == PT_OK);
	cert_pair_free(&ours);
	cert_pair_free(&theirs);
	return 0;
}

static int teardown(void **state UNUSED)
{
	cluster_free();
	tls_context_release(&required);
	tls_context_release(&optional);
	tls_context_release(&foreign);
	return 0;
}

static void start_with(size_t count, const struct tls_context *const *contexts)
{
	cluster_init(1, count);
	for (size_t i = 0; i < count; i++) {
		cluster.nodes[i + 1].options.tls = contexts[i];
		node_start(&cluster.nodes[i + 1]);
	}
}

static size_t links_in_the_clear(void)
{
	size_t count = 0;
	FOR_EACH_NODE(node)
	{
		struct replica_status status = node_status(node);
		for (size_t i = 0; i < status.member_count; i++)
			count += status.members[i].in_the_clear;
	}
	return count;
}

static void knowing_the_secret_is_not_enough(void **state UNUSED)
{
	start_with(7, (const struct tls_context *[]){ &required, &required, NULL, NULL, NULL,
						      &foreign, &foreign });
	cluster_run(2000);
	assert_int_equal(cluster.elections, 0);
	struct replica_status status = node_status(&cluster.nodes[1]);
	assert_int_equal(status.members[1].role, MEMBER_FOLLOWER);
	for (size_t i = 2; i < 7; i++)
		assert_int_equal(status.members[i].role, MEMBER_UNREACHABLE);
}

/* The node is away until the log is trimmed, so it fetches a checkpoint in each pairing too. */
static void restart_with(struct node *node, const struct tls_context *tls)
{
	unsigned installs = node->installs;
	node_crash(node, SIM_KILL);
	cluster_await_leader();
	cluster_commit(ENOUGH_TO_TRIM, 4 * KIB);
	node->options.tls = tls;
	node_start(node);
	RUN_UNTIL(cluster_leader() && cluster_is_level(), 5000);
	assert_true(node->installs > installs);
}

static void a_cluster_moves_to_tls_by_restarts_in_turn(void **state UNUSED)
{
	start_with(3, (const struct tls_context *[]){ NULL, NULL, NULL });
	cluster_await_leader();
	restart_with(&cluster.nodes[1], &optional);
	assert_int_not_equal(links_in_the_clear(), 0);
	restart_with(&cluster.nodes[2], &optional);
	restart_with(&cluster.nodes[3], &optional);
	assert_int_equal(links_in_the_clear(), 0);
	FOR_EACH_NODE(node)
	restart_with(node, &required);
	cluster_commit(5, SMALL_ENTRY_BYTES);
	assert_int_equal(links_in_the_clear(), 0);
}

static void a_renewal_disturbs_nothing(void **state UNUSED)
{
	start_with(3, (const struct tls_context *[]){ &required, &required, &optional });
	cluster_await_leader();
	struct cert_facts before = required.own_facts;
	assert_int_equal(tls_context_issue(&required, &required.authority,
					   &(struct cert_request){ "node", "", 0, 60 }, NULL),
			 PT_OK);
	assert_string_not_equal(required.own_facts.serial, before.serial);
	cluster_commit(20, 100);
	restart_with(cluster_follower(), &required);
	assert_int_equal(cluster.elections, 1);
}

#define CASE(test) cmocka_unit_test_setup_teardown(test, setup, teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		CASE(knowing_the_secret_is_not_enough),
		CASE(a_cluster_moves_to_tls_by_restarts_in_turn),
		CASE(a_renewal_disturbs_nothing),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
