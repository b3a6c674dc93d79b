#pragma once

#include "kernels/accelerator.h"

namespace trainrun {

// The back end that is always there.
const Accelerator& cpu_accelerator();

}  // namespace trainrun
