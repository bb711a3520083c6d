#include "cli/callers/caller.hpp"

#include <cstdlib>
#include <ulnet/format.hpp>

#include "cli/program/values.hpp"

namespace ulnet::cli {

ExitStatus Caller::report_error(const Error& error) {
  print_error(std::format("ulnet: {}\n", error));
  return ExitStatus::failure;
}

void Caller::print_warnings(const std::vector<std::string>& warnings) {
  for (const std::string& warning : warnings) print_error(std::format("warning: {}\n", warning));
}

Result<config::Site> Caller::read_site(const std::vector<std::string>& paths,
                                       const config::Host& host) {
  std::vector<config::File> files;
  for (const std::string& path : paths) {
    auto file = read_file(path);
    if (!file) return fail(std::move(file.error()));
    files.push_back(std::move(*file));
  }
  return config::parse_site(files, host, &resolver);
}

void Caller::add_control_option(Flags flags) {
  flags.add_option({.name = "--control",
                    .value_name = "PATH",
                    .help = "Control socket of `ulnet serve`",
                    .default_value = std::format("$ULNET_CONTROL or {}", default_control_socket)},
                   control_option_, parse_string);
}

std::string Caller::get_control_socket() const {
  if (has_control_option()) return control_option_;
  const char* const environment_value = secure_getenv("ULNET_CONTROL");
  return std::string(environment_value != nullptr && *environment_value != '\0'
                         ? environment_value
                         : default_control_socket);
}

}  // namespace ulnet::cli
