#include "trace/event.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static const struct {
    const char *name;
    enum trace_action action;
} operations[TRACE_OPS] = {
    [3] = {"access", ACTION_GETATTR},
    [4] = {"close", ACTION_CLOSE},
    [5] = {"commit", ACTION_FSYNC},
    [6] = {"create", ACTION_MAKE},
    [7] = {"delegpurge"},
    [8] = {"delegreturn"},
    [9] = {"getattr", ACTION_GETATTR},
    [10] = {"getfh"},
    [11] = {"link", ACTION_LINK},
    [12] = {"lock", ACTION_LOCK},
    [13] = {"lockt", ACTION_TEST_LOCK},
    [14] = {"locku", ACTION_LOCK},
    [15] = {"lookup", ACTION_LOOKUP},
    [16] = {"lookupp", ACTION_GETATTR},
    [17] = {"nverify", ACTION_GETATTR},
    [18] = {"open", ACTION_OPEN},
    [19] = {"openattr"},
    [20] = {"open_confirm"},
    [21] = {"open_downgrade"},
    [22] = {"putfh"},
    [23] = {"putpubfh"},
    [24] = {"putrootfh"},
    [25] = {"read", ACTION_READ},
    [26] = {"readdir", ACTION_READDIR},
    [27] = {"readlink", ACTION_READLINK},
    [28] = {"remove", ACTION_REMOVE},
    [29] = {"rename", ACTION_RENAME},
    [30] = {"renew"},
    [31] = {"restorefh"},
    [32] = {"savefh"},
    [33] = {"secinfo"},
    [34] = {"setattr", ACTION_SETATTR},
    [35] = {"setclientid"},
    [36] = {"setclientid_confirm"},
    [37] = {"verify", ACTION_GETATTR},
    [38] = {"write", ACTION_WRITE},
    [39] = {"release_lockowner"},
    [40] = {"backchannel_ctl"},
    [41] = {"bind_conn_to_session"},
    [42] = {"exchange_id"},
    [43] = {"create_session"},
    [44] = {"destroy_session"},
    [45] = {"free_stateid"},
    [46] = {"get_dir_delegation"},
    [47] = {"getdeviceinfo"},
    [48] = {"getdevicelist"},
    [49] = {"layoutcommit"},
    [50] = {"layoutget"},
    [51] = {"layoutreturn"},
    [52] = {"secinfo_no_name"},
    [53] = {"sequence"},
    [54] = {"set_ssv"},
    [55] = {"test_stateid"},
    [56] = {"want_delegation"},
    [57] = {"destroy_clientid"},
    [58] = {"reclaim_complete"},
    [59] = {"allocate", ACTION_FALLOCATE},
    [60] = {"copy", ACTION_COPY},
    [61] = {"copy_notify"},
    [62] = {"deallocate", ACTION_FALLOCATE},
    [63] = {"io_advise"},
    [64] = {"layouterror"},
    [65] = {"layoutstats"},
    [66] = {"offload_cancel"},
    [67] = {"offload_status"},
    [68] = {"read_plus", ACTION_READ},
    [69] = {"seek", ACTION_SEEK},
    [70] = {"write_same"},
    [71] = {"clone", ACTION_COPY},
    [72] = {"getxattr", ACTION_GETXATTR},
    [73] = {"setxattr", ACTION_SETXATTR},
    [74] = {"listxattrs", ACTION_LISTXATTR},
    [75] = {"removexattr", ACTION_REMOVEXATTR},
    [TRACE_NULL] = {"null"},
    [TRACE_MKDIR] = {"mkdir", ACTION_MAKE},
    [TRACE_SYMLINK] = {"symlink", ACTION_MAKE},
    [TRACE_MKNOD] = {"mknod", ACTION_MAKE},
    [TRACE_RMDIR] = {"rmdir", ACTION_REMOVE},
    [TRACE_READDIRPLUS] = {"readdirplus", ACTION_READDIR},
    [TRACE_FSSTAT] = {"fsstat", ACTION_STATFS},
    [TRACE_FSINFO] = {"fsinfo"},
    [TRACE_PATHCONF] = {"pathconf"},
    [TRACE_FLUSH] = {"flush", ACTION_FLUSH},
    [TRACE_FSYNC] = {"fsync", ACTION_FSYNC},
    [TRACE_SYNCFS] = {"syncfs", ACTION_SYNCFS},
    [TRACE_FALLOCATE] = {"fallocate", ACTION_FALLOCATE},
    [TRACE_OPENDIR] = {"opendir", ACTION_OPENDIR},
    [TRACE_CLOSEDIR] = {"closedir", ACTION_CLOSE},
    [TRACE_FSYNCDIR] = {"fsyncdir", ACTION_FSYNCDIR},
};

const char *trace_op_name(unsigned op)
{
    return op < TRACE_OPS ? operations[op].name : NULL;
}

enum trace_action trace_op_action(unsigned op)
{
    return op < TRACE_OPS ? operations[op].action : ACTION_NONE;
}

struct trace_result_text trace_result_text(uint64_t error)
{
    struct trace_result_text out;
    const char *name = error < 4096 ? strerrorname_np((int)error) : NULL;

    if (!error || name)
        snprintf(out.text, sizeof(out.text), "%s", error ? name : "ok");
    else
        snprintf(out.text, sizeof(out.text), "NFS error %" PRIu64, error);
    return out;
}

uint64_t trace_bytes_moved(const struct trace_event *event)
{
    if (event->error || (event->flags & (TRACE_NOT_RUN | TRACE_CUT)))
        return 0;
    return MIN(event->flags & TRACE_NO_RESULT ? event->size : event->count, TRACE_IO_MAX);
}

bool trace_name_starts(struct trace_name name, const char *prefix)
{
    return name.length >= strlen(prefix) && !memcmp(name.text, prefix, strlen(prefix));
}

bool trace_name_is(struct trace_name name, const char *text)
{
    return name.length == strlen(text) && trace_name_starts(name, text);
}
