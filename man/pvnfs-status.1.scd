pvnfs-status(1)

# NAME

pvnfs-status - show each share's state and waiting requests

# SYNOPSIS

*pvnfs status* [_SHARE_] [*--control* _SOCK_] [*--json*]

# DESCRIPTION

Shows each share's state, its last error, and its oldest requests with what each
waits for. Start here when a guest hangs. The states are:

*connecting*
	The source has not been reached and opened yet.

*ok*
	The source answers.

*stalled*
	The server is away. Requests finish when it returns.

*failed*
	The share's worker thread did not answer within 2 seconds.

*pvnfs*(1) describes the options.

# EXIT STATUS

1 if a share is not *ok*, or a request has waited 10 seconds for anything but a
lock.

# SEE ALSO

*pvnfs*(1), *pvnfs-stats*(1)
