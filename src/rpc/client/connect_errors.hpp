// Classifies and describes the errors of CONNECT.
#pragma once

#include <string_view>
#include <ulnet/error.hpp>
#include <vector>

namespace ulnet::rpc {

/// The target runs on this NID, but is starting or in recovery.
bool is_target_not_ready(const Error& error);
/// A retry would fail in the same way.
bool is_permanent_error(const Error& error);
Error describe_connect_error(Error error, std::string_view target);
/// Merges the errors of several NIDs. Omits Errc::no_route, unless there is no other error.
Error combine_errors(std::vector<Error> errors);

}  // namespace ulnet::rpc
