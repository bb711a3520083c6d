#include "rpc/client/connect_errors.hpp"

#include <algorithm>
#include <cerrno>
#include <format>
#include <span>
#include <ulnet/format.hpp>

namespace ulnet::rpc {

bool is_target_not_ready(const Error& error) {
  return error.remote_errno == EBUSY || error.remote_errno == EAGAIN;
}

bool is_permanent_error(const Error& error) {
  if (error.code != Errc::remote) {
    return error.code == Errc::stopped || error.code == Errc::invalid_argument;
  }
  return !is_target_not_ready(error) && error.remote_errno != ENODEV &&
         error.remote_errno != ENOTCONN && error.remote_errno != EALREADY &&
         error.remote_errno != EINPROGRESS;
}

Error describe_connect_error(Error error, std::string_view target) {
  const std::string_view name = target.empty() ? "the service" : target;
  if (error.remote_errno == ENODEV) {
    error.message = std::format("{} is not running on this server", name);
  } else if (error.remote_errno == EBUSY) {
    error.message = std::format("{} is in recovery, and accepts no new client until it ends", name);
  } else if (error.remote_errno == EAGAIN) {
    error.message = std::format("{} is starting, and accepts no client yet", name);
  } else if (error.code == Errc::remote) {
    error.message = std::format("{} rejected the connection: {}", name, error.message);
  }
  return error;
}

Error combine_errors(std::vector<Error> errors) {
  const auto is_no_route = [](const Error& error) { return error.code == Errc::no_route; };
  if (!std::ranges::all_of(errors, is_no_route)) std::erase_if(errors, is_no_route);
  Error combined = errors.front();
  for (const Error& error : std::span(errors).subspan(1)) {
    combined.message += std::format("; {}: {}", error.peer, error.message);
    if (error.code == Errc::timed_out) combined.code = error.code;
  }
  if (combined.code != Errc::remote) combined.remote_errno = 0;
  return combined;
}

}  // namespace ulnet::rpc
