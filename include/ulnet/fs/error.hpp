// The errno values of file system errors.
#pragma once

#include <cerrno>
#include <string>
#include <ulnet/error.hpp>
#include <utility>

namespace ulnet::fs {

/// For `return fs::fail_with_errno(ENOENT)`. `message` defaults to the text of `error_number`.
std::unexpected<Error> fail_with_errno(int error_number, std::string message = {});

/// Returns the errno with which a system call would report `error`.
constexpr int get_errno(const Error& error) {
  if (error.remote_errno != 0) return error.remote_errno;
  if (error.code == Errc::cancelled) return EINTR;
  if (error.code == Errc::timed_out) return ETIMEDOUT;
  return error.code == Errc::invalid_argument ? EINVAL : EIO;
}

}  // namespace ulnet::fs
