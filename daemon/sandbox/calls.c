/* Which system calls and ring operations the daemon can use. A ring bypasses seccomp, hence both.
 */
#include "daemon/sandbox/sandbox.h"

#include <errno.h>
#include <liburing.h>
#include <sched.h>
#include <seccomp.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

static const uint8_t ring_operations[] = {
    IORING_OP_POLL_ADD, IORING_OP_ASYNC_CANCEL, IORING_OP_TIMEOUT, IORING_OP_CONNECT,
    IORING_OP_RECV,     IORING_OP_SEND,         IORING_OP_READ,    IORING_OP_READV,
    IORING_OP_WRITE,    IORING_OP_WRITEV,       IORING_OP_FSYNC,
};

/* By name, since not every architecture has them all. */
static const char *const free_calls[] = {
    /* Memory, threads, time. */
    "brk",
    "madvise",
    "memfd_create",
    "mmap",
    "mprotect",
    "mremap",
    "msync",
    "munmap",
    "get_mempolicy",
    "futex",
    "membarrier",
    "rseq",
    "set_robust_list",
    "sched_getaffinity",
    "sched_setaffinity",
    "sched_yield",
    "getcpu",
    "exit",
    "exit_group",
    "restart_syscall",
    "rt_sigaction",
    "rt_sigprocmask",
    "rt_sigreturn",
    "sigaltstack",
    "clock_getres",
    "clock_gettime",
    "clock_nanosleep",
    "gettimeofday",
    "nanosleep",
    "time",
    "getrandom",
    "getrusage",
    "prlimit64",
    "sysinfo",
    "uname",
    "getpid",
    "gettid",
    "getuid",
    "geteuid",
    "getgid",
    "getegid",
    "getresuid",
    "getresgid",
    "getgroups",
    /* Descriptors. */
    "io_uring_enter",
    "read",
    "readv",
    "pread64",
    "preadv",
    "preadv2",
    "write",
    "writev",
    "pwrite64",
    "pwritev",
    "pwritev2",
    "lseek",
    "close",
    "dup",
    "fcntl",
    "flock",
    "pipe",
    "pipe2",
    "splice",
    "eventfd2",
    "poll",
    "ppoll",
    "epoll_create", /* DPDK's interrupt thread may first run once it is confined */
    "epoll_create1",
    "epoll_ctl",
    "epoll_wait",
    "epoll_pwait",
    /* Sockets. */
    "accept4",
    "bind",
    "connect",
    "listen",
    "shutdown",
    "getpeername",
    "getsockname",
    "getsockopt",
    "setsockopt",
    "recvfrom",
    "recvmsg",
    "sendto",
    "sendmsg",
    "sendmmsg",
    /* Files, within what Landlock allows. */
    "access",
    "faccessat",
    "faccessat2",
    "chmod",
    "fchmod",
    "fchmodat",
    "chown",
    "lchown",
    "fchown",
    "fchownat",
    "copy_file_range",
    "fallocate",
    "fadvise64",
    "fdatasync",
    "fsync",
    "sync",
    "syncfs",
    "truncate",
    "ftruncate",
    "stat",
    "lstat",
    "fstat",
    "newfstatat",
    "statx",
    "statfs",
    "fstatfs",
    "getcwd",
    "getdents64",
    "name_to_handle_at",
    "open",
    "openat",
    "openat2",
    "link",
    "linkat",
    "mkdir",
    "mkdirat",
    "mknodat",
    "symlinkat",
    "readlink",
    "readlinkat",
    "rename",
    "renameat",
    "renameat2",
    "rmdir",
    "unlink",
    "unlinkat",
    "utimensat",
    "umask",
    "getxattr",
    "fgetxattr",
    "setxattr",
    "listxattr",
    "removexattr",
    /* To act as the guest's users in a local directory. */
    "setresuid",
    "setresgid",
    "setgroups",
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    "clone",
    "ptrace",
    "prctl",
    "wait4",
    "getppid",
    "getdents",
    "ioctl",
    "tgkill",
#endif
};

int sandbox_restrict_ring(struct io_uring *ring)
{
    struct io_uring_restriction rules[ARRAY_LEN(ring_operations) + 1] = {
        {.opcode = IORING_RESTRICTION_SQE_FLAGS_ALLOWED, .sqe_flags = IOSQE_ASYNC | IOSQE_IO_LINK},
    };
    for (size_t i = 0; i < ARRAY_LEN(ring_operations); i++)
        rules[i + 1] = (struct io_uring_restriction){.opcode = IORING_RESTRICTION_SQE_OP,
                                                     .sqe_op = ring_operations[i]};
    /* liburing 2.3 declares io_uring_register_restrictions but does not export it. */
    return io_uring_register((unsigned)ring->ring_fd, IORING_REGISTER_RESTRICTIONS, rules,
                             ARRAY_LEN(rules));
}

static int allow_free_calls(scmp_filter_ctx filter)
{
    int result = 0;
    for (size_t i = 0; result == 0 && i < ARRAY_LEN(free_calls); i++) {
        int number = seccomp_syscall_resolve_name(free_calls[i]);
        if (number >= 0)
            result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, number, 0);
    }
    return result;
}

static int allow_limited_calls(scmp_filter_ctx filter)
{
    const struct {
        int call;
        struct scmp_arg_cmp only;
    } limited[] = {
        {SCMP_SYS(clone), SCMP_A0(SCMP_CMP_MASKED_EQ, CLONE_THREAD, CLONE_THREAD)},
        {SCMP_SYS(tgkill), SCMP_A0_32(SCMP_CMP_EQ, (uint32_t)getpid())},
        {SCMP_SYS(prctl), SCMP_A0_32(SCMP_CMP_EQ, PR_SET_NAME)},
        {SCMP_SYS(socket), SCMP_A0_32(SCMP_CMP_EQ, AF_UNIX)},
        {SCMP_SYS(socket), SCMP_A0_32(SCMP_CMP_EQ, AF_INET)},
        {SCMP_SYS(socket), SCMP_A0_32(SCMP_CMP_EQ, AF_INET6)},
        {SCMP_SYS(ioctl), SCMP_A1_32(SCMP_CMP_EQ, FIONREAD)},
        {SCMP_SYS(ioctl), SCMP_A1_32(SCMP_CMP_EQ, TCGETS)},
    };
    int result = 0;
    for (size_t i = 0; result == 0 && i < ARRAY_LEN(limited); i++)
        result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, limited[i].call, 1, limited[i].only);

    /* The C library tries these, and does without. A filter cannot see clone3's flags. */
    if (result == 0)
        result = seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(clone3), 0);
    if (result == 0)
        result = seccomp_rule_add(filter, SCMP_ACT_ERRNO(EAFNOSUPPORT), SCMP_SYS(socket), 1,
                                  SCMP_A0_32(SCMP_CMP_EQ, AF_NETLINK));
    return result;
}

int sandbox_filter_calls(const struct sandbox *sandbox, struct error *error)
{
    if (sandbox->mode == SANDBOX_NONE)
        return 0;

    /* A killed daemon hangs its guests, so by default a call that is not listed only fails. */
    scmp_filter_ctx filter = seccomp_init(sandbox->mode == SANDBOX_STRICT ? SCMP_ACT_KILL_PROCESS
                                                                          : SCMP_ACT_ERRNO(EPERM));
    int result = filter ? seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1) : -ENOMEM;
    if (result == 0)
        result = allow_free_calls(filter);
    if (result == 0)
        result = allow_limited_calls(filter);
    if (result == 0)
        result = seccomp_load(filter);
    seccomp_release(filter);
    return result < 0
               ? error_set(error, result,
                           "cannot confine itself with seccomp: %s; --sandbox none runs without",
                           strerror(-result))
               : 0;
}
