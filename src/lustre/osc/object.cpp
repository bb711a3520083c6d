#include "lustre/osc/object.hpp"

#include <format>
#include <ulnet/fs/error.hpp>

#include "lustre/wire/intent.hpp"

namespace ulnet::lustre::osc {
namespace {

constexpr LockMode read_mode = LockMode::protected_read;
constexpr Extent whole_object{};

/// The resource of a DoM part also has locks that cover only metadata.
bool covers_data(const Lock& lock) {
  const LockScope& scope = lock.get_scope();
  return scope.get_type() == LockType::extent || (scope.get_inode_bits() & inode_bit::dom) != 0;
}

ByteRange get_locked_range(const Lock& lock) {
  const Extent& extent = lock.get_scope().get_extent();
  return {.start = extent.first, .end = std::min(extent.last, max_file_bytes - 1) + 1};
}

}  // namespace

Task<Result<Lvb>> Object::get_attributes(std::stop_token stop) {
  if (const auto cached = get_cached_attributes()) co_return *cached;
  const auto prepared = co_await prepare_enqueue(glimpse_gate_, stop);
  if (!prepared) co_return fail(prepared.error());
  if (const auto cached = get_cached_attributes()) co_return *cached;

  const auto scope = make_scope(whole_object);
  if (!scope) co_return fail(scope.error());
  auto request = is_on_mdt()
                     ? target_->client.finish_in_background(glimpse_on_mdt(*target_, *scope), stop)
                     : target_->locks.glimpse(*scope, stop);
  const Result<Glimpse> glimpse = co_await glimpse_gate_.run(std::move(request));
  if (!glimpse) co_return fail(glimpse.error());
  if (is_on_mdt() && glimpse->lock.is_valid()) set_dom_attributes(glimpse->lvb);
  co_return glimpse->lvb;
}

Task<Result<Glimpse>> Object::glimpse_on_mdt(ConnectedTarget& target, LockScope scope) {
  mdt::GlimpseIntentRequest request;
  auto enqueued = co_await target.locks.enqueue(mdt::glimpse_intent, request,
                                                {.scope = scope, .flags = lock_flag::has_intent});
  if (!enqueued) co_return fail(std::move(enqueued.error()));
  const auto& [lock_reply, body] = enqueued->reply.contents;
  if (const int error_number = lock_reply.get_intent_errno(); error_number != 0) {
    co_return fail(target.client.add_target_name(fs::fail_with_errno(error_number).error()));
  }
  if (!body || !body->has(valid::dom_size)) {
    co_return fail(target.client.add_target_name(
        {.code = Errc::protocol, .message = "the reply to a glimpse has no size"}));
  }
  co_return Glimpse{.lvb = {.size_bytes = body->dom_size_bytes,
                            .modification_time = body->modification_time,
                            .access_time = body->access_time,
                            .change_time = body->change_time,
                            .block_count = body->dom_block_count},
                    .lock = std::move(enqueued->lock)};
}

std::optional<Lvb> Object::get_cached_attributes() const {
  if (dom_attributes_) return *dom_attributes_;
  if (!is_attached()) return std::nullopt;
  for (const Lock& lock : get_locks()) {
    if (covers_data(lock) && lock.get_lvb() && lock.get_scope().get_extent() == whole_object) {
      return lock.get_lvb();
    }
  }
  return std::nullopt;
}

void Object::set_dom_attributes(const Lvb& attributes) {
  if (dom_attributes_) return;
  ConnectedTarget* const target = targets_.find(address_.kind, address_.target_index);
  if (target == nullptr) return;
  set_target(*target);
  dom_attributes_ = std::make_unique<Lvb>(attributes);
}

std::uint64_t Object::get_known_minimum_size() const {
  if (dom_attributes_) return dom_attributes_->size_bytes;
  if (!is_attached()) return 0;
  std::uint64_t size_bytes = 0;
  for (const Lock& lock : get_locks()) {
    // A truncation locks from the new size on, so it cannot go below a lock's end unnoticed.
    if (const auto& lvb = lock.get_lvb(); lvb && covers_data(lock)) {
      size_bytes = std::max(size_bytes, std::min(lvb->size_bytes, get_locked_range(lock).end));
    }
  }
  return size_bytes;
}

LockReference Object::match_lock(ByteRange range) const {
  if (!is_attached()) return {};
  return is_on_mdt() ? match(read_mode, inode_bit::dom) : match(read_mode, range.to_extent());
}

Task<Result<LockReference>> Object::acquire_lock(ByteRange range, std::stop_token stop) {
  const auto prepared = co_await prepare_enqueue(lock_gate_, stop);
  if (!prepared) co_return fail(prepared.error());
  if (LockReference lock = match_lock(range)) co_return lock;
  const auto scope = make_scope(range.to_extent());
  if (!scope) co_return fail(scope.error());
  co_return co_await lock_gate_.run(target_->locks.acquire(*scope, read_mode, stop));
}

Task<Result<void>> Object::read(const ObjectBuffer& buffer, Locking locking, std::stop_token stop) {
  if (target_ == nullptr) {
    if (auto connected = co_await connect(stop); !connected) co_return connected;
  }
  co_return co_await read_object(target_->client, address_.id, buffer, locking, stop);
}

Task<Result<std::uint64_t>> Object::seek(std::uint64_t offset, fs::SeekTarget seek_target,
                                         std::stop_token stop) {
  const auto attributes = co_await get_attributes(stop);
  if (!attributes) co_return fail(attributes.error());
  const bool seeks_data = seek_target == fs::SeekTarget::data;
  const std::uint64_t result_past_end = seeks_data ? max_file_bytes : offset;
  if (offset >= attributes->size_bytes) co_return result_past_end;
  if ((target_->client.get_features().flags2 & feature2::seek) == 0) {
    // Before 2.14 a server cannot seek, so all of the object counts as data.
    co_return seeks_data ? offset : attributes->size_bytes;
  }
  const auto found = co_await seek_object(target_->client, address_.id, offset, seek_target, stop);
  if (!found) co_return fail(found.error());
  co_return found->value_or(result_past_end);
}

Task<Result<void>> Object::prepare_enqueue(base::FetchGate& gate, std::stop_token stop) {
  if (target_ == nullptr) {
    if (auto connected = co_await connect(stop); !connected) co_return connected;
  }
  if (!co_await gate.wait(stop)) co_return fail(make_interruption_error());
  co_return {};
}

Error Object::make_interruption_error() const {
  return target_->client.add_target_name(
      {.code = Errc::cancelled, .message = "interrupted while waiting for a reply"});
}

Error Object::make_lost_lock_error() const {
  return target_->client.add_target_name({.code = Errc::connection_lost,
                                          .message = "a lock was lost during a read",
                                          .cause = Cause::evicted});
}

Task<Result<void>> Object::connect(std::stop_token stop) {
  const auto target = co_await targets_.connect(address_.kind, address_.target_index, stop);
  if (!target) co_return fail(target.error());
  set_target(**target);
  co_return {};
}

void Object::set_target(ConnectedTarget& target) {
  if (std::exchange(target_, &target) != nullptr) return;
  attach(target.locks, is_on_mdt() ? to_resource(fs::to_fid(address_.id, address_.target_index))
                                   : to_resource(address_.id));
}

Result<LockScope> Object::make_scope(const Extent& extent) const {
  return is_on_mdt()
             ? LockScope::for_inode(fs::to_fid(address_.id, address_.target_index), inode_bit::dom)
             : LockScope::for_extent(address_.id, extent);
}

void Object::on_lock_lost(const Lock& lock) {
  if (!covers_data(lock)) return;
  dom_attributes_.reset();
  if (cache) cache->drop(get_locked_range(lock));
}

}  // namespace ulnet::lustre::osc
