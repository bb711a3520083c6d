#include "copy/item.hpp"

#include <format>
#include <ranges>

#include "runtime/descriptor.hpp"

namespace ulnet::copy {
namespace {

/// Appends the `name` of each ancestor of `item`, and its own, to `path`.
std::string append_names(std::string path, const Item& item, std::string Item::* name) {
  std::vector<const Item*> ancestors;
  for (const Item* next = &item; next != nullptr; next = next->parent) ancestors.push_back(next);
  for (const Item* const ancestor : std::views::reverse(ancestors)) {
    if ((ancestor->*name).empty()) continue;
    if (!path.empty() && !path.ends_with('/')) path += '/';
    path += ancestor->*name;
  }
  return path;
}

}  // namespace

std::string Item::get_destination_path() const {
  std::string path = append_names({}, *this, &Item::destination_name);
  // An operand such as `source/.` is copied onto the destination too.
  if (path == "." || path.starts_with("./")) path.erase(0, 2);
  return path;
}

std::string Reporter::quote_source(const Item& item) const {
  return environment_.output.quote_name(append_names({}, item, &Item::source_name));
}

std::string Reporter::quote_destination(const Item& item) const {
  return environment_.output.quote_name(
      append_names(environment_.options.destination, item, &Item::destination_name));
}

Task<> Reporter::report_error(std::string line) {
  if (environment_.context.stop.stop_requested()) co_return;
  co_await JobQueue::Job(environment_.jobs, [&] { environment_.output.print_error_line(line); });
}

Task<> Reporter::report_source_error(const Item& item, std::string_view action, const Error& error,
                                     std::string_view suffix) {
  return report_error(
      std::format("{} {}{}: {}", action, quote_source(item), suffix, error.message));
}

Task<Response> Reporter::execute(const Item& item, Request request) {
  Response response = co_await environment_.destination.execute(std::move(request));
  if (response.has_failed()) co_await report_destination_error(item, response);
  co_return response;
}

Task<> Reporter::report_destination_error(const Item& item, const Response& response) {
  return report_error(std::format("{} {}: {}", response.failed_action, quote_destination(item),
                                  runtime::describe_errno(response.error_number)));
}

Task<> Reporter::report_copy(const Item& item) {
  if (!environment_.options.is_verbose) co_return;
  const std::string line = std::format("{} -> {}", quote_source(item), quote_destination(item));
  co_await JobQueue::Job(environment_.jobs, [&] { environment_.output.print_line(line); });
}

}  // namespace ulnet::copy
