/* Each attempt runs in a child, confined as a daemon with one local share, on the test's own files.
 */
#include "core/loop.h"
#include "daemon/listener.h"
#include "daemon/sandbox/sandbox.h"
#include "tests/unit/unit.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static char top[] = "/tmp/pvnfs-sandbox-XXXXXX";
static struct share_options share = {.source.directory = "share", .socket_group = NO_GROUP};
static struct config config = {.shares = {&share}, .share_count = 1};
static struct sandbox sandbox;
static int (*attempt)(void); /* returns an errno, or 0 if it worked */

static int filter_and_attempt(void *arg)
{
    struct error error;
    _exit(sandbox_filter_calls(&sandbox, &error) < 0 ? 255 : attempt());
}

static int outcome(enum sandbox_mode mode, int (*what)(void))
{
    struct error error;
    int status;

    pid_t child = fork();
    if (!child) {
        signal(SIGSYS, SIG_DFL);
        config.options.sandbox = mode;
        attempt = what;
        if (sandbox_enter(&sandbox, &config, &error) == 0)
            loop_run(&(struct loop_options){0, sandbox.restrict_ring}, filter_and_attempt, NULL);
        _exit(255);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

static void expect_forbidden(int (*what)(void), int error)
{
    assert_int_equal(outcome(SANDBOX_NONE, what), 0);
    assert_int_equal(outcome(SANDBOX_FULL, what), error);
}

static int write_inside(void)
{
    return open("share/f", O_CREAT | O_WRONLY, 0600) < 0 ? errno : 0;
}

static int read_outside(void)
{
    return open("outside", O_RDONLY) < 0 ? errno : 0;
}

static int run_a_program(void)
{
    execl("/bin/true", "true", NULL);
    return errno;
}

static int make_a_ring(void)
{
    struct io_uring ring;
    return -io_uring_queue_init(1, &ring, 0);
}

static int open_through_the_ring(void)
{
    struct io_uring_sqe *sqe = loop_sqe();
    io_uring_prep_openat(sqe, AT_FDCWD, "share", O_RDONLY, 0);
    int result = loop_await(sqe, "the open");
    return result < 0 ? -result : 0;
}

static void only_the_share_is_in_reach(void **state)
{
    assert_int_equal(outcome(SANDBOX_FULL, write_inside), 0);
    expect_forbidden(read_outside, EACCES);
    share.stack.readonly = true;
    expect_forbidden(write_inside, EACCES);
    share.stack.readonly = false;
}

static void no_program_can_be_run(void **state)
{
    expect_forbidden(run_a_program, EPERM);
    assert_int_equal(outcome(SANDBOX_STRICT, run_a_program), -SIGSYS);
}

static void a_ring_is_no_way_round(void **state)
{
    expect_forbidden(make_a_ring, EPERM);
    expect_forbidden(open_through_the_ring, EACCES);
}

static int start_to_poll(void)
{
    struct epoll_event event = {EPOLLIN};
    return epoll_ctl(epoll_create(1), EPOLL_CTL_ADD, eventfd(0, 0), &event) < 0 ? errno : 0;
}

static void dpdks_interrupt_thread_may_start_late(void **state)
{
    assert_int_equal(outcome(SANDBOX_STRICT, start_to_poll), 0);
}

static int make_files(void **state)
{
    return mkdtemp(top) && chdir(top) == 0 && mkdir("share", 0700) == 0 &&
                   mknod("outside", 0600, 0) == 0
               ? 0
               : -1;
}

static int remove_files(void **state)
{
    return unlink("share/f") || rmdir("share") || unlink("outside") || rmdir(top);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_share_is_in_reach),
        cmocka_unit_test(no_program_can_be_run),
        cmocka_unit_test(dpdks_interrupt_thread_may_start_late),
        cmocka_unit_test(a_ring_is_no_way_round),
    };
    return cmocka_run_group_tests(tests, make_files, remove_files);
}
