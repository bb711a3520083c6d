#include "lustre/lmv/mdt_set.hpp"

#include <algorithm>
#include <format>
#include <ranges>
#include <ulnet/fs/error.hpp>

namespace ulnet::lustre {
namespace {

/// FID_SEQ_IGIF and FID_SEQ_IGIF_MAX: inodes made by Lustre 1.8.
constexpr std::uint64_t first_legacy_sequence = 12;
constexpr std::uint64_t last_legacy_sequence = 0xffffffff;
constexpr std::uint64_t dot_lustre_sequence = 0x200000002;
constexpr std::uint64_t root_sequence = 0x200000007;
constexpr std::uint64_t first_normal_sequence = 0x200000400;
/// A range normally has 2^30 sequences, so a file system has about one for each MDT.
constexpr std::size_t max_range_count = 4096;

bool is_fixed_to_first_mdt(std::uint64_t sequence) {
  return sequence == root_sequence || sequence == dot_lustre_sequence ||
         (sequence >= first_legacy_sequence && sequence <= last_legacy_sequence);
}

std::unexpected<Error> fail_not_an_inode(const fs::Fid& fid) {
  return fs::fail_with_errno(ENOENT, std::format("{} is not the FID of an inode", to_string(fid)));
}

}  // namespace

Task<Result<MdtClient*>> MdtSet::connect(std::uint32_t mdt_index, std::stop_token stop) {
  ConnectedTarget* target = targets_.find(TargetKind::mdt, mdt_index);
  if (target == nullptr) {
    const auto connected = co_await targets_.connect(TargetKind::mdt, mdt_index, std::move(stop));
    if (!connected) co_return fail(connected.error());
    target = *connected;
  }
  co_return &clients_.try_emplace(mdt_index, *target).first->second;
}

Task<Result<std::uint32_t>> MdtSet::locate_index(fs::Fid fid, std::stop_token stop) {
  if (is_fixed_to_first_mdt(fid.sequence)) co_return 0;
  if (fid.sequence < first_normal_sequence || fid.version != 0) co_return fail_not_an_inode(fid);
  const auto cached = ranges_.upper_bound(fid.sequence);
  if (cached != ranges_.end() && cached->second.start <= fid.sequence) {
    co_return cached->second.target_index;
  }

  const auto first_mdt = co_await connect(0, stop);
  if (!first_mdt) co_return fail(first_mdt.error());
  const auto range = co_await (*first_mdt)->locate_sequence(fid.sequence, stop);
  if (!range) co_return fail(range.error());
  if (range->flags != 0) co_return fail_not_an_inode(fid);
  if (ranges_.size() == max_range_count) ranges_.clear();
  ranges_.insert_or_assign(range->end, *range);
  co_return range->target_index;
}

Task<Result<MdtClient*>> MdtSet::locate(fs::Fid fid, std::stop_token stop) {
  const auto mdt_index = co_await locate_index(fid, stop);
  if (!mdt_index) co_return fail(mdt_index.error());
  co_return co_await connect(*mdt_index, stop);
}

bool MdtSet::has_open_handles() const {
  return std::ranges::any_of(clients_ | std::views::values,
                             [](const MdtClient& mdt) { return !mdt.get_handles().is_empty(); });
}

Task<> MdtSet::close_handles() {
  std::vector<Task<>> tasks;
  for (MdtClient& mdt : clients_ | std::views::values) {
    tasks.push_back(mdt.get_handles().close_all());
  }
  return when_all(std::move(tasks));
}

}  // namespace ulnet::lustre
