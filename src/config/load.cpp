#include "config/load.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <format>

#include "config/readers.hpp"
#include "config/text.hpp"
#include "runtime/descriptor.hpp"

namespace ulnet::config {
namespace {

std::string_view get_first_statement(std::string_view text) {
  std::string_view line;
  while (line.empty() && !text.empty()) line = strip_comment(take_until(text, "\n"));
  return line;
}

std::unexpected<Error> make_file_error(std::string_view file, std::string_view reason) {
  return fail(Errc::invalid_argument, std::format("{}: {}", file, reason));
}

}  // namespace

std::string get_display_name(std::string path) {
  std::ranges::replace_if(path, [](unsigned char byte) { return std::iscntrl(byte) != 0; }, '?');
  return path == "-" ? "standard input" : path;
}

Result<File> read_file(const std::string& path) {
  File file{.name = get_display_name(path)};
  const runtime::Descriptor input(path == "-" ? dup(STDIN_FILENO)
                                              : open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status{};
  if (!input || fstat(input.get(), &status) != 0) {
    return make_file_error(file.name, runtime::describe_errno());
  }
  std::array<char, 65536> buffer{};
  while (std::max(file.bytes.size(), static_cast<std::size_t>(status.st_size)) <= max_file_bytes) {
    const ssize_t count = read(input.get(), buffer.data(), buffer.size());
    if (count == 0) return file;
    if (count < 0) return make_file_error(file.name, runtime::describe_errno());
    file.bytes.append(buffer.data(), static_cast<std::size_t>(count));
  }
  return make_file_error(
      file.name, std::format("the file size exceeds the limit of {} MiB", max_file_bytes >> 20U));
}

Result<Site> parse_site(std::span<const File> files, const Host& host, NidResolver* resolver) {
  SiteBuilder builder(host, resolver);
  ModuleOptions modules;
  std::vector<std::pair<std::string_view, std::string>> other_files;
  for (const File& file : files) {
    auto text = to_plain_text(file.bytes);
    if (!text) return make_file_error(file.name, text.error().message);
    builder.location = {.file = file.name};
    if (ModuleOptions::is_directive(get_first_statement(*text))) {
      modules.read(*text, builder);
    } else {
      other_files.emplace_back(file.name, std::move(*text));
    }
  }
  modules.add_nets_and_settings(builder);
  for (const auto& [name, text] : other_files) {
    builder.location = {.file = name};
    (is_routes_line(get_first_statement(text)) ? read_routes_conf : read_lnet_conf)(text, builder);
  }
  modules.add_routes(builder);
  return std::move(builder).build();
}

}  // namespace ulnet::config
