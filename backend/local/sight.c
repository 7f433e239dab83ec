/* Looking at an object without opening it for I/O. */
#include "backend/local/local.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#ifndef AT_HANDLE_FID
#define AT_HANDLE_FID 0x200 /* Linux 6.5 */
#endif
#define CONFIGFS_MAGIC 0x62656570
#define FUSECTL_MAGIC 0x65735543

struct fd_path fd_path(int fd)
{
    struct fd_path path;
    snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d", fd);
    return path;
}

static struct timespec timespec_of(struct statx_timestamp time)
{
    return (struct timespec){time.tv_sec, time.tv_nsec};
}

static uint64_t nanoseconds_of(struct statx_timestamp time)
{
    return (uint64_t)time.tv_sec * SECOND + time.tv_nsec;
}

static int examine(int fd, struct statx *status, struct fs_attr *out)
{
    if (statx(fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_BTIME | STATX_MNT_ID, status))
        return -errno;
    *out = (struct fs_attr){
        .fsid = makedev(status->stx_dev_major, status->stx_dev_minor),
        .fileid = status->stx_ino,
        .change = nanoseconds_of(status->stx_ctime),
        .size = status->stx_size,
        .used = status->stx_blocks * 512,
        .atime = timespec_of(status->stx_atime),
        .mtime = timespec_of(status->stx_mtime),
        .ctime = timespec_of(status->stx_ctime),
        .mode = status->stx_mode,
        .nlink = status->stx_nlink,
        .uid = status->stx_uid,
        .gid = status->stx_gid,
        .rdev_major = status->stx_rdev_major,
        .rdev_minor = status->stx_rdev_minor,
    };
    return 0;
}

int sight_attr(int fd, struct fs_attr *out)
{
    struct statx status;
    return examine(fd, &status, out);
}

static enum volume_kind volume_of(int fd)
{
    struct statfs status;
    if (fstatfs(fd, &status))
        return VOLUME_OTHER;
    switch ((uint32_t)status.f_type) {
    case EXT4_SUPER_MAGIC:
    case XFS_SUPER_MAGIC:
    case BTRFS_SUPER_MAGIC:
    case F2FS_SUPER_MAGIC:
        return VOLUME_DISK;
    case OVERLAYFS_SUPER_MAGIC:
        return VOLUME_OVERLAY;
    case TMPFS_MAGIC:
    case RAMFS_MAGIC:
        return VOLUME_MEMORY;
    case PROC_SUPER_MAGIC:
    case SYSFS_MAGIC:
    case DEBUGFS_MAGIC:
    case TRACEFS_MAGIC:
    case SECURITYFS_MAGIC:
    case SELINUX_MAGIC:
    case CGROUP_SUPER_MAGIC:
    case CGROUP2_SUPER_MAGIC:
    case BPF_FS_MAGIC:
    case EFIVARFS_MAGIC:
    case PSTOREFS_MAGIC:
    case BINFMTFS_MAGIC:
    case NSFS_MAGIC:
    case CONFIGFS_MAGIC:
    case FUSECTL_MAGIC:
        return VOLUME_KERNEL;
    default:
        return VOLUME_OTHER;
    }
}

/*
 * The kernel's own file handle holds a generation number, and anybody may ask for it. A birth time
 * is second best: ext4 can use an inode number twice within one tick of its clock.
 */
static uint64_t stamp_of(int fd, enum volume_kind volume, const struct statx *status)
{
    union {
        struct file_handle head;
        char room[sizeof(struct file_handle) + MAX_HANDLE_SZ];
    } handle = {.head.handle_bytes = MAX_HANDLE_SZ};
    int mount;
    int flags = AT_EMPTY_PATH | (volume == VOLUME_OVERLAY ? AT_HANDLE_FID : 0);

    if (!name_to_handle_at(fd, "", &handle.head, &mount, flags))
        return hash_stable(handle.room + sizeof(handle.head), handle.head.handle_bytes, 0);
    if (volume != VOLUME_OVERLAY && (status->stx_mask & STATX_BTIME))
        return nanoseconds_of(status->stx_btime);
    return 0;
}

int sight_fd(int fd, const struct node *near, struct sighting *out)
{
    struct statx status;
    int result = examine(fd, &status, &out->attr);
    if (result < 0)
        return result;

    uint32_t mount = (uint32_t)status.stx_mnt_id;
    out->volume = near && near->identity.mount == mount ? near->volume : volume_of(fd);
    out->identity = (struct identity){
        .device = out->attr.fsid,
        .inode = out->attr.fileid,
        .stamp = stamp_of(fd, out->volume, &status),
        .mount = mount,
        .type = out->attr.mode & S_IFMT,
    };
    return 0;
}

int sight_open(int dir_fd, const char *path, uint64_t resolve)
{
    struct open_how how = {
        .flags = O_PATH | O_NOFOLLOW | O_CLOEXEC,
        .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | resolve,
    };
    return (int)or_errno(syscall(SYS_openat2, dir_fd, path, &how, sizeof(how)));
}

int sight_name(int dir_fd, const struct node *dir, const char *name, uint64_t resolve,
               struct sighting *out)
{
    int fd = sight_open(dir_fd, name, resolve);
    if (fd < 0)
        return fd;
    int result = sight_fd(fd, dir, out);
    if (result < 0)
        close(fd);
    return result < 0 ? result : fd;
}
