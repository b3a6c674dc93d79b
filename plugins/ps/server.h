#pragma once

#include "options.h"

namespace ps {

// Holds this server's share of the parameters and answers workers, until the job is over.
void run_server(Context& context, const Options& options);

}  // namespace ps
