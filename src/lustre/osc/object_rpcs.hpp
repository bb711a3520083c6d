// The RPCs that read one object, on an OST or an MDT. They keep no state.
#pragma once

#include <cstdint>
#include <optional>
#include <stop_token>
#include <ulnet/fs/file.hpp>

#include "lustre/osc/byte_range.hpp"
#include "lustre/target/target_client.hpp"

namespace ulnet::lustre::osc {

enum class Locking : std::uint8_t {
  /// The caller keeps a lock on the range until the call completes.
  by_client,
  /// Lockless I/O: the server takes a PR lock for each RPC.
  by_server,
};

/// Fills all of `buffer`, with zeros past the end of the object. Servers pad the last page, so a
/// read cannot tell where that end is. Verifies the checksum of each RPC.
Task<Result<void>> read_object(TargetClient& target, fs::ObjectId id, const ObjectBuffer& buffer,
                               Locking locking, std::stop_token stop);

/// Returns the first offset from `offset` on that is data or a hole, or nothing if the rest of the
/// object has none. The server must have feature2::seek.
Task<Result<std::optional<std::uint64_t>>> seek_object(TargetClient& target, fs::ObjectId id,
                                                       std::uint64_t offset,
                                                       fs::SeekTarget seek_target,
                                                       std::stop_token stop);

}  // namespace ulnet::lustre::osc
