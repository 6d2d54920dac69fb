#include "tests/sim/cluster/couriers.h"

#include <jansson.h>

#define MAX_DELAY_MS 10
#define MAX_LATE_MS 5000
/* As everything else here is quicker than in life. */
#define MAX_TIMEOUT_MS 3000

struct couriers couriers;

/* It lasts while any of its three parts is under way. */
struct trip {
	LIST_ENTRY(trip) link;
	struct env_timer *outward, *homeward;
	bool is_being_handled;

	struct mds_host *to;
	char target[128], authorization[PEER_TOKEN_SIZE + 8];
	struct buf body, answer;
	unsigned status;
	courier_done *done;
	void *arg;
};

static void end_if_over(struct trip *trip)
{
	if (trip->outward || trip->homeward || trip->is_being_handled)
		return;
	LIST_REMOVE(trip, link);
	buf_free(&trip->body);
	buf_free(&trip->answer);
	free(trip);
}

static void cancel(void *arg)
{
	struct trip *trip = arg;
	env_timer_free(trip->homeward);
	trip->homeward = NULL;
	end_if_over(trip);
}

static void come_home(void *arg)
{
	struct trip *trip = arg;
	json_t *problem = json_loadb((const char *)trip->answer.data, trip->answer.len, 0, NULL);
	const char *detail = json_string_value(json_object_get(problem, "detail"));
	trip->done(trip->arg, &(struct courier_reply){ trip->status, buf_slice(&trip->answer),
						       detail ? detail : "no answer", "" });
	json_decref(problem);
	cancel(trip);
}

static void respond(void *arg, const struct control_response *response)
{
	struct trip *trip = arg;
	trip->is_being_handled = false;
	if (trip->homeward && !chance(couriers.lost_reply_percent)) {
		trip->status = response->status;
		buf_put(&trip->answer, response->body.data, response->body.len);
		env_timer_start(trip->homeward, 1 + random_below(MAX_DELAY_MS));
	}
	end_if_over(trip);
}

static void arrive(void *arg)
{
	struct trip *trip = arg;
	env_timer_free(trip->outward);
	trip->outward = NULL;
	if (!trip->to->node && trip->homeward)
		env_timer_start(trip->homeward, 1);
	if (!trip->to->node || trip->to->frozen) {
		end_if_over(trip);
		return;
	}
	trip->is_being_handled = true;
	control_handle(&trip->to->control,
		       &(struct control_request){ .method = "POST",
						  .target = trip->target,
						  .authorization = trip->authorization,
						  .body = buf_slice(&trip->body) },
		       respond, trip);
}

static void *set_off(void *from, const struct courier_request *request, courier_done *done,
		     void *arg)
{
	struct trip *trip = mem_zalloc(sizeof(*trip));
	size_t index = strtoul(request->endpoint + strlen("https://mds"), NULL, 10) - 1;
	LIST_INSERT_HEAD(&couriers.trips, trip, link);
	trip->done = done;
	trip->arg = arg;
	trip->homeward =
		env_timer_new(sim_host_env(((struct mds_host *)from)->host), come_home, trip);
	env_timer_start(trip->homeward, MIN(request->timeout_ms / 3, MAX_TIMEOUT_MS));
	couriers.bytes_sent += request->body.len;
	if (index >= cluster.shape.node_count || chance(couriers.lost_percent) ||
	    (couriers.admit && !couriers.admit(request->body)))
		return trip;
	trip->to = &cluster.nodes[index];
	text_format(trip->target, sizeof(trip->target), COURIER_PATH "%s", request->peer->volume);
	text_format(trip->authorization, sizeof(trip->authorization), "Bearer %s",
		    request->peer->token);
	buf_put(&trip->body, request->body.data, request->body.len);
	trip->outward = env_timer_new(sim_host_env(cluster.director), arrive, trip);
	env_timer_start(
		trip->outward,
		1 + random_below(chance(couriers.late_percent) ? MAX_LATE_MS : MAX_DELAY_MS));
	return trip;
}

const struct courier *courier_of(struct mds_host *node)
{
	struct courier *courier = &couriers.of_node[node - cluster.nodes];
	*courier = (struct courier){ node, set_off, cancel };
	return courier;
}

void couriers_free(void)
{
	for (struct trip *trip = LIST_FIRST(&couriers.trips), *next; trip; trip = next) {
		next = LIST_NEXT(trip, link);
		INVARIANT(!trip->homeward && !trip->is_being_handled);
		env_timer_free(trip->outward);
		trip->outward = NULL;
		end_if_over(trip);
	}
	couriers = (struct couriers){ 0 };
}

const char *other_site(void)
{
	static char text[256];
	text_format(text, sizeof(text), "'token':'" ADMIN_TOKEN "','endpoints':[");
	for (size_t i = 1; i <= cluster.shape.node_count; i++)
		text_format(text + strlen(text), sizeof(text) - strlen(text), "'https://mds%zu'%c",
			    i, i < cluster.shape.node_count ? ',' : ']');
	return text;
}
