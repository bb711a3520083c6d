#include <memory>
#include <ulnet/region.hpp>
#include <ulnet/worker.hpp>
#include <utility>

#include "node/node_impl.hpp"

namespace ulnet {
namespace {

/// Releases a Region's reference to `entry`, after closing it if `close` is set.
std::size_t release_entry(Worker* worker, portals::MatchEntry* entry, bool close) {
  if (entry == nullptr) return 0;
  if (entry->is_orphaned()) {
    std::default_delete<portals::MatchEntry>()(entry);
    return 0;
  }
  return worker->call([&] {
    portals::Partition& regions = node::get_context(*worker).regions;
    const std::size_t aborted_count = close ? regions.close(*entry) : 0;
    regions.release(*entry);
    return aborted_count;
  });
}

}  // namespace

std::size_t Region::unlink() {
  return release_entry(worker_, std::exchange(entry_, nullptr), true);
}
void Region::detach() { release_entry(worker_, std::exchange(entry_, nullptr), false); }

}  // namespace ulnet
