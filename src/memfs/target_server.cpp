#include "memfs/target_server.hpp"

#include <algorithm>
#include <format>
#include <utility>

#include "memfs/cluster_state.hpp"
#include "memfs/store/xattrs.hpp"

namespace ulnet::memfs {
namespace {

namespace feature = lustre::feature;
namespace feature2 = lustre::feature2;

/// LRU_RESIZE. With no lock volume in the replies, a kernel client keeps locks until they age.
constexpr std::uint64_t lru_resize_feature = 0x2000000;
constexpr std::uint32_t max_mdt_io_bytes = 1U << 20U;
constexpr std::uint32_t max_ost_io_bytes = 4U << 20U;

/// Those that the client uses, and a few that only a kernel client or a status query does.
rpc::Features get_supported_features(TargetKind kind) {
  if (kind == TargetKind::mgs) return lustre::mgs::features;
  const bool is_mdt = kind == TargetKind::mdt;
  rpc::Features features = is_mdt ? lustre::mdt::client_features : lustre::ost::client_features;
  features.flags |= feature::read_only | feature::lightweight | lru_resize_feature;
  features.flags2 |= is_mdt ? feature2::dom_lvb : 0;
  features.max_io_bytes = is_mdt ? max_mdt_io_bytes : max_ost_io_bytes;
  return features;
}

LockServer::Options make_lock_options(const Options& options, const TargetId& id) {
  // LUSTRE_SP_MDT and LUSTRE_SP_OST have the values of their TargetKind.
  constexpr std::uint8_t mgs_role = 4;
  const auto kind = std::to_underlying(id.kind);
  return {.role = id.kind == TargetKind::mgs ? mgs_role : kind,
          .callback_timeout = options.callback_timeout,
          .first_handle = (Handle{kind} << 60U) | (Handle{id.index} << 44U) | 1U};
}

bool is_recoverable(const Client& client) {
  return client.target.id.kind != TargetKind::mgs && !client.has_feature(feature::lightweight);
}

}  // namespace

TargetServer::TargetServer(ClusterState& cluster, const TargetId& target_id)
    : id(target_id),
      name(get_target_name(id)),
      volume(cluster.store.get_volume(id)),
      locks(cluster.worker, cluster.tasks, *this, make_lock_options(cluster.options, id)),
      cluster_(cluster),
      recovery_timer_(cluster.worker, [this] { end_recovery(); }) {}

Result<void> TargetServer::negotiate(rpc::Features& features) const {
  const rpc::Features offered = features;
  const rpc::Features supported = get_supported_features(id.kind);
  features = {.flags = offered.flags & supported.flags & ~cluster_.options.unsupported_flags,
              .flags2 = offered.flags2 & supported.flags2 & ~cluster_.options.unsupported_flags2,
              .version = lustre::client_version,
              .max_io_bytes = std::min(offered.max_io_bytes, supported.max_io_bytes),
              .lock_bits = offered.lock_bits & supported.lock_bits,
              .target_index = id.index,
              .checksum_types = offered.checksum_types & supported.checksum_types,
              .max_xattr_bytes = max_xattr_bytes,
              .instance = instance_,
              .max_object_bytes = max_object_bytes,
              .max_modifying_rpcs = max_modifying_rpcs};
  const auto has = [&features](std::uint64_t flag) { return (features.flags & flag) != 0; };
  if (has(feature::index) && offered.target_index != id.index) return rpc::refuse(EBADF);
  if (id.kind == TargetKind::mdt && !has(feature::fids)) return rpc::refuse(EBADE);
  if ((has(feature::checksums) && features.checksum_types == 0) ||
      (has(feature::max_io_size) && features.max_io_bytes == 0)) {
    return rpc::refuse(EPROTO);
  }
  if (!has(feature::max_io_size)) features.max_io_bytes = max_payload_bytes;
  return {};
}

Result<std::uint32_t> TargetServer::connect(rpc::Export& connection, const Nid& local_nid,
                                            rpc::Features& features) {
  if (!is_running_ || only_nid_.value_or(local_nid) != local_nid) return rpc::refuse(ENODEV);
  if (const auto agreed = negotiate(features); !agreed) return fail(agreed.error());

  auto* client = static_cast<Client*>(connection.host_state);
  if (client == nullptr) {
    const bool is_awaited = awaited_clients_.contains(connection.caller.uuid);
    const bool is_lightweight = (features.flags & feature::lightweight) != 0;
    if (is_recovering() && !is_awaited && !is_lightweight) return rpc::refuse(EBUSY);
    client = boost::intrusive_ptr(new Client(*this, connection)).detach();
    connection.host_state = client;
    clients_.push_back(*client);
    if (is_awaited) client->recovery_step = RecoveryStep::requests;
  }
  client->features = features;
  if (!is_recoverable(*client)) return 0;
  ++cluster_.report.recoverable_connect_count;
  return rpc::Body::replayable | (is_recovering() ? rpc::Body::recovering : 0);
}

void TargetServer::remove_client(Client& client, rpc::RemovalCause cause) {
  const boost::intrusive_ptr<Client> last_reference(&client, /*add_ref=*/false);
  client.base::Hook<>::unlink();
  client.connection->host_state = nullptr;
  if (cause == rpc::RemovalCause::disconnect) {
    cluster_.report.leaked_handle_count += client.open_files.size();
  } else if (cause == rpc::RemovalCause::silence) {
    cluster_.record_eviction(client, "it has stopped sending requests");
  }
  locks.remove_locks(client);
  for (const auto& [handle, fid] : std::exchange(client.open_files, {})) release_open_file(fid);
  if (is_running_ && awaited_clients_.erase(client.get_uuid()) > 0 && awaited_clients_.empty()) {
    end_recovery();
  }
}

void TargetServer::evict(LockHolder& holder, std::string_view reason) {
  cluster_.record_eviction(static_cast<Client&>(holder), reason);
  cluster_.remove_export(*holder.connection);
}

void TargetServer::evict_all() {
  while (!clients_.empty()) cluster_.remove_export(*clients_.front().connection);
}

void TargetServer::stop() {
  is_running_ = false;
  recovery_timer_.cancel();
  for (Client& client : clients_) {
    if (!is_recoverable(client)) continue;
    auto& lock_handles = awaited_clients_[client.get_uuid()];
    for (const Lock& lock : client.locks) lock_handles.insert(lock.client_handle);
    for (const auto& [handle, fid] : std::exchange(client.open_files, {})) {
      retained_files_.push_back(fid);
    }
  }
  if (!awaited_clients_.empty()) locks.pause();
  evict_all();
  recovery_ended_.notify_all();
}

void TargetServer::start(const StartOptions& options) {
  is_running_ = true;
  only_nid_ = options.nid;
  ++instance_;
  if (options.recovers && is_recovering()) {
    recovery_timer_.start(cluster_.options.recovery_timeout);
  } else {
    end_recovery();
  }
}

bool TargetServer::had_lock(const Client& client, Handle client_handle) const {
  const auto entry = awaited_clients_.find(client.get_uuid());
  return entry != awaited_clients_.end() && entry->second.contains(client_handle);
}

Task<> TargetServer::finish_replay(Client& client) {
  client.recovery_step = RecoveryStep::done;
  client.replayed_locks = {};
  if (awaited_clients_.erase(client.get_uuid()) > 0 && awaited_clients_.empty()) end_recovery();
  while (is_recovering() && !client.is_removed()) co_await recovery_ended_.wait();
}

void TargetServer::end_recovery() {
  recovery_timer_.cancel();
  awaited_clients_.clear();
  for (auto position = clients_.begin(); position != clients_.end();) {
    Client& client = *position++;
    if (client.recovery_step == RecoveryStep::done) continue;
    evict(client, "it did not finish its replay within recovery_timeout");
  }
  for (const fs::Fid& fid : std::exchange(retained_files_, {})) release_open_file(fid);
  locks.resume();
  recovery_ended_.notify_all();
}

Handle TargetServer::open(Client& client, Inode& inode) {
  ++inode.open_count;
  client.open_files.emplace(next_open_handle_, inode.fid);
  return next_open_handle_++;
}

bool TargetServer::close(Client& client, Handle handle) {
  const auto entry = client.open_files.find(handle);
  if (entry == client.open_files.end()) return false;
  release_open_file(entry->second);
  client.open_files.erase(entry);
  return true;
}

void TargetServer::release_open_file(const fs::Fid& fid) {
  // An open stripe ends with its directory.
  Inode* const inode = cluster_.store.find_inode(fid);
  if (inode == nullptr) return;
  --inode->open_count;
  cluster_.store.destroy_if_unused(*inode);
}

Inode* TargetServer::find_inode(const fs::Fid& fid) const {
  return get_mdt(fid) == id ? cluster_.store.find_inode(fid) : nullptr;
}

std::optional<lustre::Lvb> TargetServer::find_lvb(const lustre::Resource& resource) const {
  const Object* const object = volume.find(resource);
  if (object == nullptr) return std::nullopt;
  // On an MDT, the object is the inode.
  const Times& times = id.kind == TargetKind::mdt
                           ? cluster_.store.get_inode(lustre::to_fid(resource)).times
                           : object->times;
  return lustre::Lvb{.size_bytes = object->data.get_size(),
                     .modification_time = times.modification,
                     .access_time = times.access,
                     .change_time = times.change,
                     .block_count = object->data.get_block_count()};
}

std::optional<lustre::Lvb> TargetServer::get_lvb(const Lock& lock) {
  const bool is_dom = (lock.scope.get_inode_bits() & lustre::inode_bit::dom) != 0;
  if (id.kind != TargetKind::ost && !is_dom) return std::nullopt;
  return find_lvb(lock.scope.get_resource()).value_or(lustre::Lvb{});
}

rpc::Xid TargetServer::start_callback(std::uint32_t opcode) {
  ++cluster_.report.rpc_counts_by_opcode[opcode];
  return cluster_.last_callback_xid += rpc::xid_step;
}

void TargetServer::add_to_report(Report& report) const {
  if (rpc_count > 0) report.rpc_counts_by_target[name] = rpc_count;
  if (is_recovering()) ++report.recovering_target_count;
  for (const Client& client : clients_) {
    ++report.client_count;
    report.open_handle_count += client.open_files.size();
    if (id.kind == TargetKind::mgs) continue;
    for (const Lock& lock : client.locks) {
      ++(lock.is_granted ? report.lock_count : report.waiting_lock_count);
    }
  }
}

}  // namespace ulnet::memfs
