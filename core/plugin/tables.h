#pragma once

#include "trainrun/plugin_graph.h"

namespace trainrun {

// The functions that plugins call.
const trainrun_host& host_table();
const trainrun_graph& graph_table();
const trainrun_schedule& schedule_table();

}  // namespace trainrun
