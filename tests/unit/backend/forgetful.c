#include "tests/unit/backend/forgetful.h"

#include "core/timer.h"

#include <assert.h>
#include <string.h>

#define SECTOR 512

struct forgetful server;

size_t forgetful_random(size_t count)
{
    server.random = server.random * 6364136223846793005 + 1442695040888963407;
    return (server.random >> 33) % count;
}

void forgetful_travel(void)
{
    for (size_t turns = forgetful_random(server.latency + 1); turns; turns--)
        coro_sleep(0, "the network");
}

void forgetful_crash(bool partly)
{
    for (struct forgetful_object *object = server.objects;
         object < server.objects + FORGETFUL_OBJECTS; object++) {
        for (size_t at = 0; at < object->extent; at += SECTOR) {
            if (partly && forgetful_random(2))
                memcpy(object->disk + at, object->memory + at, SECTOR);
            else
                memcpy(object->memory + at, object->disk + at, SECTOR);
        }
    }
    server.verifier++;
    server.health.reconnects++;
    server.crashes++;
}

/*
 * Ends the server's part of a request. Returns false if the connection broke before the reply came,
 * so that the request is sent again. A crash may also come before the caller sees the reply.
 */
static YIELDS bool reply_arrives(void)
{
    uint64_t connection = server.health.reconnects;
    forgetful_travel();
    if (connection != server.health.reconnects)
        return false;
    forgetful_travel();
    return true;
}

static YIELDS ssize_t serve_write(struct unstable_file *unstable, struct fs_buf *data,
                                  uint64_t offset, bool stable, struct unstable_reply *reply)
{
    struct forgetful_file *file = container_of(unstable, struct forgetful_file, unstable);
    struct forgetful_object *object = file->object;
    assert(unstable->object && data->size <= server.write_max);
    server.writes++;
    file->writes++;
    server.last_data = data->iov[0].iov_base;
    if (object->write_error && offset + data->size > object->error_from)
        return object->write_error;

    size_t size = data->size;
    if (server.short_writes && !forgetful_random(4))
        size = 1 + forgetful_random(size);
    stable |= server.short_writes && !forgetful_random(8);
    server.flying++;
    server.most_flying = MAX(server.most_flying, server.flying);
    do {
        forgetful_travel();
        object->extent = MAX(object->extent, offset + size);
        fs_buf_get(data, 0, object->memory + offset, size);
        if (stable)
            fs_buf_get(data, 0, object->disk + offset, size);
        *reply = (struct unstable_reply){server.verifier, stable};
    } while (!reply_arrives());
    server.flying--;
    return (ssize_t)size;
}

static YIELDS int serve_commit(struct unstable_file *unstable, uint64_t *verifier)
{
    struct forgetful_object *object =
        container_of(unstable, struct forgetful_file, unstable)->object;
    server.commits++;
    while (server.commits_stall)
        waitq_wait(&server.stalled, "the test");
    if (server.crash_on_commit)
        forgetful_crash(false);
    if (object->commit_error)
        return object->commit_error;
    do {
        forgetful_travel();
        memcpy(object->disk, object->memory, object->extent);
        *verifier = server.verifier;
    } while (!reply_arrives());
    assert(unstable->object);
    return 0;
}

void forgetful_start(uint64_t seed, size_t pool_size, size_t write_max, uint64_t delay)
{
    static const struct unstable_ops ops = {serve_write, serve_commit};
    memset(&server, 0, sizeof(server));
    server.health.name = "test";
    server.random = seed;
    server.write_max = write_max;
    server.keeper = unstable_new(&(struct unstable_options){
        .ops = &ops,
        .health = &server.health,
        .pool_size = pool_size,
        .write_max = write_max,
        .delay = delay,
    });
    assert(server.keeper);
}

void forgetful_stop(void)
{
    unstable_free(server.keeper);
}

static struct fs_handle handle_of(unsigned object)
{
    return (struct fs_handle){1, {(uint8_t)object}};
}

void forgetful_open(struct forgetful_file *file, unsigned object)
{
    struct fs_handle handle = handle_of(object);
    *file = (struct forgetful_file){.object = &server.objects[object]};
    unstable_open(server.keeper, &file->unstable, &handle);
}

int forgetful_read(unsigned object, size_t offset, size_t size, uint8_t *out)
{
    uint64_t mark;
    int result;
    do {
        result = unstable_settle(server.keeper, &mark);
        if (result)
            continue;
        do {
            forgetful_travel();
            memcpy(out, server.objects[object].memory + offset, size);
        } while (!reply_arrives());
    } while (unstable_outdated(server.keeper, mark));
    return result;
}

int forgetful_punch(unsigned object, size_t offset, size_t size)
{
    struct fs_handle handle = handle_of(object);
    struct unstable_object *held;
    int result = unstable_hold(server.keeper, &handle, &held);
    if (result)
        return result;
    do {
        forgetful_travel();
        memset(server.objects[object].memory + offset, 0, size);
        memset(server.objects[object].disk + offset, 0, size);
    } while (!reply_arrives());
    unstable_release(held);
    return 0;
}
