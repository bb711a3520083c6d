// Which stripes of a directory can hold a name, and the attributes of the stripes together.
#pragma once

#include <boost/container/small_vector.hpp>
#include <span>
#include <string_view>
#include <ulnet/fs/attributes.hpp>
#include <ulnet/fs/layout.hpp>

namespace ulnet::lustre {

using StripeFids = boost::container::small_vector<fs::Fid, 2>;

/// Returns the stripes in which to look for `name`, in order: one, or two while names are being
/// moved, or all if the hash type is unknown. A lost stripe has a zero FID.
StripeFids list_candidate_stripes(const fs::DirectoryLayout& layout, std::string_view name);

/// Replaces the size, blocks, link count and times of `directory`. `stripes` is not empty.
void merge_stripe_attributes(std::span<const fs::Attributes> stripes, fs::Attributes& directory);

}  // namespace ulnet::lustre
