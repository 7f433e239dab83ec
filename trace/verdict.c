#include "trace/verdict.h"

#include "trace/numbers.h"

#include <stdlib.h>
#include <string.h>

#define SMALL_READ (8 * KIB)
#define IN_A_ROW_LEAST 8
#define SAMPLES_LEAST 100

/*
 * In the published figures below, a native read takes 85 us in all, and behind NAT a virtual one
 * takes at least 259 us more. Between these two bounds the answer is "unknown".
 */
#define PHYSICAL_AT_MOST (60 * MICROSECOND)
#define VIRTUAL_AT_LEAST (150 * MICROSECOND)
#define PAUSE_AT_LEAST (5 * MILLISECOND) /* no network card explains this */
#define QUICK_BY_CHANCE 2
#define LOCALLY_ADMINISTERED 0x02 /* in a hardware address's first byte */

static const struct {
    uint8_t prefix[3];
    const char *name;
} hypervisors[] = {
    {{0x52, 0x54, 0x00}, "KVM"},       {{0x00, 0x50, 0x56}, "VMware"},
    {{0x00, 0x0c, 0x29}, "VMware"},    {{0x00, 0x05, 0x69}, "VMware"},
    {{0x00, 0x03, 0xff}, "Hyper-V"},   {{0x00, 0x15, 0x5d}, "Hyper-V"},
    {{0x00, 0x16, 0x3e}, "Xen"},       {{0x08, 0x00, 0x27}, "VirtualBox"},
    {{0x00, 0x1c, 0x42}, "Parallels"}, {{0x00, 0x0f, 0x4b}, "Virtual Iron"},
    {{0x00, 0x1c, 0x14}, "VMware"},    {{0xbc, 0x24, 0x11}, "Proxmox"},
    {{0x00, 0x1a, 0x4a}, "oVirt"},     {{0x50, 0x6b, 0x8d}, "Nutanix"},
    {{0x58, 0x9c, 0xfc}, "bhyve"},     {{0x00, 0x21, 0xf6}, "Oracle VM"},
    {{0x00, 0x18, 0x51}, "Virtuozzo"},
};

/* MB/s of 4 KiB reads, fastest first. */
static const struct {
    double bandwidth;
    const char *name;
} profiles[] = {
    {48.3, "native"},           {28.3, "virtio, bridged"},    {11.9, "virtio, behind NAT"},
    {10.2, "RTL8139, bridged"}, {4.6, "RTL8139, behind NAT"},
};

void pace_note_call(struct pace *pace, uint64_t time)
{
    bool in_turn = pace->answered && time >= pace->last_reply;
    uint64_t turnaround = time - pace->last_reply;

    pace->in_a_row = in_turn ? pace->in_a_row + 1 : 0;
    pace->quick += in_turn && turnaround <= PHYSICAL_AT_MOST;
    if (pace->in_a_row >= IN_A_ROW_LEAST) {
        histogram_note(&pace->turnarounds, turnaround);
        if (pace->small_read) {
            histogram_note(&pace->read_turnarounds, turnaround);
            histogram_note(&pace->read_cycles, time - pace->last_call);
        }
    }
    pace->last_call = time;
    pace->answered = pace->small_read = false;
}

void pace_note_event(struct pace *pace, const struct trace_event *event)
{
    if (event->start != pace->last_call) {
        pace->in_a_row = event->latency ? 0 : pace->in_a_row;
    } else if (event->latency) {
        pace->answered = true;
        pace->last_reply = event->start + event->latency;
        pace->small_read |= trace_op_action(event->op) == ACTION_READ && event->size <= SMALL_READ;
    }
}

void pace_free(struct pace *pace)
{
    free(pace->turnarounds);
    free(pace->read_turnarounds);
    free(pace->read_cycles);
}

unsigned sender_hops(const struct sender *sender)
{
    unsigned left = sender->hop_limit;
    return (left <= 64 ? 64 : left <= 128 ? 128 : 255) - left;
}

#define say(evidence, ...) json_array_append_new(evidence, json_sprintf(__VA_ARGS__))

/* NAT in a program hides VMs behind its host's own card and hop limit, but uses ordinary ports. */
static const char *doubt_of_card(const struct sender *sender, bool alone)
{
    if (sender->mac[0] & LOCALLY_ADMINISTERED)
        return "was made up locally, which proves nothing";
    if (!alone)
        return "is a card maker's, but several clients use that card";
    return sender->reserved_port ? NULL
                                 : "is a card maker's, but the port is one that NAT would choose";
}

static enum verdict read_address(const struct sender *sender, bool alone, const char **hypervisor,
                                 json_t *evidence)
{
    const uint8_t *mac = sender->mac;
    unsigned hops = sender_hops(sender);

    if (hops) {
        say(evidence, "it is %u router%s away, which hides its hardware address", hops,
            hops == 1 ? "" : "s");
        return VERDICT_UNKNOWN;
    }
    if (!sender->has_mac) {
        say(evidence, "the capture has no hardware address for it");
        return VERDICT_UNKNOWN;
    }
    for (size_t i = 0; i < ARRAY_LEN(hypervisors); i++) {
        if (!memcmp(mac, hypervisors[i].prefix, 3)) {
            *hypervisor = hypervisors[i].name;
            say(evidence, "the address prefix %02x:%02x:%02x belongs to %s", mac[0], mac[1], mac[2],
                *hypervisor);
            return VERDICT_VIRTUAL;
        }
    }
    const char *doubt = doubt_of_card(sender, alone);
    say(evidence, "the address prefix %02x:%02x:%02x %s", mac[0], mac[1], mac[2],
        doubt ?: "is a card maker's, and it alone uses that card, from a reserved port");
    return doubt ? VERDICT_UNKNOWN : VERDICT_PHYSICAL;
}

/* 0 if there are too few to tell. */
static uint64_t median(const struct histogram *histogram)
{
    bool enough = histogram && histogram->count >= SAMPLES_LEAST;
    return enough ? MAX(histogram_percentile(histogram, 50), 1) : 0;
}

/* Nearest by ratio. */
static size_t nearest_profile(double bandwidth)
{
    size_t i = 0;
    while (i + 1 < ARRAY_LEN(profiles) &&
           bandwidth * bandwidth < profiles[i].bandwidth * profiles[i + 1].bandwidth)
        i++;
    return i;
}

/* A slow pace may also be a program that thinks, or a long way, so it needs more support. */
static const char *doubt_of_slowness(const struct sender *sender, const struct pace *pace)
{
    uint64_t turnaround = median(pace->read_turnarounds);

    if (!turnaround)
        return "it has no run of small reads by which to tell a slow path from a busy program";
    if (turnaround < VIRTUAL_AT_LEAST)
        return "that is between a physical and a virtual machine's pace";
    if (turnaround >= PAUSE_AT_LEAST)
        return "it pauses between reads for longer than any network card explains";
    if (pace->quick > QUICK_BY_CHANCE)
        return "at times it is as quick as a physical machine, so its program may set the pace";
    return sender_hops(sender) > 1 ? "its distance may be what slows it" : NULL;
}

static enum verdict read_pace(const struct sender *sender, const struct pace *pace, bool decides,
                              json_t *report, json_t *evidence)
{
    uint64_t turnaround = median(pace->turnarounds), cycle = median(pace->read_cycles);

    if (!turnaround) {
        if (decides)
            say(evidence, "it makes too few calls one at a time to show its pace");
        return VERDICT_UNKNOWN;
    }
    json_object_set_new(report, "turnaround_us", json_share(turnaround, MICROSECOND));
    say(evidence, "its next call follows a reply after %.0f us (median of %ju)",
        (double)turnaround / MICROSECOND, (uintmax_t)pace->turnarounds->count);
    if (cycle) {
        double bandwidth = 4.0 * KIB * MICROSECOND / (double)cycle;
        size_t nearest = nearest_profile(bandwidth);
        json_object_set_new(report, "small_read_mb_per_s", json_real(bandwidth));
        json_object_set_new(report, "nearest_profile", json_string(profiles[nearest].name));
        say(evidence, "4 KiB reads at its pace give %.1f MB/s, nearest to the published %.1f (%s)",
            bandwidth, profiles[nearest].bandwidth, profiles[nearest].name);
    }
    if (turnaround <= PHYSICAL_AT_MOST)
        return VERDICT_PHYSICAL;

    const char *doubt = doubt_of_slowness(sender, pace);
    if (doubt && decides)
        say(evidence, "%s", doubt);
    return doubt ? VERDICT_UNKNOWN : VERDICT_VIRTUAL;
}

enum verdict judge_client(const struct sender *sender, bool alone, const struct pace *pace,
                          json_t *report)
{
    static const char *const names[] = {"unknown", "physical", "virtual"};
    json_t *evidence = json_array();
    const char *hypervisor = NULL;
    enum verdict by_address = read_address(sender, alone, &hypervisor, evidence);
    enum verdict by_pace = read_pace(sender, pace, !by_address, report, evidence);
    enum verdict verdict = by_address ?: by_pace;

    /* A VM can be given any address, or a whole card. */
    if (by_address == VERDICT_PHYSICAL && median(pace->turnarounds) >= VIRTUAL_AT_LEAST &&
        pace->quick <= QUICK_BY_CHANCE) {
        say(evidence, "its address is a physical machine's, but it never has the pace of one");
        verdict = VERDICT_UNKNOWN;
    }
    json_object_update_new(report, json_pack("{ss ss? ss? so}", "verdict", names[verdict], "basis",
                                             !verdict     ? NULL
                                             : by_address ? "address"
                                                          : "pace",
                                             "hypervisor", hypervisor, "evidence", evidence));
    return verdict;
}
