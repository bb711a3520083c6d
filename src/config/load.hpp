// Reads configuration files, detects the format of each, and dispatches to its parser.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <ulnet/error.hpp>
#include <ulnet/nid_resolver.hpp>

#include "config/site.hpp"

namespace ulnet::config {

inline constexpr std::size_t max_file_bytes = std::size_t{64} << 20U;

struct File {
  std::string name;
  std::string bytes;
};

/// A `path` of `-` reads standard input.
Result<File> read_file(const std::string& path);
/// Returns `path` for use in messages, with control characters replaced. Unlike
/// base::to_printable(), it preserves UTF-8.
std::string get_display_name(std::string path);

/// Parses any combination of lnet.conf, modprobe.d and lnet_routes.conf files. Errors have the form
/// `FILE:LINE: CAUSE`. A host name is an error if `resolver` is null.
Result<Site> parse_site(std::span<const File> files, const Host& host,
                        NidResolver* resolver = nullptr);

}  // namespace ulnet::config
