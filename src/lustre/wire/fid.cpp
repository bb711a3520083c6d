#include <format>
#include <ulnet/fs/fid.hpp>
#include <ulnet/fs/layout.hpp>

namespace ulnet::fs {
namespace {

// An IGIF has an inode number of the back end as its sequence. An IDIF is an object of sequence 0
// in the form of a FID: its sequence holds the OST index, and bits 32 to 47 of the object number.
constexpr std::uint64_t first_igif_sequence = 12;
constexpr std::uint64_t first_idif_sequence = 0x100000000;
constexpr std::uint64_t last_idif_sequence = 0x1ffffffff;
constexpr std::uint64_t max_object_number = (std::uint64_t{1} << 48U) - 1;

bool is_idif(const ObjectId& id) {
  return id.first_word >= first_idif_sequence && id.first_word <= last_idif_sequence;
}

}  // namespace

std::string to_string(const Fid& fid) {
  return std::format("[{:#x}:{:#x}:{:#x}]", fid.sequence, fid.object_id, fid.version);
}

std::uint64_t get_inode_number(const Fid& fid) {
  if (fid.sequence >= first_igif_sequence && fid.sequence < first_idif_sequence) {
    return fid.sequence;
  }
  const std::uint64_t number =
      (fid.sequence << 24U) + ((fid.sequence >> 24U) & 0xffffff0000U) + fid.object_id;
  return number != 0 ? number : fid.object_id;
}

std::uint64_t get_object_number(const ObjectId& id) {
  if (id.second_word == 0) return id.first_word & max_object_number;
  const std::uint64_t high_bits = is_idif(id) ? (id.first_word & 0xffffU) << 32U : 0;
  return high_bits | static_cast<std::uint32_t>(id.second_word);
}

std::uint64_t get_object_sequence(const ObjectId& id) {
  return id.second_word == 0 || is_idif(id) ? 0 : id.first_word;
}

Fid to_fid(const ObjectId& id, std::uint32_t ost_index) {
  const std::uint64_t number = get_object_number(id);
  if (get_object_sequence(id) != 0) {
    return {.sequence = id.first_word,
            .object_id = static_cast<std::uint32_t>(number),
            .version = static_cast<std::uint32_t>(id.second_word >> 32U)};
  }
  return {.sequence = first_idif_sequence | ((ost_index & 0xffffU) << 16U) | (number >> 32U),
          .object_id = static_cast<std::uint32_t>(number)};
}

}  // namespace ulnet::fs
