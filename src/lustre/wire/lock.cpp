#include "lustre/wire/lock.hpp"

#include <algorithm>
#include <format>
#include <ulnet/fs/error.hpp>

#include "base/check.hpp"

namespace ulnet::lustre {
namespace {

constexpr std::size_t lock_request_header_bytes = 8 + packed_bytes<LockDescriptor>;
/// A server ignores a request that has room for fewer.
constexpr std::size_t min_handle_count = 2;
constexpr std::uint64_t page_offset_mask = page_bytes - 1;

std::unexpected<Error> fail_descriptor(std::string_view problem) {
  return fail(Errc::protocol, std::format("invalid lock descriptor: {}", problem));
}

}  // namespace

bool are_compatible(LockMode first, LockMode second) {
  using enum LockMode;
  if (first == null || second == null) return true;
  if (first == exclusive || second == exclusive) return false;
  if (first == second) return first != protected_write;
  if (first == group || second == group) return false;
  return first == concurrent_read || second == concurrent_read;
}

Resource to_resource(const fs::ObjectId& object) {
  if (fs::get_object_sequence(object) == 0) return {{fs::get_object_number(object), 0, 0, 0}};
  return {{object.first_word, object.second_word, 0, 0}};
}

Resource to_resource(std::string_view file_system_name, ConfigResource kind) {
  std::array<std::byte, 8> name{};
  std::ranges::copy(std::as_bytes(std::span(file_system_name.substr(0, name.size()))),
                    name.begin());
  Resource resource{{0, std::to_underlying(kind), 0, 0}};
  unpack(name.data(), resource.words[0], std::endian::little);
  return resource;
}

Result<LockScope> LockScope::for_inode(const fs::Fid& fid, std::uint64_t inode_bits) {
  if (!is_valid(fid)) {
    return fs::fail_with_errno(EINVAL, std::format("{} is not a valid FID", to_string(fid)));
  }
  return from_descriptor(
      {.type = LockType::inode_bits, .resource = to_resource(fid), .policy = {inode_bits}});
}

Result<LockScope> LockScope::for_extent(const fs::ObjectId& object, Extent extent) {
  return from_descriptor(
      {.type = LockType::extent,
       .resource = to_resource(object),
       .policy = {extent.first & ~page_offset_mask, extent.last | page_offset_mask}});
}

Result<LockScope> LockScope::for_config(std::string_view file_system_name, ConfigResource kind) {
  return from_descriptor(
      {.type = LockType::plain, .resource = to_resource(file_system_name, kind)});
}

Result<LockScope> LockScope::from_descriptor(const LockDescriptor& descriptor) {
  if (descriptor.resource.words[0] == 0) return fail_descriptor("the resource starts with 0");
  LockScope scope(descriptor.type, descriptor.resource);
  if (descriptor.type == LockType::extent) {
    scope.extent_ = descriptor.get_extent();
    const auto [first, last] = scope.extent_;
    if (first > last || first % page_bytes != 0 || last % page_bytes != page_offset_mask) {
      return fail_descriptor(std::format("[{:#x}, {:#x}] is not a range of pages", first, last));
    }
  } else if (descriptor.type == LockType::inode_bits) {
    scope.inode_bits_ = descriptor.get_inode_bits();
    if (scope.inode_bits_ == 0 || (scope.inode_bits_ & ~inode_bit::all) != 0) {
      return fail_descriptor(std::format("the inode bits are {:#x}", scope.inode_bits_));
    }
  } else if (descriptor.type != LockType::plain) {
    return fail_descriptor(
        std::format("type {} is not supported", std::to_underlying(descriptor.type)));
  }
  return scope;
}

LockDescriptor LockScope::make_descriptor(LockMode requested_mode, LockMode granted_mode) const {
  LockDescriptor descriptor{.type = type_,
                            .resource = resource_,
                            .requested_mode = requested_mode,
                            .granted_mode = granted_mode,
                            .policy = {inode_bits_}};
  if (type_ == LockType::extent) descriptor.policy = {extent_.first, extent_.last};
  return descriptor;
}

LockRequest LockRequest::make_enqueue(const LockScope& scope, LockMode mode, std::uint32_t flags,
                                      Handle client_handle, std::span<const Handle> early_cancels) {
  base::check(is_valid(mode) && client_handle != 0, "an enqueue has a mode and a handle");
  LockRequest request;
  request.flags_ = flags;
  request.descriptor_ = scope.make_descriptor(mode);
  request.handles_ = {client_handle};
  request.append_handles(early_cancels);
  return request;
}

LockRequest LockRequest::make_cancel(std::span<const Handle> server_handles) {
  LockRequest request;
  request.handles_.clear();
  request.append_handles(server_handles);
  return request;
}

LockRequest LockRequest::make_callback(const LockDescriptor& descriptor, std::uint32_t flags,
                                       Handle client_handle, Handle server_handle) {
  LockRequest request;
  request.flags_ = flags;
  request.descriptor_ = descriptor;
  request.handles_ = {client_handle, server_handle};
  return request;
}

void LockRequest::append_handles(std::span<const Handle> handles) {
  handles_.insert(handles_.end(), handles.begin(), handles.end());
  base::check(handles_.size() <= max_handles, "a lock request has at most max_handles handles");
  if (!handles.empty()) handle_count_ = static_cast<std::uint32_t>(handles_.size());
  if (handles_.size() < min_handle_count) handles_.resize(min_handle_count);
}

std::span<const Handle> LockRequest::get_cancels() const {
  return {handles_.data(), handle_count_};
}

std::span<const Handle> LockRequest::get_early_cancels() const {
  return get_cancels().subspan(handle_count_ == 0 ? 0 : 1);
}

std::size_t LockRequest::get_size_bytes() const {
  return lock_request_header_bytes + (handles_.size() * sizeof(Handle));
}

void LockRequest::write(std::byte* output) const {
  base::check(handles_[0] != 0, "a lock request names a lock");
  output = pack(pack(pack(output, flags_), handle_count_), descriptor_);
  for (const Handle handle : handles_) output = pack(output, handle);
}

bool LockRequest::read(ByteView input, std::endian order) {
  if (input.size() < lock_request_header_bytes) return false;
  std::uint32_t handle_count = 0;
  const std::byte* position = unpack(input.data(), flags_, order);
  position = unpack(unpack(position, handle_count, order), descriptor_, order);
  const std::size_t slot_count = std::max<std::size_t>(handle_count, min_handle_count);
  if (slot_count > (input.size() - lock_request_header_bytes) / sizeof(Handle)) return false;
  handle_count_ = handle_count;
  handles_.resize(slot_count);
  for (Handle& handle : handles_) position = unpack(position, handle, order);
  return true;
}

int Lvb::get_errno() const {
  // OST_LVB_ERR_INIT, to which the server adds a negative errno.
  constexpr std::uint64_t error_base = 0xffbadbad80000000;
  if (block_count >> 32U != error_base >> 32U) return 0;
  return static_cast<int>(error_base - block_count);
}

}  // namespace ulnet::lustre
