#include "daemon/reply.hpp"

#include <algorithm>
#include <format>
#include <ranges>

#include "config/site_document.hpp"

namespace ulnet::daemon {
namespace {

constexpr std::size_t items_per_batch = 64;

void remove_first_line(std::string& text) { text.erase(0, text.find('\n') + 1); }

/// Also removes the newline before that line. `text` must not end in a newline.
void remove_last_line(std::string& text) { text.erase(text.rfind('\n')); }

std::string to_extension_comments(std::string_view yaml) {
  std::string text = "# lnetctl has no syntax for these settings. ulnet reads them.\n";
  for (const auto line : std::views::split(yaml, '\n')) {
    if (line.empty()) continue;
    text += std::format("{}{}\n", config::extension_prefix, std::string_view(line));
  }
  return text;
}

}  // namespace

void Reply::add_sections(Document map) {
  for (const auto& [key, value] : map.items()) {
    sections_.push_back({.key = key, .value = std::move(value)});
  }
}

void Reply::add_extensions(Document map) {
  const std::size_t first_index = sections_.size();
  add_sections(std::move(map));
  for (Section& section : sections_ | std::views::drop(first_index)) section.is_extension = true;
}

void Reply::remove_empty_sections() { std::erase_if(sections_, std::mem_fn(&Section::is_empty)); }

bool Reply::is_empty() const { return std::ranges::all_of(sections_, &Section::is_empty); }

/// Formats the batch as a complete document, and removes the lines that belong to other batches.
std::string Reply::Section::format_batch(Format format, std::size_t first_index) const {
  const std::size_t end_index = std::min(first_index + items_per_batch, item_count);
  Document document;
  Document& batch = document[key] = value;
  for (std::size_t index = first_index; index < end_index; ++index) {
    batch.push_back(make_item(index));
  }
  std::string text = format == Format::json ? config::to_json(document) : config::to_yaml(document);
  if (format == Format::json) {
    text.pop_back();
    remove_first_line(text);
    remove_last_line(text);
    if (end_index < item_count) {
      remove_last_line(text);
      text += ",\n";
    }
  }
  if (first_index > 0) remove_first_line(text);
  return is_extension && format == Format::yaml ? to_extension_comments(text) : text;
}

bool Reply::write(Format format, const Sink& sink) const {
  const bool is_json = format == Format::json;
  if (is_json && sections_.empty()) return sink("{}\n");
  for (std::string_view separator = "{\n"; const Section& section : sections_) {
    if (is_json && !sink(std::exchange(separator, ",\n"))) return false;
    for (std::size_t index = 0; index == 0 || index < section.item_count;
         index += items_per_batch) {
      if (!sink(section.format_batch(format, index))) return false;
    }
  }
  return !is_json || sink("\n}\n");
}

}  // namespace ulnet::daemon
