/* Tells systemd how the daemon is doing. Without $NOTIFY_SOCKET it does nothing. */
#pragma once

/* `state` is as for sd_notify(3), such as "READY=1". */
void notify_service_manager(const char *state);
