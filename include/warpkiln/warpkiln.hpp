// The C++ interface. Include this header: what the others hold may move between them. `detail` is private.
#pragma once

#include "warpkiln/error.hpp"
#include "warpkiln/runtime.hpp"
