/* A cache over a source and a device that misbehave to order, set up anew for each test. */
#pragma once

#include "core/sync.h"
#include "core/timer.h"
#include "tests/unit/cache/fakes.h"

#include <errno.h>
#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

/* It needs the above first. */
#include <cmocka.h>

#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

extern struct nas nas;
extern struct disk *disk;
extern struct rig rig;
extern uint8_t data[FILE_SIZE];
extern const struct cache_options through, back;

void change_at_source(unsigned file, int byte);
int set_up(void **state);
int tear_down(void **state);
void start(struct cache_options options);
void assert_reads(struct fs_file *file, int byte);
/* Returns whether the source was asked. */
bool open_and_read(int byte);
void write_block(struct fs_file *file, unsigned block, int byte);
int at_source(unsigned file, unsigned block);
