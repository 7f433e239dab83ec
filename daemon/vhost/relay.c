#include "daemon/vhost/relay.h"

#include "core/log.h"
#include "daemon/handover.h"
#include "daemon/migration.h"
#include "daemon/vhost/library.h"
#include "daemon/vhost/set_up.h"
#include "daemon/vhost/transfer.h"

#include <endian.h>
#include <errno.h>
#include <linux/virtio_fs.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

struct relay {
    struct device *device;
    struct share *share;
    const char *tag;
    struct library_device library;
    uint64_t features;
    struct {
        bool started; /* from SET_VRING_KICK until GET_VRING_BASE */
        bool enabled;
    } rings[DEVICE_RINGS_MAX];
    struct message message, reply; /* a reply whose size is 0 is none */
    struct outbox outbox;
    struct error error;

    int state_pipe; /* from SET_DEVICE_STATE_FD, until that has been answered */
    bool state_moved;
};

#define refuse(relay, ...) error_set(&(relay)->error, -EINVAL, __VA_ARGS__)

#define VALUE_SIZE sizeof(uint64_t)
#define MEMORY_HEAD_SIZE offsetof(union vhost_user_payload, memory.regions)
#define CONFIG_HEAD_SIZE offsetof(union vhost_user_payload, config.bytes)

static int check_library(struct relay *relay, int result)
{
    return result < 0 ? refuse(relay, "the vhost library refused it") : 0;
}

static int pass_on(struct relay *relay)
{
    return check_library(relay, library_relay(&relay->library, &relay->message, NULL));
}

static int ask(struct relay *relay)
{
    return check_library(relay, library_relay(&relay->library, &relay->message, &relay->reply));
}

/* Passes the message on without bits that are our own business. */
static int pass_on_without(struct relay *relay, uint64_t bits)
{
    struct message copy = relay->message;
    copy.payload.value &= ~bits;
    return check_library(relay, library_relay(&relay->library, &copy, NULL));
}

static uint64_t own_features(const struct relay *relay)
{
    return vault_lasts(relay->share->vault) ? VHOST_USER_FEATURE_LOG_ALL : 0;
}

static uint64_t own_protocol_features(const struct relay *relay)
{
    return (relay->tag ? VHOST_USER_PROTOCOL_CONFIG : 0) |
           (own_features(relay) ? VHOST_USER_PROTOCOL_LOG_SHMFD | VHOST_USER_PROTOCOL_DEVICE_STATE
                                : 0);
}

static int get_features(struct relay *relay)
{
    int result = ask(relay);
    relay->reply.payload.value |= own_features(relay);
    return result;
}

static int set_features(struct relay *relay)
{
    bool migrating = relay->message.payload.value & own_features(relay);

    relay->features = relay->message.payload.value;
    if (migrating)
        handover_begin_drain(relay->share);
    else if (relay->device->log.on && !relay->share->resting)
        handover_end_drain(relay->share);
    relay->device->log.on = migrating;
    /* QEMU sends the memory table next, unless it has no shared memory to describe. */
    if (!relay->device->memory.count)
        timer_start(&relay->device->memory_doubt, loop_now() + DEVICE_MEMORY_PATIENCE);
    return pass_on_without(relay, own_features(relay));
}

static int get_protocol_features(struct relay *relay)
{
    int result = ask(relay);
    relay->reply.payload.value |= own_protocol_features(relay);
    return result;
}

static int set_protocol_features(struct relay *relay)
{
    return pass_on_without(relay, own_protocol_features(relay));
}

static int reply_with_value(struct relay *relay, uint64_t value)
{
    relay->reply.header.size = VALUE_SIZE;
    relay->reply.payload.value = value;
    return 0;
}

static int get_queue_count(struct relay *relay)
{
    return reply_with_value(relay, DEVICE_RINGS_MAX);
}

static int get_config(struct relay *relay)
{
    struct virtio_fs_config config = {.num_request_queues = htole32(DEVICE_REQUEST_QUEUES_MAX)};
    union vhost_user_payload *payload = &relay->reply.payload;

    *payload = relay->message.payload;
    if (!relay->tag || payload->config.size != relay->message.header.size - CONFIG_HEAD_SIZE)
        return refuse(relay, "it asks for a configuration that was not offered; give --tag");
    memcpy(config.tag, relay->tag, strnlen(relay->tag, sizeof(config.tag)));
    for (size_t i = 0, at = payload->config.offset; i < payload->config.size; i++, at++)
        payload->config.bytes[i] = at < sizeof(config) ? ((uint8_t *)&config)[at] : 0;
    relay->reply.header.size = relay->message.header.size;
    return 0;
}

/* Touching a mapping beyond the end of its file would kill the process. */
static bool is_backed(const struct vhost_user_region *region, int fd)
{
    struct stat status;
    uint64_t end;
    return region->size && !__builtin_add_overflow(region->guest_address, region->size, &end) &&
           !__builtin_add_overflow(region->file_offset, region->size, &end) &&
           fstat(fd, &status) == 0 && (!S_ISREG(status.st_mode) || end <= (uint64_t)status.st_size);
}

static int set_memory(struct relay *relay)
{
    const struct message *message = &relay->message;
    uint32_t count = message->payload.memory.count;

    if (!count || count != message->fd_count ||
        message->header.size < MEMORY_HEAD_SIZE + count * sizeof(struct vhost_user_region))
        return refuse(relay, "its memory table is malformed");
    for (uint32_t i = 0; i < count; i++) {
        if (!is_backed(&message->payload.memory.regions[i], message->fds[i]))
            return refuse(relay, "a memory region lies outside its file");
    }
    int result = pass_on(relay);
    if (result == 0)
        library_get_memory(&relay->library, &relay->device->memory);
    timer_stop(&relay->device->memory_doubt);
    return result;
}

static void unmap_log(struct dirty_log *log)
{
    if (log->bits)
        munmap(log->bits, log->size);
    log->bits = NULL;
    log->size = 0;
}

static int set_log(struct relay *relay)
{
    const struct message *message = &relay->message;
    struct vhost_user_region region = {.size = message->payload.log.size,
                                       .file_offset = message->payload.log.offset};

    void *bits = message->fd_count == 1 && is_backed(&region, message->fds[0])
                     ? mmap(NULL, region.size, PROT_READ | PROT_WRITE, MAP_SHARED, message->fds[0],
                            (off_t)region.file_offset)
                     : MAP_FAILED;
    if (bits == MAP_FAILED)
        return refuse(relay, "its log of changed pages cannot be mapped");
    unmap_log(&relay->device->log);
    relay->device->log.bits = bits;
    relay->device->log.size = region.size;
    return reply_with_value(relay, 0);
}

/* QEMU turns to the pipe only once it has the answer. */
static int set_state_pipe(struct relay *relay)
{
    struct message *message = &relay->message;

    if (message->fd_count != 1 || message->payload.state.direction > VHOST_USER_STATE_LOAD ||
        message->payload.state.phase != VHOST_USER_STATE_STOPPED || !own_features(relay))
        return refuse(relay, "it asks for a transfer of state that was not offered");
    for (size_t i = 0; i < ARRAY_LEN(relay->rings); i++) {
        if (relay->rings[i].started)
            return refuse(relay, "it asks for a transfer of state while a queue is running");
    }
    relay->state_pipe = message->fds[--message->fd_count];
    return reply_with_value(relay, VHOST_USER_RING_NO_FD);
}

static void move_state(struct relay *relay)
{
    int result = relay->message.payload.state.direction == VHOST_USER_STATE_SAVE
                     ? transfer_save(relay->state_pipe, relay->share)
                     : transfer_load(relay->state_pipe, relay->share, relay->device);
    relay->state_moved = result == 0;
    close_fd(&relay->state_pipe);
}

static int check_state(struct relay *relay)
{
    bool failed = !relay->state_moved;
    relay->state_moved = false;
    return reply_with_value(relay, failed);
}

/* Where the ring's changes are to be logged follows from where it lies. */
static int set_addresses(struct relay *relay, unsigned index)
{
    relay->message.payload.addresses.flags = 0;
    return pass_on(relay);
}

static int set_base(struct relay *relay, unsigned index)
{
    struct ring *ring = &relay->device->rings[index];
    ring->record->base = (uint16_t)relay->message.payload.ring.value;
    ring->record->rebased = true;
    return pass_on(relay);
}

static int get_base(struct relay *relay, unsigned index)
{
    const struct ring *ring = &relay->device->rings[index];
    int result = ask(relay);
    relay->rings[index].started = false;
    relay->reply.payload.ring.value =
        ring->record->rebased ? ring->record->base : ring->queue.next_available;
    return result;
}

static int set_kick(struct relay *relay, unsigned index)
{
    if (!relay->message.fd_count)
        return refuse(relay, "rings without a kick descriptor are not supported");
    relay->rings[index].started = true;
    return pass_on(relay);
}

static int set_enabled(struct relay *relay, unsigned index)
{
    relay->rings[index].enabled = relay->message.payload.ring.value;
    return pass_on(relay);
}

static int pass_on_for_ring(struct relay *relay, unsigned index)
{
    return pass_on(relay);
}

/* An old QEMU's way to say "stop every ring". The library would forget the whole device. */
static int reset_owner(struct relay *relay)
{
    for (size_t i = 0; i < ARRAY_LEN(relay->rings); i++)
        relay->rings[i].started = false;
    return 0;
}

static const struct kind {
    int (*for_device)(struct relay *relay);
    int (*for_ring)(struct relay *relay, unsigned index);
    size_t size; /* of the payload, at least */
    bool takes_fds;
} kinds[] = {
    [VHOST_USER_GET_FEATURES] = {get_features},
    [VHOST_USER_SET_FEATURES] = {set_features, NULL, VALUE_SIZE},
    [VHOST_USER_SET_OWNER] = {pass_on},
    [VHOST_USER_RESET_OWNER] = {reset_owner},
    [VHOST_USER_SET_MEM_TABLE] = {set_memory, NULL, MEMORY_HEAD_SIZE, true},
    [VHOST_USER_GET_PROTOCOL_FEATURES] = {get_protocol_features},
    [VHOST_USER_SET_PROTOCOL_FEATURES] = {set_protocol_features, NULL, VALUE_SIZE},
    [VHOST_USER_GET_QUEUE_NUM] = {get_queue_count},
    [VHOST_USER_GET_CONFIG] = {get_config, NULL, CONFIG_HEAD_SIZE},
    [VHOST_USER_SET_LOG_BASE] = {set_log, NULL, 2 * VALUE_SIZE, true},
    [VHOST_USER_SET_DEVICE_STATE_FD] = {set_state_pipe, NULL, VALUE_SIZE, true},
    [VHOST_USER_CHECK_DEVICE_STATE] = {check_state},
    [VHOST_USER_SET_VRING_NUM] = {NULL, pass_on_for_ring, VALUE_SIZE},
    [VHOST_USER_SET_VRING_ADDR] = {NULL, set_addresses,
                                   sizeof((union vhost_user_payload){0}.addresses)},
    [VHOST_USER_SET_VRING_BASE] = {NULL, set_base, VALUE_SIZE},
    [VHOST_USER_GET_VRING_BASE] = {NULL, get_base, VALUE_SIZE},
    [VHOST_USER_SET_VRING_ENABLE] = {NULL, set_enabled, VALUE_SIZE},
    [VHOST_USER_SET_VRING_KICK] = {NULL, set_kick, VALUE_SIZE, true},
    [VHOST_USER_SET_VRING_CALL] = {NULL, pass_on_for_ring, VALUE_SIZE, true},
    [VHOST_USER_SET_VRING_ERR] = {NULL, pass_on_for_ring, VALUE_SIZE, true},
};

/* Sets *index if the message is about a ring. */
static int handle(struct relay *relay, unsigned *index)
{
    const struct message *message = &relay->message;
    uint32_t request = message->header.request;
    const struct kind *kind = &kinds[request < ARRAY_LEN(kinds) ? request : 0];

    if (!kind->for_device && !kind->for_ring)
        return refuse(relay, "it is not supported");
    if (message->header.size < kind->size)
        return refuse(relay, "it is malformed");
    if (!kind->takes_fds || (kind->for_ring && (message->payload.value & VHOST_USER_RING_NO_FD)))
        message_close_fds(&relay->message);
    if (kind->for_device)
        return kind->for_device(relay);

    *index = kind->takes_fds ? message->payload.value & VHOST_USER_RING_INDEX_MASK
                             : message->payload.ring.index;
    if (*index >= DEVICE_RINGS_MAX)
        return refuse(relay, "it names queue %u; set num-request-queues to %d or fewer", *index,
                      DEVICE_REQUEST_QUEUES_MAX);
    return kind->for_ring(relay, *index);
}

static void start_rings(struct relay *relay)
{
    struct device *device = relay->device;
    bool need_enabling = relay->features & VHOST_USER_FEATURE_PROTOCOL;

    for (unsigned i = 0; i < DEVICE_RINGS_MAX; i++) {
        struct ring *ring = &device->rings[i];
        if (!relay->rings[i].started || (need_enabling && !relay->rings[i].enabled))
            continue;
        migration_guest_runs(relay->share);
        library_get_ring(&relay->library, i, &ring->queue, &ring->kick_fd, &ring->call_fd);
        ring->queue.event_index = relay->features & 1ULL << VIRTIO_RING_F_EVENT_IDX;
        if (!device_start_ring(device, ring)) {
            if (log_within_limit(&device->complaints, device->name))
                log_warn(
                    "%s: queue %u is misaligned or lies outside guest memory, and stays stopped",
                    device->name, i);
            relay->rings[i].started = false;
        }
    }
}

static int send_reply(struct relay *relay, int socket, int result)
{
    struct message *reply = &relay->reply;

    if (result < 0 || !reply->header.size) {
        if (!(relay->message.header.flags & VHOST_USER_FLAG_NEED_REPLY))
            return message_finish(socket, &relay->outbox, &relay->message, NULL);
        reply->header.size = VALUE_SIZE;
        reply->payload.value = result < 0;
    }
    reply->header.request = relay->message.header.request;
    reply->header.flags = VHOST_USER_FLAG_VERSION | VHOST_USER_FLAG_REPLY;
    return message_finish(socket, &relay->outbox, &relay->message, reply);
}

/* Returns whether the conversation goes on. */
static bool take_message(struct relay *relay, int socket)
{
    const char *name = relay->device->name;
    int result = message_peek(socket, &relay->message);
    unsigned index = 0;

    device_stop(relay->device);
    if (result < 0) {
        if (result != -ECONNRESET)
            log_warn("%s: dropped the connection: cannot read a vhost-user message: %s", name,
                     strerror(-result));
        return false;
    }

    memset(&relay->reply, 0, sizeof(relay->reply));
    result = handle(relay, &index);
    if (result == 0)
        set_up_note(relay->share->number, &relay->message, index);
    message_close_fds(&relay->message);
    if (result < 0)
        log_warn("%s: dropped the connection at vhost-user message %u: %s", name,
                 relay->message.header.request, relay->error.text);
    int sent = send_reply(relay, socket, result);
    if (result == 0 && sent < 0 && sent != -EPIPE)
        log_warn("%s: dropped the connection: cannot answer vhost-user message %u: %s", name,
                 relay->message.header.request, strerror(-sent));
    if (sent < 0 || result < 0)
        return false;
    if (relay->state_pipe >= 0)
        move_state(relay);
    start_rings(relay);
    return true;
}

static bool set_up_again(struct relay *relay)
{
    int result = 0;

    for (unsigned cursor = 0, index;
         result == 0 && set_up_next(relay->share->number, &cursor, &relay->message);) {
        result = handle(relay, &index);
        message_close_fds(&relay->message);
    }
    if (result < 0)
        log_error("%s: cannot take over the guest, at vhost-user message %u: %s",
                  relay->device->name, relay->message.header.request, relay->error.text);
    else
        start_rings(relay);
    return result == 0;
}

static YIELDS void converse(struct relay *relay, int socket, bool inherited)
{
    int result = set_up_outbox(relay->share->number, &relay->outbox)
                     ?: message_rewind(socket, &relay->outbox);
    if (result < 0)
        log_error("%s: cannot use the vhost-user connection: %s", relay->device->name,
                  strerror(-result));
    for (bool going = result == 0 && (!inherited || set_up_again(relay)); going;)
        going = take_message(relay, socket);
    close_fd(&relay->outbox.out);
    close_fd(&relay->outbox.in);
}

void relay_run(int socket, struct device *device, struct share *share, bool inherited)
{
    struct relay relay = {.device = device,
                          .share = share,
                          .tag = share->options->tag,
                          .outbox = {-1, -1},
                          .state_pipe = -1};

    if (library_open(&relay.library, &relay.error) < 0) {
        log_error("%s: %s", device->name, relay.error.text);
        device_unplug(device);
        return;
    }
    converse(&relay, socket, inherited);
    device_unplug(device);
    close_fd(&relay.state_pipe);
    unmap_log(&device->log);
    device->log.on = false;
    library_close(&relay.library);
}
