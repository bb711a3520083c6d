// One object of a file: its locks, and the attributes that they cover.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <stop_token>

#include "base/fetch_gate.hpp"
#include "lustre/ldlm/target_set.hpp"
#include "lustre/osc/object_rpcs.hpp"

namespace ulnet::lustre::osc {

struct ObjectAddress {
  /// An MDT for the DoM part of a file.
  TargetKind kind = TargetKind::ost;
  std::uint32_t target_index = 0;
  fs::ObjectId id;
};

/// Data that is cached under an object's locks.
class ObjectCache : public base::Polymorphic {
 public:
  /// Called before the lock on `range` is cancelled.
  virtual void drop(ByteRange range) = 0;
};

class Object final : LockOwner {
 public:
  Object(TargetSet& targets, const ObjectAddress& address) : targets_(targets), address_(address) {}

  [[nodiscard]] bool is_on_mdt() const { return address_.kind == TargetKind::mdt; }
  [[nodiscard]] bool is_target_down() const {
    return targets_.is_down(address_.kind, address_.target_index);
  }

  /// Costs no RPC while a lock covers the whole object. Otherwise it costs a glimpse, which lets
  /// writers keep their locks, and brings such a lock if there is no writer.
  Task<Result<Lvb>> get_attributes(std::stop_token stop);
  /// Returns what get_attributes() would, if that needs no RPC.
  [[nodiscard]] std::optional<Lvb> get_cached_attributes() const;
  /// For an object on an MDT: `attributes` came with a DOM lock that the client still holds.
  void set_dom_attributes(const Lvb& attributes);
  /// Returns a size that the object keeps for as long as the client keeps its locks.
  [[nodiscard]] std::uint64_t get_known_minimum_size() const;

  /// Returns a PR lock on `range` if the client has one, or else an empty reference.
  [[nodiscard]] LockReference match_lock(ByteRange range) const;
  Task<Result<LockReference>> acquire_lock(ByteRange range, std::stop_token stop);

  /// See read_object().
  Task<Result<void>> read(const ObjectBuffer& buffer, Locking locking, std::stop_token stop);
  /// Returns the first offset from `offset` on that is data or a hole. Everything past the end of
  /// the object is a hole; `max_file_bytes` means that there is no more data.
  Task<Result<std::uint64_t>> seek(std::uint64_t offset, fs::SeekTarget seek_target,
                                   std::stop_token stop);

  // These name the target, so the object must have been used.
  [[nodiscard]] Error make_interruption_error() const;
  /// Counts as an eviction: the call can be repeated.
  [[nodiscard]] Error make_lost_lock_error() const;

  std::unique_ptr<ObjectCache> cache;

 private:
  /// Connects to the target, and waits for an enqueue in `gate`, which may make another one
  /// unnecessary.
  Task<Result<void>> prepare_enqueue(base::FetchGate& gate, std::stop_token stop);
  Task<Result<void>> connect(std::stop_token stop);
  void set_target(ConnectedTarget& target);
  [[nodiscard]] Result<LockScope> make_scope(const Extent& extent) const;
  /// Must be awaited through finish_in_background().
  static Task<Result<Glimpse>> glimpse_on_mdt(ConnectedTarget& target, LockScope scope);
  void on_lock_lost(const Lock& lock) override;

  TargetSet& targets_;
  const ObjectAddress address_;
  /// Null until the first use.
  ConnectedTarget* target_ = nullptr;
  base::FetchGate glimpse_gate_;
  base::FetchGate lock_gate_;
  /// Only for an object on an MDT, where intents grant locks without an Lvb.
  std::unique_ptr<Lvb> dom_attributes_;
};

}  // namespace ulnet::lustre::osc
