#pragma once

#include <string>

#include "daemon/daemon.hpp"
#include "daemon/query_executor.hpp"

namespace ulnet::daemon {

/// Returns the metrics of `daemon` in the Prometheus text format. Series that require a worker
/// query are omitted if the query takes more than 1 s.
std::string format_metrics(Daemon& daemon, QueryExecutor& executor);

}  // namespace ulnet::daemon
