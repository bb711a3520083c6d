// The MDTs of a file system, and which of them holds a FID.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <stop_token>

#include "lustre/ldlm/target_set.hpp"
#include "lustre/mdc/mdt_client.hpp"

namespace ulnet::lustre {

class MdtSet : base::Immovable {
 public:
  explicit MdtSet(TargetSet& targets) : targets_(targets) {}

  /// The result lasts as long as the set.
  Task<Result<MdtClient*>> connect(std::uint32_t mdt_index, std::stop_token stop);
  /// Fails with ENOENT if no MDT has the sequence of `fid`.
  Task<Result<std::uint32_t>> locate_index(fs::Fid fid, std::stop_token stop);
  Task<Result<MdtClient*>> locate(fs::Fid fid, std::stop_token stop);

  [[nodiscard]] bool has_open_handles() const;
  Task<> close_handles();

 private:
  TargetSet& targets_;
  std::map<std::uint32_t, MdtClient> clients_;
  /// By their ends. A sequence never moves, so no lock is needed.
  std::map<std::uint64_t, SequenceRange> ranges_;
};

}  // namespace ulnet::lustre
