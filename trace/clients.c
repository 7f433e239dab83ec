#include "trace/clients.h"

#include "core/hash.h"
#include "proto/control.h"
#include "trace/map.h"
#include "trace/numbers.h"
#include "trace/sharing.h"
#include "trace/verdict.h"

#include <stdlib.h>
#include <string.h>

/* Hosts are known only at the end, so transfers wait in a temporary trace until then. */
struct survey {
    struct capture_sink sink;
    struct trace_writer *transfers;
    ARRAY_OF(struct pace) paces;
};

struct hosts {
    const struct capture *capture;
    struct map signs; /* how many clients show each */
    struct map numbers;
    uint32_t *host_of; /* from 1 */
    json_t *list;
};

enum sign {
    SIGN_ADDRESS,
    SIGN_ROUTER,
    SIGN_HYPER_V,
    SIGN_UNROUTED, /* this hardware address is a client's own */
};

static struct pace *pace_of(struct survey *survey, uint64_t client)
{
    while (survey->paces.count <= client)
        array_add(&survey->paces);
    return &survey->paces.at[client];
}

static void note_call(struct capture_sink *sink, uint32_t client, uint64_t time)
{
    pace_note_call(pace_of(container_of(sink, struct survey, sink), client), time);
}

static void note_event(struct capture_sink *sink, const struct trace_event *event)
{
    struct survey *survey = container_of(sink, struct survey, sink);
    enum trace_action action = trace_op_action(event->op);

    pace_note_event(pace_of(survey, event->client), event);
    if (action == ACTION_READ || action == ACTION_WRITE || action == ACTION_COPY ||
        action == ACTION_FALLOCATE || event->detail)
        trace_write(survey->transfers, event);
}

static uint64_t sign_of(const struct capture_client *client, enum sign sign)
{
    if (sign == SIGN_ADDRESS)
        return hash_bytes(client->address, strlen(client->address));
    return MAP_KEY(sign, hash_bytes(client->sender.mac, sign == SIGN_HYPER_V ? 5 : 6));
}

/* Hyper-V takes the fourth and fifth byte of a VM's address from its host's IP address. */
static bool from_hyper_v(const struct sender *sender)
{
    return sender->has_mac && !sender_hops(sender) &&
           !memcmp(sender->mac, (uint8_t[]){0x00, 0x15, 0x5d}, 3);
}

static void count_signs(struct hosts *hosts, const struct capture_client *client)
{
    ++*map_at(&hosts->signs, sign_of(client, SIGN_ADDRESS));
    if (from_hyper_v(&client->sender))
        ++*map_at(&hosts->signs, sign_of(client, SIGN_HYPER_V));
    if (client->sender.has_mac && !sender_hops(&client->sender))
        ++*map_at(&hosts->signs, sign_of(client, SIGN_UNROUTED));
}

static void find_host(struct hosts *hosts, size_t index, json_t *report)
{
    static const char *const reasons[] = {
        [SIGN_ADDRESS] = "they have different host names behind one address",
        [SIGN_ROUTER] = "they are routed by a machine that is a client itself",
        [SIGN_HYPER_V] = "their hardware addresses come from one Hyper-V host's range",
    };
    const struct capture_client *client = &hosts->capture->clients[index];
    enum sign sign;

    if (map_get(&hosts->signs, sign_of(client, SIGN_ADDRESS)) > 1)
        sign = SIGN_ADDRESS;
    else if (from_hyper_v(&client->sender) &&
             map_get(&hosts->signs, sign_of(client, SIGN_HYPER_V)) > 1)
        sign = SIGN_HYPER_V;
    else if (sender_hops(&client->sender) == 1 &&
             map_get(&hosts->signs, sign_of(client, SIGN_UNROUTED)))
        sign = SIGN_ROUTER;
    else
        return;

    uint64_t *number = map_at(&hosts->numbers, sign_of(client, sign));
    if (!*number) {
        *number = json_array_size(hosts->list) + 1;
        json_array_append_new(hosts->list, json_pack("{so ss s[]}", "host", json_count(*number),
                                                     "evidence", reasons[sign], "clients"));
    }
    hosts->host_of[index] = (uint32_t)*number;
    json_object_set_new(report, "host", json_count(*number));
    json_array_append_new(json_object_get(json_array_get(hosts->list, *number - 1), "clients"),
                          json_count(index + 1));
}

static json_t *describe_client(const struct capture_client *client, size_t index)
{
    const uint8_t *mac = client->sender.mac;
    return json_pack("{so ss so so? so so sn}", "client", json_count(index + 1), "address",
                     client->address, "host_name", control_text(client->host_name), "mac",
                     client->sender.has_mac ? json_sprintf("%02x:%02x:%02x:%02x:%02x:%02x", mac[0],
                                                           mac[1], mac[2], mac[3], mac[4], mac[5])
                                            : NULL,
                     "hops", json_count(sender_hops(&client->sender)), "calls",
                     json_count(client->calls), "host");
}

static json_t *describe_saving(const struct saving *saving)
{
    return json_pack("{so so so so so}", "reads", json_count(saving->reads), "read_bytes",
                     json_count(saving->read_bytes), "removed_reads",
                     json_count(saving->removed_reads), "removed_bytes",
                     json_count(saving->removed_bytes), "removed_by_sharing",
                     json_count(saving->shared_reads));
}

static json_t *describe(struct survey *survey, const struct capture *capture,
                        struct trace_reader *transfers, struct error *error)
{
    size_t count = capture->client_count;
    AUTO_FREE uint32_t *host_of = must_calloc(count, sizeof(*host_of));
    AUTO_FREE uint32_t *is_virtual = must_calloc(count, sizeof(*is_virtual));
    AUTO_FREE struct saving *of_hosts = must_calloc(count + 1, sizeof(*of_hosts));
    struct hosts hosts = {.capture = capture, .host_of = host_of, .list = json_array()};
    struct saving of_all[2] = {0};
    json_t *clients = json_array();

    for (size_t i = 0; i < count; i++)
        count_signs(&hosts, &capture->clients[i]);
    for (size_t i = 0; i < count; i++) {
        json_t *report = describe_client(&capture->clients[i], i);
        bool alone = map_get(&hosts.signs, sign_of(&capture->clients[i], SIGN_UNROUTED)) == 1;
        is_virtual[i] = judge_client(&capture->clients[i].sender, alone, pace_of(survey, i),
                                     report) == VERDICT_VIRTUAL;
        if (is_virtual[i])
            find_host(&hosts, i, report);
        json_array_append_new(clients, report);
    }
    map_free(&hosts.signs);
    map_free(&hosts.numbers);

    int result = count_savings(transfers, host_of, of_hosts, error)
                     ?: count_savings(transfers, is_virtual, of_all, error);
    for (size_t i = 0; i < json_array_size(hosts.list); i++)
        json_object_update_new(json_array_get(hosts.list, i), describe_saving(&of_hosts[i + 1]));
    json_t *report = json_pack("{si so so so}", "schema", 1, "clients", clients, "hosts",
                               hosts.list, "all_virtual", describe_saving(&of_all[1]));
    if (result < 0)
        json_decref(report);
    return result < 0 ? NULL : report;
}

json_t *survey_clients(FILE *stream, const char *name, struct capture *capture, struct error *error)
{
    struct survey survey = {{note_event, note_call}, trace_writer_open(NULL, false, error)};
    json_t *report = NULL;

    *capture = (struct capture){0};
    if (!survey.transfers) {
        fclose(stream);
        return NULL;
    }
    trace_write_header(survey.transfers, &(struct trace_header){TRACE_IMPORTED});
    if (capture_read(stream, name, &survey.sink, capture, error) < 0) {
        trace_writer_discard(survey.transfers);
    } else {
        struct trace_reader *transfers = trace_writer_turn(survey.transfers, error);
        report = transfers ? describe(&survey, capture, transfers, error) : NULL;
        trace_reader_close(transfers);
    }
    for (size_t i = 0; i < survey.paces.count; i++)
        pace_free(&survey.paces.at[i]);
    free(survey.paces.at);
    return report;
}
