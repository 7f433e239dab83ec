/* A process that answers a vhost-user message is killed at each of its system calls in turn. */
#include "core/loop.h"
#include "daemon/vhost/message.h"
#include "tests/unit/unit.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define NO_KILL (-1)

static const struct message question = {
    .header = {VHOST_USER_SET_LOG_BASE, VHOST_USER_FLAG_VERSION, 2 * sizeof(uint64_t)},
    .fds = {STDERR_FILENO},
    .fd_count = 1};
static const struct message answer = {
    .header = {VHOST_USER_SET_LOG_BASE, VHOST_USER_FLAG_VERSION, sizeof(uint64_t)}};
static const int answer_size = sizeof(answer.header) + sizeof(uint64_t);

static int qemu, device;
static struct outbox outbox;

ssize_t flaky_splice(int in, off_t *from, int out, off_t *to, size_t size,
                     unsigned flags) __asm__("__wrap_splice");
ssize_t real_splice(int in, off_t *from, int out, off_t *to, size_t size,
                    unsigned flags) __asm__("__real_splice");

/* As an older kernel's may, each process's first fails for no lasting reason. */
ssize_t flaky_splice(int in, off_t *from, int out, off_t *to, size_t size, unsigned flags)
{
    static unsigned calls;
    errno = EAGAIN;
    return calls++ ? real_splice(in, from, out, to, size, flags) : -1;
}

static int unread_in(int fd)
{
    int size = -1;
    ioctl(fd, FIONREAD, &size);
    return size;
}

static int serve(void *arg)
{
    struct message message;

    if (ptrace(PTRACE_TRACEME, 0, NULL, NULL) < 0 || raise(SIGSTOP) != 0)
        _exit(2);
    int result = message_rewind(device, &outbox);
    if (result == 0 && unread_in(device))
        result =
            message_peek(device, &message) ?: message_finish(device, &outbox, &message, &answer);
    _exit(result != 0);
}

/* A process stops on the way into a system call and on the way out. True if it lived to its end. */
static bool serve_until(int last_stop)
{
    int status;

    pid_t child = fork();
    if (!child)
        _exit(loop_run(&(struct loop_options){0}, serve, NULL));
    for (int stop = 0; waitpid(child, &status, 0) == child && WIFSTOPPED(status); stop++) {
        if (stop == last_stop)
            kill(child, SIGKILL);
        else
            ptrace(PTRACE_SYSCALL, child, NULL, NULL);
    }
    assert_true(WIFEXITED(status) ? WEXITSTATUS(status) == 0 : WTERMSIG(status) == SIGKILL);
    return WIFEXITED(status);
}

static void expect_one_answer(void)
{
    struct message got;

    assert_int_equal(unread_in(qemu), answer_size);
    assert_int_equal(read(qemu, &got, sizeof(got)), answer_size);
    assert_memory_equal(&got.header, &answer.header, sizeof(answer.header));
    assert_int_equal(unread_in(device), 0);
    assert_int_equal(unread_in(outbox.out), 0);
}

static void two_kills_anywhere_leave_one_answer(void **state)
{
    unsigned stale = 0, owed = 0;
    int ends[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    qemu = ends[0];
    device = ends[1];
    assert_int_equal(pipe2(ends, O_NONBLOCK), 0);
    outbox = (struct outbox){ends[0], ends[1]};

    bool first_lived = false;
    for (int first = 0; !first_lived; first++) {
        bool second_lived = false;
        for (int second = 0; !second_lived; second++) {
            assert_int_equal(message_send(qemu, &question), 0);
            first_lived = serve_until(first);
            stale += unread_in(outbox.out) && unread_in(device);
            owed += unread_in(outbox.out) && !unread_in(device);
            second_lived = serve_until(second);
            assert_true(serve_until(NO_KILL));
            expect_one_answer();
        }
    }
    assert_true(stale && owed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(two_kills_anywhere_leave_one_answer)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
