/* libsmb2's headers, which depend on their order. */
#pragma once

/* clang-format off */
#include <stddef.h>
#include <stdint.h>
#include <time.h>
#include <smb2/smb2.h>
#include <smb2/libsmb2.h>
#include <smb2/libsmb2-raw.h>
/* clang-format on */
