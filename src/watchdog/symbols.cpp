#include "watchdog/symbols.hpp"

#include <cxxabi.h>
#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <fcntl.h>

#include <cstdlib>
#include <cstring>
#include <format>

namespace ulnet::watchdog {
namespace {

// The DWARF register number of the stack pointer.
#ifdef __x86_64__
constexpr int stack_pointer_register = 7;
#elifdef __aarch64__
constexpr int stack_pointer_register = 31;
#else
constexpr int stack_pointer_register = 1;
#endif

template <class T>
using MallocPointer = std::unique_ptr<T, decltype([](void* block) {
                                        std::free(block);  // NOLINT(cppcoreguidelines-no-malloc)
                                      })>;

std::string_view get_base_name(const char* path) {
  const std::string_view full_path = path != nullptr ? path : "";
  return full_path.substr(full_path.rfind('/') + 1);
}

std::string demangle(const char* symbol) {
  if (symbol == nullptr) return {};
  const std::string name(symbol, std::strcspn(symbol, "@"));
  const MallocPointer<char> demangled(
      name.starts_with("_Z") ? abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr)
                             : nullptr);
  return shorten_name(demangled ? demangled.get() : name);
}

std::string get_function_name(Dwarf_Die& function) {
  Dwarf_Attribute attribute;
  const char* const linkage =
      dwarf_formstring(dwarf_attr_integrate(&function, DW_AT_linkage_name, &attribute));
  return demangle(linkage != nullptr ? linkage : dwarf_diename(&function));
}

std::string format_source_line(const char* file, std::uint64_t line) {
  return file == nullptr ? "" : std::format("{}:{}", get_base_name(file), line);
}

std::string get_call_site(Dwarf_Die& unit, Dwarf_Die& inlined) {
  Dwarf_Attribute attribute;
  Dwarf_Word file = 0;
  Dwarf_Word line = 0;
  Dwarf_Files* files = nullptr;
  dwarf_formudata(dwarf_attr(&inlined, DW_AT_call_file, &attribute), &file);
  dwarf_formudata(dwarf_attr(&inlined, DW_AT_call_line, &attribute), &line);
  dwarf_getsrcfiles(&unit, &files, nullptr);
  return format_source_line(dwarf_filesrc(files, file, nullptr, nullptr), line);
}

/// Appends to `calls` the inlined calls under `scope` that cover `address`, innermost first.
bool find_inlined(Dwarf_Die& scope, Dwarf_Addr address, std::vector<Dwarf_Die>& calls) {
  Dwarf_Die child;
  for (int end = dwarf_child(&scope, &child); end == 0; end = dwarf_siblingof(&child, &child)) {
    const bool covers = dwarf_haspc(&child, address) == 1;
    // A function may be described inside a namespace, a class or another function.
    if (!find_inlined(child, address, calls) && !covers) continue;
    if (covers && dwarf_tag(&child) == DW_TAG_inlined_subroutine) calls.push_back(child);
    return true;
  }
  return false;
}

}  // namespace

std::string shorten_name(std::string_view demangled) {
  constexpr std::string_view anonymous = "(anonymous namespace)::";
  constexpr std::string_view keyword = "operator";
  std::string name;
  int depth = 0;
  bool after_arguments = false;
  for (std::string_view remaining = demangled; !remaining.empty();) {
    std::size_t consumed = 1;
    if (remaining.starts_with(anonymous)) {
      consumed = anonymous.size();
    } else if (remaining.starts_with(keyword)) {
      const std::string_view suffix = remaining.substr(keyword.size());
      const bool paired = suffix.starts_with("()") || suffix.starts_with("[]");
      consumed =
          keyword.size() + (paired ? 2 : std::min(suffix.find_first_not_of("<>=-"), suffix.size()));
      if (depth == 0) name += remaining.substr(0, consumed);
      after_arguments |= depth == 0 && suffix.starts_with(' ');
    } else if (std::string_view("<([").contains(remaining[0])) {
      ++depth;
    } else if (std::string_view(">)]").contains(remaining[0])) {
      after_arguments |= --depth == 0 && remaining[0] == ')' && name != "decltype";
    } else if (depth == 0 && remaining.starts_with(" const")) {
      consumed = std::string_view(" const").size();
    } else if (depth == 0 && remaining[0] == ' ') {
      if (!after_arguments) name.clear();  // The preceding text was the return type.
    } else if (depth == 0) {
      name += remaining[0];
    }
    remaining.remove_prefix(consumed);
  }
  return name;
}

Symbols::Symbols() : memory_(::open("/proc/self/mem", O_RDONLY | O_CLOEXEC)) {
  // The standard debuginfo callback may block on a debuginfod server. This one is local only.
  static constexpr Dwfl_Callbacks files{.find_elf = dwfl_linux_proc_find_elf,
                                        .find_debuginfo = dwfl_build_id_find_debuginfo};
  static constexpr Dwfl_Thread_Callbacks threads{
      .next_thread = [](Dwfl*, void*, void**) { return pid_t{0}; },
      .get_thread =
          [](Dwfl*, pid_t, void* self, void** thread_argument) {
            *thread_argument = self;
            return true;
          },
      .memory_read =
          [](Dwfl*, Dwarf_Addr address, Dwarf_Word* output, void* self) {
            const auto word = static_cast<Symbols*>(self)->read_word(address);
            *output = word.value_or(0);
            return word.has_value();
          },
      .set_initial_registers =
          [](Dwfl_Thread* thread, void* self) {
            const Dwarf_Word stack_pointer = static_cast<Symbols*>(self)->stack_pointer_;
            dwfl_thread_state_register_pc(thread, static_cast<Symbols*>(self)->instruction_);
            return dwfl_thread_state_registers(thread, stack_pointer_register, 1, &stack_pointer);
          }};
  session_ = dwfl_begin(&files);  // NOLINT(cppcoreguidelines-prefer-member-initializer)
  dwfl_linux_proc_report(session_, getpid());
  dwfl_report_end(session_, nullptr, nullptr);
  dwfl_attach_state(session_, nullptr, getpid(), &threads, this);
}

Symbols::~Symbols() { dwfl_end(session_); }

std::vector<CodeLocation> Symbols::resolve(Address address) const {
  Dwfl_Module* const module = dwfl_addrmodule(session_, address);
  if (module == nullptr) return {{}};
  Dwarf_Addr bias = 0;
  dwfl_module_getelf(module, &bias);
  const char* const path =
      dwfl_module_info(module, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr);
  const std::string_view file = get_base_name(path);
  CodeLocation location{
      .module = std::format("{}+{:#x}", file.substr(0, file.find(' ')), address - bias)};

  int line = 0;
  const char* const source =
      dwfl_lineinfo(dwfl_module_getsrc(module, address), nullptr, &line, nullptr, nullptr, nullptr);
  location.source = format_source_line(source, static_cast<std::uint64_t>(line));

  std::vector<CodeLocation> locations;
  std::vector<Dwarf_Die> inlined;
  Dwarf_Die* const unit = dwfl_module_addrdie(module, address, &bias);
  if (unit != nullptr) find_inlined(*unit, address - bias, inlined);
  for (Dwarf_Die& call : inlined) {
    location.function = get_function_name(call);
    locations.push_back(location);
    location.source = get_call_site(*unit, call);
  }
  location.function = demangle(dwfl_module_addrname(module, address));
  locations.push_back(location);
  return locations;
}

Stack Symbols::unwind(pid_t thread, Address stack_pointer, Address instruction) {
  stack_pointer_ = stack_pointer;
  instruction_ = instruction;
  Stack stack;
  const auto add = [](Dwfl_Frame* frame, void* output) -> int {
    Stack& frames = *static_cast<Stack*>(output);
    Dwarf_Addr address = 0;
    if (!dwfl_frame_pc(frame, &address, nullptr)) return DWARF_CB_ABORT;
    frames.push_back(address);
    return frames.size() < max_stack_depth ? DWARF_CB_OK : DWARF_CB_ABORT;
  };
  dwfl_getthread_frames(session_, thread, add, &stack);
  return stack;
}

std::optional<std::uint64_t> Symbols::read_word(Address address) const {
  std::uint64_t word = 0;
  const ssize_t bytes_read =
      ::pread(memory_.get(), &word, sizeof word, static_cast<off_t>(address));
  return bytes_read == sizeof word ? std::optional(word) : std::nullopt;
}

}  // namespace ulnet::watchdog
