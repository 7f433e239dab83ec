/*
 * Reads XDR by a description, and keeps the items that a trace wants. One letter is one item.
 *
 * Skipped:  w  word            h  two words        q  four words      o  opaque
 *           b  bitmap          a  NFSv4 attributes
 * Forms:    [...]  a counted array, or an optional item
 *           (1:...|2:...)  a union; an arm that is not listed is void
 * Handles:  F  `object`        G  `found`          H  `other`
 * Names:    N  `name`          M  `name2`
 * Numbers:  O  `offset`        P  `to_offset`      Z, L  `size`, of one or two words
 *           C, K  `count`, of one or two words     V  `detail`
 * Opaque:   D  its length is the `size`            R  its length adds to the `count`
 * State:    T  a state id as `file`                Q  a state id as `owner`
 *           W  a lock owner as `owner`
 * Flags:    X  share access    Y  lock type        S  stability       E  end of file
 *           U, I  take no bytes: the open may, or must, create
 * Objects:  t  a type          A, B  attributes of NFSv4 or NFSv3
 *           c, s  attributes to set, of NFSv4 or NFSv3
 *           =  a type that is also the tag of the union after it
 * Listings: l  a list of entries, whose shape is in the reading's `entry`
 */
#pragma once

#include "trace/capture/message.h"

struct reading {
    struct cursor *cursor;
    struct trace_event *event;
    uint64_t server; /* salts handles, which only their own server keeps apart */
    const char *entry;
    struct cursor entries; /* out: where the list of entries starts */
};

/* False if the message ended first, or does not have that shape. */
bool shape_read(struct reading *reading, const char *shape);
