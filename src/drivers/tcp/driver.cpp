#include "drivers/tcp/driver.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <functional>
#include <list>
#include <map>
#include <ulnet/format.hpp>
#include <utility>
#include <vector>

#include "drivers/tcp/acceptor.hpp"
#include "drivers/tcp/client_link.hpp"
#include "drivers/tcp/link.hpp"
#include "drivers/tcp/sharing.hpp"
#include "drivers/tcp/socket.hpp"

namespace ulnet::tcp {
namespace {

/// Passes an accepted connection to its link, on the worker that owns the peer's NID.
void dispatch_connection(const fabric::NodeContext& node, const Nid& local_nid,
                         Handshake handshake) {
  const ProcessId peer = handshake.peer_hello.source;
  node.post_to_link(local_nid, peer,
                    [handshake = std::move(handshake)](fabric::Link& link) mutable {
                      static_cast<Link&>(link).accept_connection(std::move(handshake));
                    });
}

class Driver final : public fabric::Driver {
 public:
  Result<void> start_interface(fabric::NodeContext& node, std::size_t interface) override {
    while (scratch_buffers_.size() < node.get_worker_count()) {
      scratch_buffers_.push_back(std::make_unique_for_overwrite<ScratchBuffer>());
    }
    const Nid& nid = node.get_nid(interface);
    if (auto result = check_address(nid); !result || node.get_config().is_client) return result;

    // NIDs of different nets share the acceptor of their address.
    auto acceptor = std::ranges::find_if(acceptors_, [&](const Acceptor& candidate) {
      const Nid& listening_nid = candidate.nids.front();
      return listening_nid.address() == nid.address() && listening_nid.is_large() == nid.is_large();
    });
    const TcpConfig& config = node.get_config().tcp;
    if (acceptor == acceptors_.end()) {
      auto listener = open_listener(nid, config.port);
      if (!listener && listener.error().code == Errc::nid_in_use &&
          has_ulnet_owner(nid, config.port)) {
        return fail(
            Errc::nid_in_use,
            std::format("{} is in use by another ulnet node on this host; stop that node, or "
                        "use another address of this host",
                        nid));
      }
      if (!listener) return fail(std::move(listener.error()));
      acceptor = acceptors_.emplace(acceptor, node.get_loop(0), node.get_log(0), config,
                                    incarnation_, std::move(*listener),
                                    std::bind_front(dispatch_connection, std::cref(node)));
    }
    acceptor->nids.push_back(nid);
    owner_marks_.try_emplace(nid, node.get_loop(0), nid, config.port);
    return {};
  }

  void stop_interface(fabric::NodeContext& node, std::size_t interface) override {
    for (Acceptor& acceptor : acceptors_) std::erase(acceptor.nids, node.get_nid(interface));
    acceptors_.remove_if([](const Acceptor& acceptor) { return acceptor.nids.empty(); });
    owner_marks_.erase(node.get_nid(interface));
  }

  std::unique_ptr<fabric::Link> create_link(fabric::LinkContext& context) override {
    const std::span<std::byte> scratch = *scratch_buffers_[context.worker_index];
    Identity identity{
        .pid = context.local_pid, .incarnation = incarnation_, .abort_count = &abort_count_};
    if (identity.pid == lustre_pid) return std::make_unique<Link>(context, identity, scratch);
    // The PID already differs at each start. With the incarnation of the responder, a peer that
    // ignores PIDs sees one node.
    identity.incarnation = get_host_incarnation();
    return std::make_unique<ClientLink>(context, identity, scratch);
  }

  void stop_listening() override {
    acceptors_.clear();
    owner_marks_.clear();
  }

  [[nodiscard]] bool supports_pids() const override { return true; }

 private:
  using ScratchBuffer = std::array<std::byte, scratch_bytes>;

  /// Peers only compare it with the previous value, to detect a restart.
  std::uint64_t incarnation_ =
      static_cast<std::uint64_t>(std::chrono::system_clock::now().time_since_epoch().count());
  std::atomic<std::uint32_t> abort_count_{0};
  /// Indexed by worker.
  std::vector<std::unique_ptr<ScratchBuffer>> scratch_buffers_;
  std::list<Acceptor> acceptors_;
  std::map<Nid, OwnerMark> owner_marks_;
};

}  // namespace

std::unique_ptr<fabric::Driver> make_driver() { return std::make_unique<Driver>(); }

}  // namespace ulnet::tcp
