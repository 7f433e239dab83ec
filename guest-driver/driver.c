/* The messages follow QEMU's order for a vhost-user device, at start-up, at start and at stop. */
#include "guest-driver/driver.h"

#include "proto/vhost_user.h"

#include <errno.h>
#include <linux/virtio_config.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define BIT(number) (1ULL << (number))
#define MEMORY_ALIGNMENT (2 * MIB) /* of each region */

struct message {
    enum vhost_user_request request;
    size_t size;
    union vhost_user_payload payload;
    int fds[VHOST_USER_REGIONS_MAX];
    unsigned fd_count;
};

static int socket_failure(void)
{
    return errno == EAGAIN ? -ETIMEDOUT : errno == EPIPE ? -ECONNRESET : -errno;
}

static int send_message(struct driver *driver, struct message *message, uint32_t flags)
{
    struct vhost_user_header header = {message->request, VHOST_USER_FLAG_VERSION | flags,
                                       (uint32_t)message->size};
    struct iovec parts[] = {{&header, sizeof(header)}, {&message->payload, message->size}};
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(message->fds))] = {0};
    struct msghdr packet = {.msg_iov = parts, .msg_iovlen = ARRAY_LEN(parts)};

    if (message->fd_count) {
        size_t size = message->fd_count * sizeof(int);
        packet.msg_control = control;
        packet.msg_controllen = CMSG_SPACE(size);
        struct cmsghdr *rights = CMSG_FIRSTHDR(&packet);
        *rights = (struct cmsghdr){
            .cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(rights), message->fds, size);
    }
    while (sendmsg(driver->socket, &packet, MSG_NOSIGNAL) < 0) {
        if (errno != EINTR)
            return socket_failure();
    }
    return 0;
}

static int receive(struct driver *driver, void *out, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = recv(driver->socket, (char *)out + done, size - done, 0);
        if (got == 0)
            return -ECONNRESET;
        if (got < 0 && errno != EINTR)
            return socket_failure();
        done += (size_t)MAX(got, 0);
    }
    return 0;
}

/* Replaces the payload with the reply's, which must have `reply_size` bytes. */
static int ask(struct driver *driver, struct message *message, uint32_t flags, size_t reply_size)
{
    struct vhost_user_header header = {0};
    int result = send_message(driver, message, flags);
    if (result == 0)
        result = receive(driver, &header, sizeof(header));
    if (result < 0)
        return result;
    if (header.request != message->request || !(header.flags & VHOST_USER_FLAG_REPLY) ||
        header.size != reply_size)
        return -EPROTO;
    return receive(driver, &message->payload, reply_size);
}

static int get_value(struct driver *driver, enum vhost_user_request request, uint64_t *out)
{
    struct message message = {.request = request};
    int result = ask(driver, &message, 0, sizeof(*out));
    *out = message.payload.value;
    return result;
}

/* `fd` goes along unless it is negative. */
static int set_value(struct driver *driver, enum vhost_user_request request, uint64_t value, int fd)
{
    struct message message = {request, sizeof(value), {.value = value}, {fd}, fd >= 0};
    return send_message(driver, &message, 0);
}

static struct message ring_message(enum vhost_user_request request, unsigned index, unsigned value)
{
    struct message message = {.request = request, .payload.ring = {index, value}};
    message.size = sizeof(message.payload.ring);
    return message;
}

static int set_ring(struct driver *driver, enum vhost_user_request request, unsigned index,
                    unsigned value)
{
    struct message message = ring_message(request, index, value);
    return send_message(driver, &message, 0);
}

static int enable_rings(struct driver *driver, bool enabled)
{
    int result = 0;
    if (driver->features & VHOST_USER_FEATURE_PROTOCOL) {
        for (unsigned i = 0; i < driver->queue_count && result == 0; i++)
            result = set_ring(driver, VHOST_USER_SET_VRING_ENABLE, i, enabled);
    }
    return result;
}

int driver_send_memory(struct driver *driver, unsigned regions)
{
    const struct driver_memory *memory = &driver->memory;
    if (!regions || driver->options.regions % regions)
        return -EINVAL;

    struct message message = {
        .request = VHOST_USER_SET_MEM_TABLE,
        .size = offsetof(union vhost_user_payload, memory.regions) +
                regions * sizeof(struct vhost_user_region),
        .payload.memory.count = regions,
        .fd_count = regions,
    };
    for (unsigned i = 0; i < regions; i++) {
        size_t size = memory->size / regions, offset = i * size;
        message.fds[i] = memory->fd;
        message.payload.memory.regions[i] = (struct vhost_user_region){
            .guest_address = DRIVER_MEMORY_START + offset,
            .size = size,
            .user_address = (uintptr_t)memory->base + offset,
            .file_offset = offset,
        };
    }
    if (!(driver->protocol_features & VHOST_USER_PROTOCOL_REPLY_ACK))
        return send_message(driver, &message, 0);
    int result = ask(driver, &message, VHOST_USER_FLAG_NEED_REPLY, sizeof(message.payload.value));
    return result == 0 && message.payload.value ? -EIO : result;
}

static int start_ring(struct driver *driver, unsigned index)
{
    const struct driver_ring *ring = &driver->rings[index];
    struct message addresses = {
        .request = VHOST_USER_SET_VRING_ADDR,
        .size = sizeof(addresses.payload.addresses),
        .payload.addresses = {.index = index,
                              .descriptors = (uintptr_t)ring->descriptors,
                              .used = (uintptr_t)ring->used,
                              .available = (uintptr_t)ring->avail},
    };
    int result = set_ring(driver, VHOST_USER_SET_VRING_NUM, index, ring->size);
    if (result == 0)
        result = set_ring(driver, VHOST_USER_SET_VRING_BASE, index, ring->device_position);
    if (result == 0)
        result = send_message(driver, &addresses, 0);
    if (result == 0)
        result = set_value(driver, VHOST_USER_SET_VRING_KICK, index, ring->kick_fd);
    if (result == 0)
        result = set_value(driver, VHOST_USER_SET_VRING_CALL, index, ring->call_fd);
    return result;
}

int driver_start(struct driver *driver)
{
    int result = set_value(driver, VHOST_USER_SET_FEATURES, driver->features, -1);
    if (result == 0)
        result = driver_send_memory(driver, driver->options.regions);
    for (unsigned i = 0; i < driver->queue_count && result == 0; i++)
        result = start_ring(driver, i);
    if (result == 0)
        result = enable_rings(driver, true);

    /* An answer shows that the messages before it were taken. */
    uint64_t features;
    if (result == 0)
        result = get_value(driver, VHOST_USER_GET_FEATURES, &features);
    /* Like QEMU, in case a kick was lost while the rings stood still. */
    for (unsigned i = 0; i < driver->queue_count && result == 0; i++)
        eventfd_write(driver->rings[i].kick_fd, 1);
    return result;
}

int driver_stop(struct driver *driver)
{
    int result = enable_rings(driver, false);
    for (unsigned i = 0; i < driver->queue_count && result == 0; i++) {
        struct message message = ring_message(VHOST_USER_GET_VRING_BASE, i, 0);
        result = ask(driver, &message, 0, message.size);
        driver->rings[i].device_position = (uint16_t)message.payload.ring.value;
    }
    return result;
}

void driver_reset(struct driver *driver)
{
    for (unsigned i = 0; i < driver->queue_count; i++)
        driver_ring_reset(&driver->rings[i]);
}

int driver_read_config(struct driver *driver, void *out, size_t size)
{
    if (!(driver->protocol_features & VHOST_USER_PROTOCOL_CONFIG) || size > VHOST_USER_CONFIG_MAX)
        return -EOPNOTSUPP;
    struct message message = {
        .request = VHOST_USER_GET_CONFIG,
        .size = offsetof(union vhost_user_payload, config.bytes) + size,
        .payload.config.size = (uint32_t)size,
    };
    int result = ask(driver, &message, 0, message.size);
    memcpy(out, message.payload.config.bytes, size);
    return result;
}

static int connect_socket(struct driver *driver, const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (strlen(path) >= sizeof(address.sun_path))
        return -ENAMETOOLONG;
    memcpy(address.sun_path, path, strlen(path));

    uint64_t patience = driver->options.patience;
    struct timeval limit = {(time_t)(patience / SECOND), (long)(patience % SECOND / MICROSECOND)};
    struct ucred peer;
    socklen_t size = sizeof(peer);
    int fd = driver->socket = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit)) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit)) < 0 ||
        connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0)
        return socket_failure();
    driver->peer = peer.pid;
    return 0;
}

static int negotiate_protocol(struct driver *driver, uint64_t *queues)
{
    uint64_t offered;
    int result = get_value(driver, VHOST_USER_GET_PROTOCOL_FEATURES, &offered);
    if (result < 0)
        return result;
    driver->protocol_features = offered & (VHOST_USER_PROTOCOL_MQ | VHOST_USER_PROTOCOL_REPLY_ACK |
                                           VHOST_USER_PROTOCOL_CONFIG);
    result = set_value(driver, VHOST_USER_SET_PROTOCOL_FEATURES, driver->protocol_features, -1);
    if (result == 0 && (offered & VHOST_USER_PROTOCOL_MQ))
        result = get_value(driver, VHOST_USER_GET_QUEUE_NUM, queues);
    return result;
}

/* Gives how many queues the device has, if it tells. */
static int negotiate(struct driver *driver, uint64_t *queues)
{
    const struct driver_options *options = &driver->options;
    uint64_t offered;
    int result = get_value(driver, VHOST_USER_GET_FEATURES, &offered);
    if (result < 0)
        return result;

    driver->features = offered & (BIT(VIRTIO_F_VERSION_1) | VHOST_USER_FEATURE_PROTOCOL |
                                  (options->indirect ? BIT(VIRTIO_RING_F_INDIRECT_DESC) : 0) |
                                  (options->event_index ? BIT(VIRTIO_RING_F_EVENT_IDX) : 0) |
                                  options->device_features);
    if (offered & VHOST_USER_FEATURE_PROTOCOL)
        result = negotiate_protocol(driver, queues);
    if (result == 0)
        result = send_message(driver, &(struct message){.request = VHOST_USER_SET_OWNER}, 0);
    return result;
}

static int open_rings(struct driver *driver, unsigned count)
{
    const struct driver_options *options = &driver->options;
    bool indirect = driver->features & BIT(VIRTIO_RING_F_INDIRECT_DESC);
    bool event_index = driver->features & BIT(VIRTIO_RING_F_EVENT_IDX);
    size_t per_descriptor = sizeof(struct vring_desc) * (2 + (indirect ? DRIVER_MAX_SEGMENTS : 0));
    size_t rings_size = count * (options->queue_size * per_descriptor + 4 * DRIVER_PAGE_SIZE);

    /* A ring must not span two regions, so the first has room for them all. */
    size_t size = MAX(options->memory_size + rings_size, rings_size * options->regions);
    int result =
        driver_memory_open(&driver->memory, roundup(size, options->regions * MEMORY_ALIGNMENT));
    while (result == 0 && driver->queue_count < count)
        result = driver_ring_open(&driver->rings[driver->queue_count++], &driver->memory,
                                  options->queue_size, indirect, event_index);
    return result;
}

static int set_up(struct driver *driver, const char *path, struct error *error)
{
    uint64_t queues = driver->options.queues;
    int result = connect_socket(driver, path);
    if (result < 0)
        return error_set(error, result, "cannot connect to %s: %s; is the daemon running?", path,
                         strerror(-result));

    result = negotiate(driver, &queues);
    if (result < 0)
        return error_set(error, result,
                         "%s does not answer as a vhost-user device: %s; a socket serves one "
                         "guest at a time, so check that no other is connected",
                         path, strerror(-result));

    result = open_rings(driver, (unsigned)MIN(queues, driver->options.queues));
    if (result < 0)
        return error_set(error, result, "cannot make the guest's memory: %s", strerror(-result));

    result = driver_start(driver);
    if (result < 0)
        return error_set(error, result, "the device at %s did not start: %s; see its log", path,
                         strerror(-result));
    return 0;
}

int driver_open(const char *socket_path, const struct driver_options *options, struct driver **out,
                struct error *error)
{
    if (!options->queues || options->queues > DRIVER_MAX_QUEUES || !options->regions ||
        options->regions > VHOST_USER_REGIONS_MAX || options->queue_size < DRIVER_MIN_QUEUE_SIZE ||
        options->queue_size > DRIVER_MAX_QUEUE_SIZE || !powerof2(options->queue_size))
        return error_set(error, -EINVAL,
                         "the driver takes 1 to %d memory regions, and 1 to %d queues whose size "
                         "is a power of two from %d to %d",
                         VHOST_USER_REGIONS_MAX, DRIVER_MAX_QUEUES, DRIVER_MIN_QUEUE_SIZE,
                         DRIVER_MAX_QUEUE_SIZE);

    struct driver *driver = must_calloc(1, sizeof(*driver));
    driver->options = *options;
    driver->socket = driver->memory.fd = -1;
    int result = set_up(driver, socket_path, error);
    if (result < 0) {
        driver_close(driver);
        return result;
    }
    *out = driver;
    return 0;
}

void driver_close(struct driver *driver)
{
    close_fd(&driver->socket);
    for (unsigned i = 0; i < driver->queue_count; i++)
        driver_ring_close(&driver->rings[i]);
    driver_memory_close(&driver->memory);
    free(driver);
}

struct driver_ring *driver_queue(struct driver *driver, unsigned index)
{
    return index < driver->queue_count ? &driver->rings[index] : NULL;
}

void driver_kick(struct driver *driver)
{
    for (unsigned i = 0; i < driver->queue_count; i++)
        driver_ring_kick(&driver->rings[i]);
}

int driver_reap(struct driver *driver)
{
    int total = 0;
    for (unsigned i = 0; i < driver->queue_count; i++) {
        int count = driver_ring_reap(&driver->rings[i]);
        if (count < 0)
            return count;
        total += count;
    }
    return total;
}

void driver_want_interrupts(struct driver *driver, bool wanted)
{
    for (unsigned i = 0; i < driver->queue_count; i++)
        driver_ring_want_interrupts(&driver->rings[i], wanted);
}

static int await_interrupt(struct driver *driver, uint64_t deadline)
{
    struct pollfd fds[1 + DRIVER_MAX_QUEUES] = {{.fd = driver->socket, .events = POLLRDHUP}};
    for (unsigned i = 0; i < driver->queue_count; i++)
        fds[1 + i] = (struct pollfd){.fd = driver->rings[i].call_fd, .events = POLLIN};

    uint64_t now = now_ns(), left = deadline > now ? deadline - now : 0;
    struct timespec limit = {(time_t)(left / SECOND), (long)(left % SECOND)};
    int ready = ppoll(fds, 1 + driver->queue_count, &limit, NULL);
    if (ready <= 0)
        return ready == 0 ? -ETIMEDOUT : errno == EINTR ? 0 : -errno;

    for (unsigned i = 0; i < driver->queue_count; i++) {
        if (fds[1 + i].revents)
            driver_ring_count_interrupts(&driver->rings[i]);
    }
    return ready == 1 && fds[0].revents ? -ECONNRESET : 0;
}

int driver_wait(struct driver *driver, uint64_t timeout)
{
    uint64_t deadline = now_ns() + timeout;
    int result;

    driver_kick(driver);
    driver_want_interrupts(driver, true);
    /* No last look after a timeout: it would hide a device that loses interrupts. */
    while ((result = driver_reap(driver)) == 0 && (result = await_interrupt(driver, deadline)) == 0)
        ;
    driver_want_interrupts(driver, false);
    return result;
}

int driver_finish(struct driver *driver, const struct driver_request *request)
{
    int result = 0;
    while (!request->finished && result >= 0)
        result = driver_wait(driver, driver->options.patience);
    return MIN(result, 0);
}
