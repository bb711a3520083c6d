// The file system's default striping, from the records of the client log's `lov` device.
#pragma once

#include <bit>
#include <string_view>
#include <ulnet/fs/layout.hpp>

#include "lustre/wire/records.hpp"

namespace ulnet::lustre {

inline bool is_lov_device(std::string_view name) { return name.ends_with("-clilov"); }

// As in a kernel client, an invalid value leaves `striping` unchanged.

/// `descriptor` is a `lov_desc`.
void apply_lov_descriptor(ByteView descriptor, std::endian order, fs::DefaultStriping& striping);
/// `assignment` is an argument of `lctl conf_param`, such as `lov.stripesize=4M`.
void apply_lov_parameter(std::string_view assignment, fs::DefaultStriping& striping);

}  // namespace ulnet::lustre
