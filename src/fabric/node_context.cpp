#include <cassert>
#include <utility>

#include "fabric/driver.hpp"
#include "fabric/worker_context.hpp"

namespace ulnet::fabric {

const StaticConfig& NodeContext::get_config() const { return fabric_.get_config(); }

const Nid& NodeContext::get_nid(std::size_t interface) const {
  return fabric_.get_interface(interface).nid;
}

std::size_t NodeContext::get_worker_count() const { return fabric_.get_worker_count(); }

std::size_t NodeContext::get_worker_index(const Nid& peer) const {
  return fabric_.get_worker_index(peer);
}

runtime::Loop& NodeContext::get_loop(std::size_t worker_index) const {
  return fabric_.get_context(worker_index).loop;
}

runtime::Log& NodeContext::get_log(std::size_t worker_index) const {
  return fabric_.get_context(worker_index).log;
}

void NodeContext::set_interface_up(std::size_t interface, bool up,
                                   const std::string& reason) const {
  fabric_.set_interface_up(interface, up, reason);
}

Link& NodeContext::get_link(const Nid& local_nid, const ProcessId& peer) const {
  const WorkerContext& owner = fabric_.get_context(get_worker_index(peer.nid));
  assert(owner.loop.is_current());
  return owner.local_nis[fabric_.find_interface(local_nid).value()]->get_path(peer).get_link();
}

void NodeContext::post_to_link(const Nid& local_nid, const ProcessId& peer,
                               Callback<void(Link&)> function) const {
  const WorkerContext& owner = fabric_.get_context(get_worker_index(peer.nid));
  owner.loop.post([this, &owner, local_nid, peer, function = std::move(function)]() mutable {
    if (owner.is_stopped()) return;
    LocalNi& local_ni = *owner.local_nis[fabric_.find_interface(local_nid).value()];
    if (peer.pid == lustre_pid ? !fabric_.is_local_nid(peer.nid) : local_ni.admit_process(peer)) {
      function(local_ni.get_path(peer).get_link());
    }
  });
}

}  // namespace ulnet::fabric
