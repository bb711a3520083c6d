#include "triage/locks.hpp"

#include <algorithm>
#include <format>
#include <map>
#include <set>
#include <span>
#include <tuple>
#include <unordered_map>
#include <utility>

namespace ulnet::triage {
namespace {

/// Each holder search scans every stack.
constexpr std::size_t max_holder_searches = 16;
constexpr double min_stall_seconds = 2;
/// A task sampled longer than this before or after a waiter is not a holder candidate.
constexpr double max_waiter_to_holder_seconds = 60;

using Samples = std::vector<const Sample*>;

const Ticket* get_ticket(const Sample* sample) {
  return sample->wait && sample->wait->ticket ? &*sample->wait->ticket : nullptr;
}

/// Returns the signed distance from `origin` to `ticket`, modulo 2^16 because tickets wrap around.
int get_ticket_distance(std::uint16_t ticket, std::uint16_t origin) {
  return static_cast<std::int16_t>(static_cast<std::uint16_t>(ticket - origin));
}

double get_seconds_between(const Sample& a, const Sample& b) {
  const double clock_seconds = get_seconds_apart(a.timestamp, b.timestamp);
  if (clock_seconds > 0 || a.task_index != b.task_index || !a.stuck_seconds || !b.stuck_seconds) {
    return clock_seconds;
  }
  return std::abs(static_cast<double>(*a.stuck_seconds) - *b.stuck_seconds);
}

struct TicketObservation {
  const Sample* sample;
  std::uint16_t served;
};

/// `observations` must be sorted by served ticket, oldest first.
void classify_progress(std::span<const TicketObservation> observations, unsigned step, Lock& lock) {
  const TicketObservation& oldest = observations.front();
  const auto newest =
      std::ranges::find(observations, observations.back().served, &TicketObservation::served);
  double held_seconds = 0;
  for (const TicketObservation& observation : std::span(newest, observations.end())) {
    held_seconds =
        std::max(held_seconds, get_seconds_between(*newest->sample, *observation.sample));
  }
  lock.handover_count =
      static_cast<unsigned>(get_ticket_distance(newest->served, oldest.served)) / step;
  if (held_seconds >= min_stall_seconds) {
    lock.progress = LockProgress::stalled;
    lock.progress_evidence = std::format("ticket {:#x} is being served in samples {:.0f} s apart",
                                         newest->served, held_seconds);
  } else if (lock.handover_count > 0) {
    lock.progress = LockProgress::moving;
    lock.progress_evidence = std::format(
        "the served ticket is {1:#x} on {0} and {3:#x} on {2}: {4} handover{5} between samples",
        format_task_label(*oldest.sample), oldest.served, format_task_label(*newest->sample),
        newest->served, lock.handover_count, lock.handover_count == 1 ? "" : "s");
  } else {
    lock.progress_evidence = "the input shows the lock at only one point in time";
  }
}

void analyze_tickets(const Samples& samples, Lock& lock) {
  lock.progress_evidence = "no served ticket was found in the registers";
  if (!std::ranges::all_of(samples, get_ticket)) return;
  std::vector<TicketObservation> observations;
  for (const Sample* const sample : samples) {
    if (const auto served = get_ticket(sample)->served) observations.push_back({sample, *served});
  }
  const Ticket& reference = *get_ticket(samples[0]);
  const auto get_drawn_ticket = [](const Sample* waiter) { return get_ticket(waiter)->drawn; };
  std::ranges::sort(observations, {}, [&](const TicketObservation& observation) {
    return std::pair(get_ticket_distance(observation.served, reference.drawn),
                     observation.sample->offset);
  });
  std::ranges::sort(lock.waiters, {}, [&](const Sample* waiter) {
    return std::pair(get_ticket_distance(get_drawn_ticket(waiter), reference.drawn),
                     waiter->offset);
  });
  lock.is_ordered = true;
  lock.order_evidence =
      lock.waiters.size() == 1
          ? std::format("the waiter has ticket {:#x}", get_drawn_ticket(lock.waiters[0]))
          : std::format("the waiters have tickets {:#x} to {:#x}",
                        get_drawn_ticket(lock.waiters.front()),
                        get_drawn_ticket(lock.waiters.back()));
  if (observations.empty()) return;

  const std::uint16_t served = observations.back().served;
  const auto waiting_count = std::ranges::count_if(lock.waiters, [&](const Sample* waiter) {
    return get_ticket_distance(get_drawn_ticket(waiter), served) > 0;
  });
  const int last_queue_position =
      get_ticket_distance(get_drawn_ticket(lock.waiters.back()), served) / reference.step;
  lock.missing_waiter_count =
      static_cast<unsigned>(std::max<long>(last_queue_position - waiting_count, 0));
  lock.order_evidence += std::format(" and {:#x} is being served{}", served,
                                     reference.step == 2 ? " (tickets increase by 2)" : "");
  classify_progress(observations, reference.step, lock);
}

/// For each function in which a waiter acquires the lock, the call site with the lowest position.
using CallSites = std::unordered_map<const Function*, Frame>;

CallSites find_call_sites(const Lock& lock) {
  CallSites sites;
  for (const Sample* const waiter : lock.waiters) {
    if (waiter->get_top_function() == nullptr) continue;
    const Frame& call = waiter->stack->front();
    Frame& first = sites.try_emplace(call.function, call).first->second;
    if (call.position < first.position) first = call;
  }
  return sites;
}

struct HolderCandidate {
  const Sample* sample = nullptr;
  const Function* past_call_site_function = nullptr;
  bool has_address = false;

  [[nodiscard]] auto get_rank() const {
    return std::tuple(!sample->wait, has_address, past_call_site_function != nullptr,
                      sample->running);
  }
};

HolderCandidate evaluate_candidate(const Sample& sample, const Lock& lock, const CallSites& sites) {
  HolderCandidate candidate{&sample};
  candidate.has_address = lock.address && std::ranges::contains(sample.registers, *lock.address);
  for (const Frame& frame : *sample.stack) {
    const auto site = sites.find(frame.function);
    if (frame.reliable && site != sites.end() && frame.absolute == site->second.absolute &&
        frame.position > site->second.position) {
      candidate.past_call_site_function = frame.function;
      break;
    }
  }
  return candidate;
}

bool can_hold_lock(const Sample& sample, const Lock& lock) {
  const Sample& waiter = *lock.waiters.back();
  if (sample.host != waiter.host || sample.source != waiter.source ||
      get_seconds_apart(sample.timestamp, waiter.timestamp) > max_waiter_to_holder_seconds) {
    return false;
  }
  // A holder may wait for another lock of the same type, but only if both addresses are known.
  if (sample.wait && sample.wait->type == lock.type && !(sample.wait->address && lock.address)) {
    return false;
  }
  return sample.running || !is_spin_lock(lock.type);
}

std::string describe_evidence(const HolderCandidate& candidate) {
  std::string text = candidate.sample->running ? "the task is running and not waiting"
                                               : "the task is not waiting for this lock";
  if (candidate.sample->wait) text = "the task waits for another lock";
  if (candidate.has_address) text += ", and has this lock's address in a register";
  if (candidate.past_call_site_function != nullptr) {
    text += std::format(", and is past the waiters' call site in {}",
                        candidate.past_call_site_function->name);
  }
  return text;
}

void infer_holder(const Dump& dump, Lock& lock) {
  const CallSites sites = find_call_sites(lock);
  std::vector<bool> is_waiter(dump.task_count);
  for (const Sample* const waiter : lock.waiters) is_waiter[waiter->task_index] = true;
  std::vector<HolderCandidate> best;
  for (const Sample& sample : dump.samples) {
    if (is_waiter[sample.task_index] || !can_hold_lock(sample, lock)) continue;
    const HolderCandidate candidate = evaluate_candidate(sample, lock, sites);
    if (!candidate.has_address && candidate.past_call_site_function == nullptr) continue;
    if (!best.empty() && candidate.get_rank() > best[0].get_rank()) best.clear();
    if (best.empty() || (candidate.get_rank() == best[0].get_rank() &&
                         sample.task_index != best[0].sample->task_index)) {
      best.push_back(candidate);
    }
  }
  if (best.size() == 1) {
    lock.holder = LockHolder{best[0].sample->task_id, best[0].sample};
    lock.holder_evidence = describe_evidence(best[0]);
  } else if (!best.empty()) {
    lock.holder_evidence =
        std::format("{}, {}{} are equally likely", format_task_label(*best[0].sample),
                    format_task_label(*best[1].sample), best.size() > 2 ? " and more" : "");
  } else {
    lock.holder_evidence = dump.task_count == lock.waiters.size()
                               ? "every task in the input is a waiter"
                               : "no other task is past the waiters' call site or has the lock's "
                                 "address in a register";
  }
}

void find_holders(const Dump& dump, std::vector<Lock>& locks) {
  std::map<std::pair<std::string_view, unsigned>, const Sample*> samples_by_pid;
  std::size_t search_count = 0;
  for (Lock& lock : locks) {
    const Sample& waiter = *lock.waiters.back();
    if (const auto owner = waiter.wait.value().owner) {
      if (samples_by_pid.empty()) {
        for (const Sample& sample : dump.samples) {
          samples_by_pid[{sample.host, sample.task_id.pid.value_or(0)}] = &sample;
        }
      }
      const Sample* const owner_sample = samples_by_pid[{waiter.host, *owner}];
      lock.holder =
          LockHolder{owner_sample != nullptr ? owner_sample->task_id : TaskId{.pid = owner},
                     owner_sample, true};
      lock.holder_evidence = "the lock records its owner";
    } else if (++search_count <= max_holder_searches) {
      infer_holder(dump, lock);
    } else {
      lock.holder_evidence = std::format(
          "only the {} locks with the most waiters are searched for a holder", max_holder_searches);
    }
  }
}

std::vector<Samples> group_samples_by_lock(const Dump& dump) {
  using Key = std::tuple<std::string_view, LockType, std::uint64_t, std::string_view, unsigned>;
  std::map<Key, std::size_t> group_indexes;
  std::vector<Samples> groups;
  for (const Sample& sample : dump.samples) {
    if (!sample.wait) continue;
    const LockWait& wait = *sample.wait;
    const bool is_keyed_by_caller =
        !wait.address && !wait.owner && sample.get_top_function() != nullptr;
    const Key key{sample.host, wait.type, wait.address.value_or(0),
                  is_keyed_by_caller ? std::string_view(sample.get_top_function()->name) : "",
                  wait.address ? 0 : wait.owner.value_or(0)};
    const auto [entry, is_new] = group_indexes.try_emplace(key, groups.size());
    if (is_new) groups.emplace_back();
    groups[entry->second].push_back(&sample);
  }
  return groups;
}

/// Sets `in_cycle` by following each lock to its holder, and the holder to the lock that it waits
/// for.
void mark_cycles(std::vector<Lock>& locks) {
  std::unordered_map<std::size_t, Lock*> awaited_locks;
  for (Lock& lock : locks) {
    for (const Sample* const waiter : lock.waiters) awaited_locks[waiter->task_index] = &lock;
  }
  const auto get_next_lock = [&](const Lock* lock) -> Lock* {
    const bool has_holder_sample = lock->holder && lock->holder->sample != nullptr;
    return has_holder_sample ? awaited_locks[lock->holder->sample->task_index] : nullptr;
  };
  std::unordered_map<const Lock*, const Lock*> reached_from;
  for (Lock& start : locks) {
    Lock* lock = &start;
    while (lock != nullptr && reached_from.try_emplace(lock, &start).second) {
      lock = get_next_lock(lock);
    }
    if (lock == nullptr || reached_from[lock] != &start) continue;
    for (; lock != nullptr && !lock->in_cycle; lock = get_next_lock(lock)) lock->in_cycle = true;
  }
}

}  // namespace

std::string_view get_name(LockProgress progress) {
  constexpr std::array<std::string_view, 3> names{"unknown", "moving", "stalled"};
  return names.at(std::to_underlying(progress));
}

std::string format_task_label(const Sample& sample) {
  const TaskId& task_id = sample.task_id;
  if (task_id.cpu && (sample.running || !task_id.pid)) return std::format("CPU {}", *task_id.cpu);
  return task_id.pid ? std::format("pid {}", *task_id.pid)
                     : std::format("stack {}", sample.task_index + 1);
}

std::vector<Lock> find_locks(const Dump& dump) {
  // A task with several samples may have the lock address in only one.
  std::set<std::pair<std::size_t, LockType>> waits_with_address;
  for (const Sample& sample : dump.samples) {
    if (sample.wait && sample.wait->address) {
      waits_with_address.emplace(sample.task_index, sample.wait->type);
    }
  }

  std::vector<Lock> locks;
  for (const Samples& samples : group_samples_by_lock(dump)) {
    const LockWait& wait = samples[0]->wait.value();
    Lock lock{.type = wait.type, .address = wait.address};
    std::unordered_map<std::size_t, std::size_t> waiter_indexes;
    for (const Sample* const sample : samples) {
      if (!lock.address && waits_with_address.contains({sample->task_index, lock.type})) continue;
      const auto [entry, is_new] =
          waiter_indexes.try_emplace(sample->task_index, lock.waiters.size());
      (is_new ? lock.waiters.emplace_back() : lock.waiters[entry->second]) = sample;
    }
    if (lock.waiters.empty()) continue;
    analyze_tickets(samples, lock);
    locks.push_back(std::move(lock));
  }
  std::ranges::sort(locks, {}, [](const Lock& lock) {
    return std::pair(-std::ssize(lock.waiters), lock.waiters[0]->offset);
  });
  find_holders(dump, locks);
  mark_cycles(locks);
  return locks;
}

}  // namespace ulnet::triage
