// Blocking access to every worker of a node, from a thread that is not one of them.
#pragma once

#include <functional>
#include <utility>

#include "node/node_impl.hpp"

namespace ulnet::node {

/// Runs `update` on each worker in turn; see Fabric::broadcast_update().
inline void update_workers(const Node& node, std::function<void(fabric::WorkerContext&)> update) {
  Signal completion;
  Node::Impl::from_node(node).get_fabric().broadcast_update(std::move(update),
                                                            [&completion] { completion.raise(); });
  completion.wait();
}

template <class Predicate>
bool is_true_on_any_worker(const Node& node, Predicate predicate) {
  for (std::size_t index = 0; index < node.worker_count(); ++index) {
    Worker& worker = node.worker(index);
    if (worker.call([&] { return predicate(get_context(worker)); })) return true;
  }
  return false;
}

}  // namespace ulnet::node
