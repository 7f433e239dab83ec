/*
 * umount returns before a host mount's daemon has let go of its source, so a script's next command
 * would find the source taken. The mount's keeper therefore listens under a name made from the
 * source, and once it has been unmounted, keeps whoever calls there waiting until it exits.
 */
#pragma once

/* Returns a listening socket, or -1 if another mount of the source has the name. */
int mount_end_listen(const char *source);

/* For the keeper, when that socket is readable. Returns -1 once it needs no more watching. */
int mount_end_answer(int listener, int fuse_fd);

/* Returns at once unless a mount of `source` is just ending. */
void mount_end_await(const char *source);
