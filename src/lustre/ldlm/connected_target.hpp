// A connection to a target, with its locks.
#pragma once

#include <cstdint>
#include <string_view>
#include <ulnet/fs/file_system.hpp>

#include "lustre/ldlm/lock_namespace.hpp"
#include "lustre/target/target_client.hpp"

namespace ulnet::lustre {

/// Reports changes of the connection to fs::Options::on_notice. Await `locks.close()` before
/// destroying it.
class ConnectedTarget final : TargetObserver {
 public:
  /// `options` must outlive it.
  ConnectedTarget(Worker& worker, const Target& target, const fs::Options& options);

  /// True once the target's features are known.
  [[nodiscard]] bool has_connected() const { return has_connected_; }
  [[nodiscard]] std::uint64_t get_eviction_count() const { return eviction_count_; }
  /// See TargetClient::suspend().
  void set_suspended(bool is_suspended) { is_suspended ? client.suspend() : client.resume(); }

  TargetClient client;
  LockNamespace locks;

 private:
  void on_connected() override { has_connected_ = true; }
  void on_lost(const Error& cause) override;
  void on_restored() override;
  void on_evicted() override;
  void send_notice(std::string_view text) const;

  const fs::Options& options_;
  bool has_connected_ = false;
  std::uint64_t eviction_count_ = 0;
};

}  // namespace ulnet::lustre
