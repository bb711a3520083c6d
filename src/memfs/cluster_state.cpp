#include "memfs/cluster_state.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <format>
#include <ulnet/format.hpp>
#include <ulnet/fs/error.hpp>
#include <utility>

#include "lustre/wire/ost.hpp"
#include "memfs/requests.hpp"
#include "rpc/server/dispatcher.hpp"

namespace ulnet::memfs {
namespace {

constexpr std::size_t max_recorded_traps = 100;
constexpr std::size_t max_file_system_name_bytes = 8;
constexpr std::uint32_t max_target_index = 0xfffe;
constexpr unsigned max_hash_bits = 63;
/// Fits a setxattr of the largest value, and an open that is replayed with the largest layout.
constexpr std::size_t max_request_bytes = std::size_t{72} << 10U;

constexpr rpc::Protocol on_portal(rpc::Protocol protocol, Portal request_portal) {
  protocol.request_portal = request_portal;
  protocol.max_request_bytes = max_request_bytes;
  return protocol;
}

/// Returns the portals of Lustre's services.
std::vector<rpc::Protocol> list_protocols() {
  namespace mdt = lustre::mdt;
  namespace ost = lustre::ost;
  rpc::Protocol mdt_io = on_portal(mdt::protocol, mdt::io_portal);
  mdt_io.bulk_portal = ost::protocol.bulk_portal;
  rpc::Protocol cancel = on_portal({}, lustre::ldlm::cancel_request_portal);
  cancel.reply_portal = lustre::ldlm::cancel_reply_portal;
  std::vector protocols{mdt_io, cancel};
  for (const Portal portal : {mdt::protocol.request_portal, mdt::read_page_portal,
                              mdt::allocate_sequence.portal, mdt::look_up_sequence.portal}) {
    protocols.push_back(on_portal(mdt::protocol, portal));
  }
  for (const Portal portal : {ost::protocol.request_portal, ost::io_portal, ost::statfs.portal}) {
    protocols.push_back(on_portal(ost::protocol, portal));
  }
  return protocols;
}

rpc::ServiceOptions make_service_options() {
  // A delayed reply keeps its handler running.
  return {.protocol = lustre::mgs::protocol, .max_running = std::size_t{1} << 16U};
}

bool applies_to(const Fault& fault, std::uint32_t opcode, const TargetServer& target) {
  const bool is_connect = opcode == lustre::mgs::protocol.connect_opcode ||
                          opcode == lustre::mdt::protocol.connect_opcode ||
                          opcode == lustre::ost::protocol.connect_opcode;
  if (fault.count == 0 || (!fault.target.empty() && fault.target != target.name)) return false;
  if (is_connect) return fault.opcode == opcode && fault.kind == Fault::Kind::fail;
  if (fault.kind == Fault::Kind::corrupt_bulk) return opcode == lustre::ost::read.opcode;
  return fault.opcode == 0 || fault.opcode == opcode;
}

std::string describe(const Client& client) {
  return std::format("client {} of {}", client.connection->caller.nid, client.target.name);
}

}  // namespace

ClusterState::ClusterState(const Node& node, Options cluster_options)
    : worker(node.worker()),
      nids(node.nids()),
      options(std::move(cluster_options)),
      server_(std::make_shared<rpc::Server>(node, make_service_options(),
                                            static_cast<rpc::TargetHost*>(this))) {
  if (options.hosts.empty()) options.hosts = {nids};
}

Result<void> ClusterState::validate_options() const {
  const auto is_name_character = [](unsigned char character) {
    return std::isalnum(character) != 0 || character == '_' || character == '-';
  };
  if (options.name.empty() || options.name.size() > max_file_system_name_bytes ||
      !std::ranges::all_of(options.name, is_name_character)) {
    return fail(
        Errc::invalid_argument,
        std::format("the name must be 1 to 8 letters, digits, `_` or `-`, got {:?}", options.name));
  }
  if (options.directory_hash_bits == 0 || options.directory_hash_bits > max_hash_bits) {
    return fail(Errc::invalid_argument,
                std::format("directory_hash_bits must be from 1 to {}, got {}", max_hash_bits,
                            options.directory_hash_bits));
  }
  return {};
}

Result<void> ClusterState::start() {
  if (auto valid = validate_options(); !valid) return valid;
  for (const auto& [kind, count] :
       {std::pair(TargetKind::mgs, 1U), std::pair(TargetKind::mdt, options.mdt_count),
        std::pair(TargetKind::ost, options.ost_count)}) {
    for (std::uint32_t index = 0; index < count; ++index) {
      if (auto added = add_target({kind, index}, {}); !added) return added;
    }
  }
  if (options.mdt_count > 0) {
    const Result<Inode*> root = store.create_inode(0, S_IFDIR | 0755U);
    if (!root) return fail(root.error());
    (*root)->link_count = 2;
    (*root)->directory->parent = root_fid;
  }
  for (const rpc::Protocol& protocol : list_protocols()) server_->add_protocol(protocol);
  add_request_handlers(*this, *server_);
  return server_->start();
}

Task<> ClusterState::shut_down() {
  server_->stop();
  co_await resume_on(worker);  // The server has now removed its exports.
  clear_faults();
  options.reply_delay = {};
  delayed_replies.release_all();
  for (auto& [id, target] : targets) target.end_recovery();
  // A call of a Tree that is in progress may add to `held_locks`.
  for (held_locks.clear(); tasks.get_task_count() > 0; held_locks.clear()) {
    co_await tasks.wait_until_at_most(tasks.get_task_count() - 1);
  }
}

Result<void> ClusterState::add_target(const TargetId& id, OstOptions placement) {
  const bool is_mgs = id.kind == TargetKind::mgs;
  if (id.index > max_target_index) {
    return fs::fail_with_errno(
        EINVAL, std::format("the index must be at most {}, got {}", max_target_index, id.index));
  }
  if (!is_mgs) {
    const auto& hosts = placement.hosts.empty() ? options.hosts : placement.hosts;
    if (auto added = configuration.add_target(id, hosts, placement.is_active); !added) return added;
  }
  if (!placement.is_served) {
    configuration.register_target(id, 1, std::move(placement.current_host));
    return {};
  }
  store.add_volume(id, placement.is_active);
  TargetServer& target = targets.try_emplace(id, *this, id).first->second;
  targets_by_uuid_[configuration.get_full_name(id) + (is_mgs ? "" : "_UUID")] = &target;
  if (!is_mgs) register_target(target, std::nullopt);
  return {};
}

Result<TargetServer*> ClusterState::find_target(std::string_view name) {
  for (auto& [id, target] : targets) {
    if (target.name == name) return &target;
  }
  return fs::fail_with_errno(ENODEV, std::format("there is no target named {:?}", name));
}

void ClusterState::register_target(const TargetServer& target, const std::optional<Nid>& nid) {
  const std::vector<Nid> own_nids = nid ? std::vector{*nid} : nids;
  const std::vector<lustre::Host>& hosts = configuration.get_hosts(target.id);
  const auto host = std::ranges::find_if(hosts, [&](const lustre::Host& candidate) {
    return std::ranges::find_first_of(candidate, own_nids) != candidate.end();
  });
  configuration.register_target(target.id, target.get_instance(),
                                host != hosts.end() ? *host : own_nids);
}

void ClusterState::revoke_configuration(std::string_view name, lustre::ConfigResource kind) {
  if (const auto scope = lustre::LockScope::for_config(name, kind)) {
    tasks.spawn(cycle_configuration_lock(*scope));
  }
}

Task<> ClusterState::cycle_configuration_lock(lustre::LockScope scope) {
  co_await get_target({}).locks.acquire(scope, LockMode::exclusive);
}

std::optional<Fault> ClusterState::take_fault(std::uint32_t opcode, const TargetServer& target) {
  for (Fault& fault : faults) {
    if (!applies_to(fault, opcode, target)) continue;
    if (fault.skip_count > 0) {
      --fault.skip_count;
      continue;
    }
    --fault.count;
    ++report.fault_count;
    return fault;
  }
  return std::nullopt;
}

void ClusterState::clear_faults() {
  faults.clear();
  ++fault_generation;
  faults_cleared.notify_all();
}

void ClusterState::count_request(std::uint32_t opcode, TargetServer& target) {
  ++report.rpc_counts_by_opcode[opcode];
  ++target.rpc_count;
}

void ClusterState::warn(const std::string& text) const {
  if (options.on_warning) options.on_warning(text);
}

void ClusterState::record_trap(const Client& client, std::string_view description) {
  if (report.traps.size() == max_recorded_traps) return;
  warn(report.traps.emplace_back(std::format("{} sent {}", describe(client), description)));
}

void ClusterState::record_eviction(const Client& client, std::string_view reason) {
  ++report.eviction_count;
  warn(std::format("evicting {}: {}", describe(client), reason));
}

void ClusterState::remove_export(rpc::Export& connection) {
  server_->dispatchers.front()->evict(connection);
}

Result<std::uint32_t> ClusterState::connect(rpc::Export& connection, const rpc::Origin& origin,
                                            rpc::Features& features) {
  const auto entry = targets_by_uuid_.find(connection.caller.target);
  if (entry == targets_by_uuid_.end()) return rpc::refuse(ENODEV);
  TargetServer& target = *entry->second;
  const std::uint32_t opcode = origin.protocol->connect_opcode;
  count_request(opcode, target);
  if (const auto fault = take_fault(opcode, target)) return rpc::refuse(fault->error_number);
  return target.connect(connection, origin.local_nid, features);
}

void ClusterState::on_export_removed(rpc::Export& connection, rpc::RemovalCause cause) {
  Client& client = *static_cast<Client*>(connection.host_state);
  if (cause == rpc::RemovalCause::disconnect) {
    const TargetKind kind = client.target.id.kind;
    const rpc::Protocol& target_protocol =
        kind == TargetKind::mdt ? lustre::mdt::protocol : lustre::ost::protocol;
    count_request(
        (kind == TargetKind::mgs ? lustre::mgs::protocol : target_protocol).disconnect_opcode,
        client.target);
  }
  client.target.remove_client(client, cause);
}

}  // namespace ulnet::memfs
