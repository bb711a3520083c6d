#include "lustre/wire/name_hash.hpp"

#include <algorithm>
#include <array>
#include <ranges>
#include <ulnet/fs/layout.hpp>

namespace ulnet::lustre {
namespace {

std::uint32_t sum_bytes(std::string_view name) {
  std::uint32_t sum = 0;
  for (const char character : name) sum += static_cast<unsigned char>(character);
  return sum;
}

std::uint64_t hash_fnv_1a(std::string_view name) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char character : name) {
    hash = (hash ^ static_cast<unsigned char>(character)) * 0x100000001b3;
  }
  return hash;
}

/// Robert Jenkins's 96-bit mix.
void mix_words(std::uint32_t& first, std::uint32_t& second, std::uint32_t& third) {
  using Shifts = std::array<unsigned, 3>;
  for (const Shifts& shifts : {Shifts{13, 8, 13}, Shifts{12, 16, 5}, Shifts{3, 10, 15}}) {
    first = (first - second - third) ^ (third >> shifts[0]);
    second = (second - third - first) ^ (first << shifts[1]);
    third = (third - first - second) ^ (second >> shifts[2]);
  }
}

/// CRUSH's `rjenkins1` hash of two words.
std::uint32_t hash_word_pair(std::uint32_t left, std::uint32_t right) {
  std::uint32_t hash = 1315423911U ^ left ^ right;
  std::uint32_t left_salt = 231232;
  std::uint32_t right_salt = 1232;
  mix_words(left, right, hash);
  mix_words(left_salt, left, hash);
  mix_words(right, right_salt, hash);
  return hash;
}

// The kernel classifies characters as ISO 8859-1, so some bytes of UTF-8 text count as letters.

bool is_kernel_uppercase(unsigned char code) {
  return (code >= 'A' && code <= 'Z') || (code >= 0xc0 && code <= 0xde && code != 0xd7);
}

bool is_kernel_lowercase(unsigned char code) {
  return (code >= 'a' && code <= 'z') || (code >= 0xdf && code != 0xf7);
}

bool is_decimal_digit(unsigned char code) { return code >= '0' && code <= '9'; }

/// Returns whether `name` ends in a dot and `suffix_length` characters that look like mkstemp's.
bool has_random_suffix(std::string_view name, std::size_t suffix_length, std::uint32_t type) {
  if (name.size() < suffix_length + 2 || name[name.size() - suffix_length - 1] != '.') return false;
  const std::string_view suffix = name.substr(name.size() - suffix_length);
  const auto count = [&](auto predicate) {
    return static_cast<std::size_t>(std::ranges::count_if(
        suffix, [&](char character) { return predicate(static_cast<unsigned char>(character)); }));
  };
  const std::size_t uppercase_count = count(is_kernel_uppercase);
  const std::size_t lowercase_count = count(is_kernel_lowercase);
  const std::size_t digit_count = count(is_decimal_digit);
  if (uppercase_count == suffix_length || lowercase_count == suffix_length) return false;

  const bool is_mostly_digits = digit_count + 1 >= suffix_length;
  const bool starts_with_digit = is_decimal_digit(static_cast<unsigned char>(suffix.front()));
  if (type == fs::name_hash::crush) return !is_mostly_digits || starts_with_digit;
  return uppercase_count + lowercase_count + digit_count == suffix_length &&
         (!is_mostly_digits || !starts_with_digit);
}

bool has_extension(std::string_view name, std::string_view lowercase_extension) {
  if (name.size() <= lowercase_extension.size()) return false;
  return std::ranges::equal(
      name.substr(name.size() - lowercase_extension.size()), lowercase_extension,
      [](char actual, char expected) {
        return (actual >= 'A' && actual <= 'Z' ? actual - 'A' + 'a' : actual) == expected;
      });
}

/// Returns the name to which a temporary or backup file is likely to be renamed, so that the rename
/// stays on one MDT.
std::string_view get_final_name(std::string_view name, std::uint32_t type) {
  if (name.starts_with('.') && has_random_suffix(name.substr(1), 6, type)) {
    return name.substr(1, name.size() - 8);  // rsync's .NAME.XXXXXX
  }
  if (has_random_suffix(name, 8, type)) return name.substr(0, name.size() - 9);
  if (name.size() > 1 && name.ends_with('~') && !name.ends_with(".~")) {
    return name.substr(0, name.size() - 1);
  }
  for (const std::string_view extension : {".bak", ".sav", ".orig"}) {
    if (has_extension(name, extension)) return name.substr(0, name.size() - extension.size());
  }
  return name;
}

/// The name selects a placement group, and the stripe with the highest hash for that group wins.
std::uint32_t hash_crush(std::string_view name, std::uint32_t stripe_count) {
  constexpr std::uint32_t placement_group_count = 4096;
  const auto group = static_cast<std::uint32_t>(hash_fnv_1a(name) % placement_group_count);
  return std::ranges::max(std::views::iota(0U, stripe_count), {},
                          [&](std::uint32_t index) { return hash_word_pair(group, index); });
}

}  // namespace

std::optional<std::uint32_t> hash_name(std::uint32_t type, std::string_view name,
                                       std::uint32_t stripe_count) {
  switch (type) {
    case fs::name_hash::all_chars:
      return sum_bytes(name) % stripe_count;
    case fs::name_hash::fnv_1a_64:
      return static_cast<std::uint32_t>(hash_fnv_1a(name) % stripe_count);
    case fs::name_hash::crush:
    case fs::name_hash::crush2:
      return hash_crush(get_final_name(name, type), stripe_count);
    default:
      return std::nullopt;
  }
}

}  // namespace ulnet::lustre
