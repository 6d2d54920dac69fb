/* Groups that the server looks up, with a name service that changes and fails. */
#include "mds/nfs/groups.h"
#include "tests/sim/cluster/fiber.h"
#include "tests/sim/cluster/scene.h"

#define MEMBER 1000
#define TEAM 5000
#define GROUP_COUNT 300

static struct {
	bool is_down, lists_member;
	unsigned questions;
} directory;

static pt_err find_groups(uint32_t uid, uint32_t **groups, size_t *count)
{
	directory.questions++;
	if (directory.is_down)
		return PT_ERR_TIMEOUT;
	*count = uid == MEMBER && directory.lists_member ? GROUP_COUNT : 0;
	*groups = mem_resize(NULL, GROUP_COUNT, sizeof(**groups));
	for (uint32_t i = 0; i < GROUP_COUNT; i++)
		(*groups)[i] = TEAM + 100 - i;
	return PT_OK;
}

static void set_the_scene(void)
{
	directory.is_down = false;
	directory.lists_member = true;
	directory.questions = 0;
	cluster.find_groups = find_groups;
	for (size_t i = 0; i < cluster.shape.node_count; i++) {
		node_crash(&cluster.nodes[i], SIM_KILL, SIM_PEERS_SEE_RESET);
		node_restart(&cluster.nodes[i]);
	}
	API_MUST(NULL, "PATCH /v1/volumes/" VOLUME_NAME " {'uid':0,'gid':%d,'mode':'775'}", TEAM);
}

/* It claims to be in the team. */
static struct user *user_with_id(uint32_t uid)
{
	return user_new((struct client_options){
		.cred = { .uid = uid, .gid = uid, .group_count = 1, .groups = { TEAM } } });
}

static pt_err try_to_write(struct user *user)
{
	char name[24];
	struct outcome made = { 0 };
	text_format(name, sizeof(name), "%" PRIu64, tick());
	return CALL(user, &made, client_mkdir, user->client, &user->root, name, 0755);
}

/* In parts, since no one wait may pass PATIENCE_MS. */
static void outwait_answers(void)
{
	for (size_t i = 0; i < 3; i++)
		sleep_ms(GROUPS_FRESH_MS);
}

static void the_name_service_decides_and_its_changes_arrive(void)
{
	set_the_scene();
	struct user *member = user_with_id(MEMBER), *other = user_with_id(MEMBER + 1);
	assert_int_equal(try_to_write(member), PT_OK);
	assert_int_equal(try_to_write(other), PT_ERR_ACCESS);
	assert_int_equal(directory.questions, 2);
	directory.lists_member = false;
	assert_int_equal(try_to_write(member), PT_OK);
	outwait_answers();
	assert_int_equal(try_to_write(member), PT_ERR_ACCESS);
}

static bool has_written;

static void write_once(void *user)
{
	has_written = try_to_write(user) == PT_OK;
}

static void only_users_who_are_not_known_yet_wait_for_a_name_service_that_is_down(void)
{
	set_the_scene();
	struct user *member = user_with_id(MEMBER);
	assert_int_equal(try_to_write(member), PT_OK);
	directory.is_down = true;
	outwait_answers();
	assert_int_equal(try_to_write(member), PT_OK);

	fail_over();
	has_written = false;
	fiber_spawn(write_once, member);
	sleep_ms(30000);
	assert_false(has_written);
	assert_in_range(directory.questions, 3, 40);
	assert_int_equal(try_to_write(alice), PT_OK);
	directory.is_down = false;
	wait_for(&has_written);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SCENE(the_name_service_decides_and_its_changes_arrive),
		SCENE(only_users_who_are_not_known_yet_wait_for_a_name_service_that_is_down),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
