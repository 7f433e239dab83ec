/*
 * A packet capture. The first byte says how much is put around the rest, so that chance reaches
 * every depth: nothing, a file's headers, a packet's, or those of an RPC call and its reply too.
 */
#include "trace/capture/capture.h"
#include "proto/xdr.h"
#include "tests/fuzz/fuzz.h"
#include "trace/codec.h"

#include <assert.h>
#include <sys/mman.h>

#define FRAME_MAX 1200

enum wrapping {
    WRAP_NOTHING,
    WRAP_FILE,
    WRAP_PACKET,
    WRAP_RPC,
};

struct builder {
    FILE *file;
    uint32_t sequence[2];
    bool udp;
};

/* `twist` loses, repeats, cuts or fragments the packet. */
static void put_packet(struct builder *builder, unsigned way, struct xdr_out *payload,
                       unsigned twist)
{
    uint8_t frame[64 + FRAME_MAX];
    struct xdr_out out = xdr_out_over(frame, sizeof(frame));
    uint32_t size = (uint32_t)xdr_out_size(payload), step = twist & 0xff;

    builder->sequence[way] += twist >> 8 == 1 ? step : twist >> 8 == 2 ? -step : 0;
    xdr_put_u32(&out, 0x45000000);
    xdr_put_u32(&out, twist >> 8 == 3 ? (step & 1) << 13 | step >> 1 : 0);
    xdr_put_u32(&out, 64U << 24 | (builder->udp ? IPPROTO_UDP : IPPROTO_TCP) << 16);
    xdr_put_u64(&out, way ? 2ULL << 32 | 1 : 1ULL << 32 | 2);
    xdr_put_u32(&out, way ? 2049 << 16 | 700 : 700 << 16 | 2049);
    xdr_put_u32(&out, builder->sequence[way]);
    if (!builder->udp) {
        xdr_put_u32(&out, builder->sequence[!way]);
        xdr_put_u64(&out, (uint64_t)(twist >> 8 == 4 ? 0x5012 : 0x5010) << 48);
    }
    memcpy(xdr_reserve(&out, size), payload->start, size);
    builder->sequence[way] += size;

    uint32_t length = (uint32_t)xdr_out_size(&out);
    uint32_t header[] = {0, 0, twist >> 8 == 5 ? MIN(step, length) : length, length};
    fwrite(header, sizeof(header), 1, builder->file);
    fwrite(frame, header[2], 1, builder->file);
}

static void put_rpc_header(struct xdr_out *out, bool udp, unsigned how, size_t size)
{
    uint32_t call[] = {7, 0, 2, 100003, 3 + (how >> 1 & 1), how & 2 ? 1 : how >> 2, 0, 0, 0, 0};
    uint32_t reply[] = {7, 1, 0, 0, 0, 0};
    size_t count = how & 1 ? ARRAY_LEN(reply) : ARRAY_LEN(call);

    if (!udp)
        xdr_put_u32(out, 0x80000000 | (uint32_t)(4 * count + size));
    for (size_t i = 0; i < count; i++)
        xdr_put_u32(out, (how & 1 ? reply : call)[i]);
}

static void build(FILE *file, struct fuzz_input *input)
{
    static const uint32_t links[] = {1, 113, 276, 0};
    unsigned choice = (unsigned)fuzz_number(input, 1), wrapping = choice & 3;
    struct builder builder = {file, .udp = choice & 4};
    uint32_t link = wrapping == WRAP_FILE ? links[choice >> 2 & 3] : 101;

    if (wrapping == WRAP_FILE && choice & 16) /* pcapng: a section, and an interface's start */
        fwrite((uint32_t[]){0x0a0d0d0a, 28, 0x1a2b3c4d, 1, ~0U, ~0U, 28, 1, 32, link, 65535}, 44, 1,
               file);
    else if (wrapping != WRAP_NOTHING)
        fwrite((uint32_t[]){0xa1b2c3d4, 4 << 16 | 2, 0, 0, 65535, link}, 24, 1, file);
    while (wrapping >= WRAP_PACKET && input->size) {
        uint8_t bytes[FRAME_MAX];
        struct xdr_out payload = xdr_out_over(bytes, sizeof(bytes));
        unsigned how = (unsigned)fuzz_number(input, 1), twist = (unsigned)fuzz_number(input, 2);
        size_t size = fuzz_number(input, 1) * (wrapping == WRAP_RPC ? 4 : 1);
        if (wrapping == WRAP_RPC)
            put_rpc_header(&payload, builder.udp, how, size);
        fuzz_take(input, xdr_reserve(&payload, size), size);
        put_packet(&builder, how & 1, &payload, twist);
    }
    fwrite(input->data, input->size, 1, file);
}

/* Whatever an import writes, a reader must accept. */
static void check_event(struct capture_sink *sink, const struct trace_event *event)
{
    static struct trace_block block;
    static uint8_t bytes[TRACE_BLOCK_SIZE];
    struct trace_event again;

    trace_block_begin(&block, bytes, sizeof(bytes));
    bool fits = trace_block_put(&block, event);
    trace_block_begin(&block, bytes, block.at);
    int result = trace_block_get(&block, &again);
    assert(fits && result == 1 && !memcmp(again.fields, event->fields, sizeof(again.fields)));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    FILE *file = fdopen(memfd_create("capture", 0), "w+b");
    struct capture capture;
    struct error error = {""};

    build(file, &(struct fuzz_input){data, size});
    rewind(file);
    if (capture_read(file, "input", &(struct capture_sink){check_event}, &capture, &error) < 0)
        assert(error.text[0]);
    else
        assert(capture.client_count && capture.counts.calls);
    capture_free(&capture);
    return 0;
}
