// All that the drop-in uses of libpool beyond its public API.
#pragma once

extern "C" {
#include "base/alloc.h"
#include "base/log.h"
#include "base/os/pages.h"
#include "base/os/processor.h"
#include "base/os/thread.h"
#include "base/process.h"
#include "pool/layer.h"
}
