#pragma once

#include <optional>
#include <string>
#include <ulnet/config.hpp>

namespace ulnet::node {

/// Returns a description of the first invalid setting, or nullopt if `config` is valid.
std::optional<std::string> validate_config(const Config& config);

}  // namespace ulnet::node
