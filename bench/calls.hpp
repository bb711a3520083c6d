#pragma once

#include <ulnet/node.hpp>

#include "two_processes.hpp"

namespace ulnet::bench {

Result<void> serve_calls(const Settings& settings, const Node& node, const ServeCallback& serve);
Result<Measurement> make_calls(const Settings& settings, Worker& worker, const Nid& server);

}  // namespace ulnet::bench
