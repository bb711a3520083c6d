#include "triage/function_table.hpp"

#include <re2/set.h>

#include <algorithm>
#include <array>
#include <boost/unordered/unordered_flat_map.hpp>
#include <deque>
#include <vector>

namespace ulnet::triage {
namespace {

struct RolePattern {
  FunctionRole role;
  const char* pattern;
};

/// The first pattern that matches a name, ignoring leading underscores, determines its role.
constexpr std::array role_patterns{
    RolePattern{
        FunctionRole::bottom,
        R"(ret_from_(fork|kernel_thread|kernel_user_thread)\w*|child_rip|system_call_fastpath)"
        R"(|entry_SYSCALL\w*|tracesys|el0t_64_sync|system_call_after_swapgs)"},
    RolePattern{
        FunctionRole::entry,
        R"((end_repeat_)?nmi|asm_(exc|sysvec|common|fred)_\w+|common_interrupt|ret_from_intr)"
        R"(|(apic_timer|call_function(_single)?|reboot|irq_work)_interrupt)"
        R"(|smp_apic_timer_interrupt_entry\w*)"
        R"(|(async_)?page_fault|general_protection|invalid_op|divide_error|error_(exit|entry))"
        R"(|el1h?_(64_)?(irq|fiq|sync|da|ia|dbg)|irq_svc|exc_\w+_book3e|handle_page_fault)"
        R"(|(decrementer|hardware_interrupt|data_access|program_check|system_reset|soft_nmi)"
        R"(|[hd]_?\w*doorbell\w*)_common(_virt)?)"},
    RolePattern{
        FunctionRole::reporter,
        R"(watchdog_(timer_fn|overflow_callback|hardlockup_check|\w*interrupt)|softlockup_tick)"
        R"(|rcu_(check_callbacks|sched_clock_irq|dump_cpu_stacks|pending)|print_\w*cpu_stall)"
        R"(|(\w+_)?nmi_(callback|handler?|cpu_backtrace\w*)|(default_do|do|exc|die)_nmi)"
        R"(|arch_trigger_\w+_backtrace_handler|showacpu|crash_(save_cpu|ipi_callback))"
        R"(|ipi_cpu_(crash_)?stop|(smp_)?stop_this_cpu|local_cpu_stop|oops_end|die|no_context)"
        R"(|warn|page_fault_oops|die_kernel_fault|do_kernel_fault|bad_page_fault)"},
    RolePattern{
        FunctionRole::stack_dump,
        R"((dump|show)_(stack|backtrace|trace|regs|cpu_task)\w*|sched_show_task|v?panic|nmi_panic)"
        R"(|(machine|crash)_kexec\w*|crash_setup_regs|lbug_with_loc|unwind_backtrace)"
        R"(|libcfs_(debug_dumpstack|call_trace|assertion_failed)|save_stack_trace\w*)"
        R"(|(nmi|arch)_trigger_\w+_backtrace|spl_(panic|dumpstack)|warn_slowpath_\w+)"},
    RolePattern{
        FunctionRole::scheduler,
        R"((io_|cfs_|preempt_|rt_mutex_)?schedule(_timeout\w*|_preempt_disabled|_hrtimeout\w*)"
        R"(|_common|_irq|_notrace|_thunk|_rtlock|_idle)?|switch_to|context_switch|thread_return)"
        R"(|finish_task_switch|cond_resched|sched_text_start|cfs_waitq_(timed)?wait)"
        R"(|(do_)?wait_for_(common|completion)\w*|(out_of_line_)?wait_on_bit(_lock)?|bit_wait\w*)"},
    RolePattern{FunctionRole::queued,
                R"(\w*queued_spin_lock_slowpath|pv_wait_(head_or_lock|node))"},
    RolePattern{FunctionRole::spin,
                R"((do_)?(raw_|ticket_|arch_)?spin_lock(_irq|_irqsave|_bh|_flags)?(_nested)?)"
                R"(|cfs_percpt_lock|lock_kernel|raw_spin_rq_lock\w*)"},
    RolePattern{
        FunctionRole::rwlock,
        R"(queued?_(read|write)_lock_slowpath|(do_)?(raw_)?(read|write)_lock(_irq|_irqsave|_bh)?)"
        R"(|(read|write)_lock_failed)"},
    RolePattern{FunctionRole::mutex,
                R"((rt_|ww_)?mutex_(lock|slowlock|optimistic_spin|spin_on_owner)\w*)"},
    RolePattern{
        FunctionRole::rwsem,
        R"((call_)?rwsem_(down_\w+|optimistic_spin|spin_on_owner)|(percpu_)?down_(read|write))"
        R"((_killable|_interruptible|_nested|_common)*|percpu_rwsem_wait)"},
    RolePattern{FunctionRole::semaphore,
                R"(down(_common|_interruptible|_killable|_timeout|_failed)?)"},
    RolePattern{
        FunctionRole::infrastructure,
        R"((do_)?(raw_|native_queued_|pv_queued_)?(spin|read|write)_(un|try)lock\w*|mutex_unlock\w*)"
        R"(|lock_(acquired?|release|is_held\w*)|cfs_percpt_unlock|sanitizer_cov_\w+)"
        R"(|x86_indirect_thunk\w+|retint_kernel|irqentry_exit|update_process_times|tick_(sched|nohz)_\w+)"
        R"(|hrtimer_(run_queues|interrupt)|run_hrtimer|(smp|local|sysvec)_apic_timer_interrupt)"},
    RolePattern{
        FunctionRole::delay,
        R"(osq_lock|(const_u|u)?delay(_tsc|_loop|_halt\w*)?|kvm_(wait|lock_spinning)|cpu_relax)"
        R"(|(pv_)?native_(safe_)?halt|(splpar_)?(spin|rw)_yield|plpar_hcall_norets\w*)"
        R"(|xen_(qlock_wait|hypercall_sched_op|poll_irq\w*)|cmpwait\w*)"},
};

FunctionRole classify_kernel_function(std::string_view name) {
  static const RE2::Set patterns = [] {
    RE2::Set set(RE2::Latin1, RE2::ANCHOR_BOTH);
    for (const RolePattern& role_pattern : role_patterns) {
      set.Add(std::string("_*(?:") + role_pattern.pattern + ")", nullptr);
    }
    set.Compile();
    return set;
  }();
  std::vector<int> matches;
  if (!patterns.Match(name, &matches)) return FunctionRole::regular;
  return role_patterns.at(static_cast<std::size_t>(std::ranges::min(matches))).role;
}

FunctionRole classify_user_function(std::string_view name, std::string_view file) {
  static const RE2 system_name(R"((std|__gnu_cxx)::.*|_*(gthread|tsan|asan|interceptor)_.*)");
  static const RE2 system_file(R"((lib(c|pthread|stdc\+\+|[at]san)[.-]|\[?(linux-)?vdso).*)");
  if (name.ends_with("pthread_mutex_lock")) return FunctionRole::mutex;
  const bool is_system = RE2::FullMatch(name, system_name) || RE2::FullMatch(file, system_file);
  return is_system ? FunctionRole::infrastructure : FunctionRole::regular;
}

}  // namespace

struct FunctionTable::Storage {
  struct Entry {
    std::string key;
    Function function;
  };

  Function* find(std::string_view key) {
    const auto entry = by_key.find(key);
    return entry == by_key.end() ? nullptr : entry->second;
  }
  Function& add(std::string_view key, Function function, std::size_t& used_bytes) {
    used_bytes += sizeof(Entry) + 64 + (2 * key.size());
    Entry& entry = entries.emplace_back(Entry{std::string(key), std::move(function)});
    return *(by_key[entry.key] = &entry.function);
  }

  std::deque<Entry> entries;
  boost::unordered_flat_map<std::string_view, Function*, std::hash<std::string_view>> by_key;
};

FunctionTable::FunctionTable() : storage_(std::make_unique<Storage>()) {}
FunctionTable::FunctionTable(FunctionTable&&) noexcept = default;
FunctionTable& FunctionTable::operator=(FunctionTable&&) noexcept = default;
FunctionTable::~FunctionTable() = default;

const Function& FunctionTable::intern_kernel_function(std::string_view symbol,
                                                      std::string_view module) {
  if (symbol.starts_with('.')) symbol.remove_prefix(1);
  const std::string_view name = symbol.substr(0, symbol.find('.'));
  Function* function = storage_->find(name);
  if (function == nullptr) {
    function = &storage_->add(
        name, {.name = std::string(name), .role = classify_kernel_function(name)}, used_bytes_);
  }
  if (function->origin.empty()) function->origin = module;
  return *function;
}

const Function& FunctionTable::intern_user_function(std::string_view name, std::string_view file,
                                                    std::string_view source) {
  // Without a source line, record the file and offset, which addr2line needs.
  const std::string origin(source.empty() ? file : source);
  const std::string key = std::string(name) + ' ' + origin;
  if (const Function* const existing = storage_->find(key)) return *existing;
  return storage_->add(key, {std::string(name), origin, classify_user_function(name, file)},
                       used_bytes_);
}

}  // namespace ulnet::triage
