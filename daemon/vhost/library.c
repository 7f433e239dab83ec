#include "daemon/vhost/library.h"

#include "core/log.h"
#include "core/offload.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/virtio_config.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <rte_config.h>

#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_log.h>
#include <rte_vhost.h>

#define FEATURES                                                                                   \
    (1ULL << VIRTIO_F_VERSION_1 | 1ULL << VIRTIO_RING_F_INDIRECT_DESC |                            \
     1ULL << VIRTIO_RING_F_EVENT_IDX | VHOST_USER_FEATURE_PROTOCOL)
#define PROTOCOL_FEATURES (VHOST_USER_PROTOCOL_MQ | VHOST_USER_PROTOCOL_REPLY_ACK)

/*
 * The library connects only to a path. Ours is removed as soon as it is made, and reached through
 * a descriptor's name in /proc, so no other process finds it and nothing is left behind.
 */
static struct {
    pthread_mutex_t lock;
    int listener, path_fd;
    int newest_id;
} meeting = {.lock = PTHREAD_MUTEX_INITIALIZER};

static bool listen_in(const char *parent)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    AUTO_FREE char *directory = must_printf("%s/pvnfs-XXXXXX", parent);

    if (strlen(directory) + sizeof("/s") > sizeof(address.sun_path) || !mkdtemp(directory))
        return false;
    snprintf(address.sun_path, sizeof(address.sun_path), "%s/s", directory);
    meeting.listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    /* The mode must still admit us after --user. Until it is gone, the directory keeps others out.
     */
    bool listening = bind(meeting.listener, (struct sockaddr *)&address, sizeof(address)) == 0 &&
                     chmod(address.sun_path, DEFFILEMODE) == 0 &&
                     listen(meeting.listener, 1) == 0 &&
                     (meeting.path_fd = open(address.sun_path, O_PATH | O_CLOEXEC)) >= 0;
    if (!listening)
        close_fd(&meeting.listener);
    unlink(address.sun_path);
    rmdir(directory);
    return listening;
}

int library_prepare(struct error *error)
{
    const char *places[] = {getenv("XDG_RUNTIME_DIR"), getenv("TMPDIR"), "/tmp", "/dev/shm"};
    for (size_t i = 0; i < ARRAY_LEN(places); i++) {
        if (places[i] && listen_in(places[i]))
            return 0;
    }
    return error_set(
        error, -EACCES,
        "cannot make a temporary socket; set TMPDIR to a directory that you can write");
}

static ssize_t write_log(void *cookie, const char *text, size_t size)
{
    log_debug("%.*s", (int)(size && text[size - 1] == '\n' ? size - 1 : size), text);
    return (ssize_t)size;
}

/* Any other way to name cores pins the calling thread to one of them. */
static char *all_cores_option(void)
{
    cpu_set_t allowed;
    char *option = NULL;
    size_t size;
    FILE *text = open_memstream(&option, &size);
    const char *before = "--lcores=0@(";

    if (!text || sched_getaffinity(0, sizeof(allowed), &allowed) < 0)
        log_fatal("cannot list this process's cores: %s", strerror(errno));
    for (int core = 0; core < CPU_SETSIZE; core++) {
        if (CPU_ISSET(core, &allowed)) {
            fprintf(text, "%s%d", before, core);
            before = ",";
        }
    }
    fputc(')', text);
    fclose(text);
    return option;
}

/*
 * Guests wait while a process that takes over starts the library. So the linker puts these in place
 * of two of its functions.
 */
uint64_t clock_rate(void) __asm__("__wrap_get_tsc_freq");
unsigned node_of_core(unsigned core) __asm__("__wrap_eal_cpu_socket_id");
unsigned library_node_of_core(unsigned core) __asm__("__real_eal_cpu_socket_id");

/* It would sleep for 100 ms to time the processor's clock, which nothing that we use reads. */
uint64_t clock_rate(void)
{
    return SECOND;
}

/* It would look for thousands of files in /sys, to give the same answer for an absent core. */
unsigned node_of_core(unsigned core)
{
    static __thread long cores;
    cores = cores ?: sysconf(_SC_NPROCESSORS_CONF);
    return core < cores ? library_node_of_core(core) : 0;
}

/* It would make /run/dpdk, or a dpdk in some other place, and keep nothing there. */
int make_runtime_directory(void) __asm__("__wrap_eal_create_runtime_dir");

int make_runtime_directory(void)
{
    return 0;
}

int library_start(struct error *error)
{
    AUTO_FREE char *cores = all_cores_option();
    char *arguments[] = {"pvnfsd",         "--no-huge",      "-m",  "64", "--no-shconf", "--no-pci",
                         "--no-telemetry", "--iova-mode=va", cores, NULL};

    rte_openlog_stream(fopencookie(NULL, "w", (cookie_io_functions_t){.write = write_log}));
    if (rte_eal_init(ARRAY_LEN(arguments) - 1, arguments) < 0)
        return error_set(error, -EIO,
                         "cannot start DPDK's vhost library: %s; --log-level debug shows why",
                         rte_strerror(rte_errno));
    return 0;
}

/* Runs inside rte_vhost_driver_start. */
static int note_id(int id)
{
    meeting.newest_id = id;
    return 0;
}

static bool connect_library(struct library_device *device)
{
    static const struct rte_vhost_device_ops callbacks = {.new_connection = note_id};
    const char *name = device->name;

    if (rte_vhost_driver_register(name, RTE_VHOST_USER_CLIENT | RTE_VHOST_USER_NO_RECONNECT) < 0)
        return false;
    meeting.newest_id = -1;
    if (rte_vhost_driver_set_features(name, FEATURES) == 0 &&
        rte_vhost_driver_set_protocol_features(name, PROTOCOL_FEATURES) == 0 &&
        rte_vhost_driver_callback_register(name, &callbacks) == 0 &&
        rte_vhost_driver_start(name) == 0)
        device->socket = accept4(meeting.listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    device->id = meeting.newest_id;
    if (device->socket >= 0 && device->id >= 0)
        return true;
    rte_vhost_driver_unregister(name);
    return false;
}

int library_open(struct library_device *device, struct error *error)
{
    /* The library tells its sockets apart by path, so each gets a descriptor of its own. */
    *device = (struct library_device){.socket = -1,
                                      .name_fd = fcntl(meeting.path_fd, F_DUPFD_CLOEXEC, 0)};
    snprintf(device->name, sizeof(device->name), "/proc/self/fd/%d", device->name_fd);

    pthread_mutex_lock(&meeting.lock);
    bool connected = device->name_fd >= 0 && connect_library(device);
    pthread_mutex_unlock(&meeting.lock);
    if (connected)
        return 0;
    close_fd(&device->socket);
    close_fd(&device->name_fd);
    return error_set(
        error, -EIO,
        "DPDK's vhost library refused a new device; it needs /proc and a few free descriptors");
}

static long unregister(void *arg)
{
    struct library_device *device = arg;
    pthread_mutex_lock(&meeting.lock);
    rte_vhost_driver_unregister(device->name);
    pthread_mutex_unlock(&meeting.lock);
    return 0;
}

void library_close(struct library_device *device)
{
    offload(unregister, device, "guest memory to be unmapped");
    close_fd(&device->socket);
    close_fd(&device->name_fd);
}

/* Asked for an acknowledgement, the library reports a failure instead of dropping the device. */
int library_relay(struct library_device *device, const struct message *message,
                  struct message *reply)
{
    struct message copy = *message, acknowledgement;
    struct message *answer = reply ?: &acknowledgement;

    copy.header.flags = VHOST_USER_FLAG_VERSION | (reply ? 0 : VHOST_USER_FLAG_NEED_REPLY);
    int result = message_send(device->socket, &copy);
    if (result == 0)
        result = message_receive(device->socket, answer);
    if (result < 0)
        return result;
    message_close_fds(answer);
    return !reply && acknowledgement.payload.value ? -EINVAL : 0;
}

void library_get_memory(const struct library_device *device, struct guest_memory *out)
{
    struct rte_vhost_memory *table;

    out->count = 0;
    if (rte_vhost_get_mem_table(device->id, &table) < 0)
        return;
    for (; out->count < MIN(table->nregions, ARRAY_LEN(out->regions)); out->count++) {
        const struct rte_vhost_mem_region *region = &table->regions[out->count];
        /* NOLINTNEXTLINE(performance-no-int-to-ptr): the library keeps its mappings as integers */
        char *host = (char *)(uintptr_t)region->host_user_addr;
        out->regions[out->count] =
            (struct guest_region){region->guest_phys_addr, region->size, host};
    }
    free(table);
}

void library_get_ring(const struct library_device *device, unsigned index, struct virtq *queue,
                      int *kick_fd, int *call_fd)
{
    struct rte_vhost_vring ring;
    if (rte_vhost_get_vhost_vring(device->id, (uint16_t)index, &ring) < 0)
        ring = (struct rte_vhost_vring){.kickfd = -1, .callfd = -1};
    queue->descriptors = ring.desc;
    queue->available = ring.avail;
    queue->used = ring.used;
    queue->size = ring.size;
    *kick_fd = ring.kickfd;
    *call_fd = ring.callfd;
}
