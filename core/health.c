#include "core/health.h"

#include "core/log.h"

#include <stdarg.h>
#include <stdio.h>

const char *health_state_name(enum health_state state)
{
    static const char *const names[] = {"connecting", "ok", "stalled", "failed"};
    return names[state];
}

void health_away(struct health *health, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(health->last_error.text, sizeof(health->last_error.text), format, args);
    va_end(args);
    if (health->state != HEALTH_OK)
        return;
    health->state = HEALTH_STALLED;
    health->since = now_ns();
    log_warn("%s: the server is away (%s); requests wait for it", health->name,
             health->last_error.text);
}

void health_back(struct health *health)
{
    if (health->state == HEALTH_OK)
        return;
    uint64_t now = now_ns();
    if (health->state == HEALTH_STALLED)
        log_info("%s: the server is back after %.1f s", health->name,
                 (double)(now - health->since) / SECOND);
    health->state = HEALTH_OK;
    health->since = now;
}

void health_error(struct health *health, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(health->last_error.text, sizeof(health->last_error.text), format, args);
    va_end(args);
    health->errors++;
    log_error("%s: %s", health->name, health->last_error.text);
}
