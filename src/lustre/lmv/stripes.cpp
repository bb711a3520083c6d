#include "lustre/lmv/stripes.hpp"

#include <algorithm>

#include "lustre/wire/directory_layout.hpp"

namespace ulnet::lustre {

StripeFids list_candidate_stripes(const fs::DirectoryLayout& layout, std::string_view name) {
  StripeFids fids;
  const auto location = locate_name(layout, name);
  if (!location) {
    for (const fs::DirectoryStripe& stripe : layout.stripes) fids.push_back(stripe.fid);
    return fids;
  }
  fids.push_back(layout.stripes[location->old_stripe_index].fid);
  if (location->new_stripe_index != location->old_stripe_index) {
    fids.push_back(layout.stripes[location->new_stripe_index].fid);
  }
  return fids;
}

void merge_stripe_attributes(std::span<const fs::Attributes> stripes, fs::Attributes& directory) {
  // A directory has a link from its parent and one from `.`. ldiskfs reports 1 for too many.
  constexpr std::uint32_t own_link_count = 2;
  constexpr std::uint32_t overflowed_link_count = 1;

  directory.size_bytes = 0;
  directory.block_count = 0;
  directory.link_count = own_link_count;
  directory.access_time = directory.modification_time = directory.change_time =
      fs::Timestamp::min();
  bool has_overflowed = false;
  for (const fs::Attributes& stripe : stripes) {
    has_overflowed |= stripe.link_count == overflowed_link_count;
    directory.link_count += std::max(stripe.link_count, own_link_count) - own_link_count;
    directory.size_bytes += stripe.size_bytes;
    directory.block_count += stripe.block_count;
    directory.access_time = std::max(directory.access_time, stripe.access_time);
    directory.modification_time = std::max(directory.modification_time, stripe.modification_time);
    directory.change_time = std::max(directory.change_time, stripe.change_time);
  }
  if (has_overflowed) directory.link_count = overflowed_link_count;
}

}  // namespace ulnet::lustre
