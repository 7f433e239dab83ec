#include "cli/survey.h"

#include "cli/control_client.h"
#include "cli/report.h"

#include <string.h>

#define PATIENCE (10 * SECOND)

int survey(const char *socket, const char *share, json_t **reply)
{
    json_t *request =
        share ? json_pack("{ss sb ss}", "command", "status", "metrics", true, "share", share)
              : json_pack("{ss sb}", "command", "status", "metrics", true);
    return control_call(socket, request, PATIENCE, reply);
}

bool survey_has_counters(const json_t *share)
{
    return json_object_get(share, "latency");
}

double survey_count(const json_t *share, const char *path)
{
    const char *dot = strchr(path, '.');
    return dot ? number_of(json_object_getn(share, path, (size_t)(dot - path)), dot + 1)
               : number_of(share, path);
}

double survey_faster_than(const json_t *share, unsigned index)
{
    const json_t *below = json_object_get(json_object_get(share, "latency"), "below");
    return json_number_value(json_array_get(below, index));
}

double survey_saved_bytes(const json_t *share)
{
    if (!strcmp(text_of(share, "protocol"), "local"))
        return 0;
    double moved = survey_count(share, "read_bytes") + survey_count(share, "write_bytes");
    double sent = survey_count(share, "nas.read_bytes") + survey_count(share, "nas.write_bytes") +
                  survey_count(share, "cache.dirty_bytes");
    return MAX(moved - sent, 0);
}

double survey_oldest_wait(const json_t *share)
{
    return number_of(json_array_get(json_object_get(share, "waiting"), 0), "age_seconds");
}
