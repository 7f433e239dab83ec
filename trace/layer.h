/* The layer that tells a recorder of every operation. Without a recorder it only notes open files.
 */
#pragma once

#include "core/fs.h"

struct recorder;

struct fs *trace_layer(struct fs *next);

/*
 * Starts recording or, with NULL, stops. `top` is the layer, or a layer above it. Returns false if
 * another recorder is at work.
 */
bool trace_layer_record(struct fs *top, struct recorder *recorder);
