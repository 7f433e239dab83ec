/*
 * A short cut through a capture file. libpcap copies every byte of every packet, and that would
 * be most of an import's time, since the bytes are mostly file data which nothing here looks at.
 */
#pragma once

#include "trace/capture/packet.h"

#include <pcap/pcap.h>

/*
 * For a file that libpcap has just opened. Gives `take` each frame up to the first that is in any
 * way unusual, and leaves libpcap to go on from there. Other kinds of file it leaves alone.
 */
void mapped_read(pcap_t *pcap, void (*take)(void *arg, uint64_t time, struct span frame),
                 void *arg);
