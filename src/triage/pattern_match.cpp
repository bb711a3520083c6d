#include "triage/pattern_match.hpp"

#include <re2/re2.h>

#include <array>
#include <boost/algorithm/string/replace.hpp>
#include <boost/unordered/unordered_flat_map.hpp>
#include <deque>
#include <utility>
#include <vector>

namespace ulnet::triage {
namespace {

/// Patterns use RE2 syntax with two extensions: a space matches any gap between words, including a
/// line break, and {name} expands to an entry of `macros`.
///
/// RE2 extracts capture groups several times faster if there are at most four and the pattern is
/// one-pass. A line that may dominate a log therefore has such a rule for its usual form.
struct Rule {
  /// Space-separated words with which a match may begin.
  std::string_view keywords;
  std::string_view pattern;
  MatchType type;
  ReportKind kind = ReportKind::backtraces;
  /// A pattern that must match immediately before the keyword.
  std::string_view lookbehind{};
};

constexpr auto macros = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"{taint}", R"((?:Kdump: (?:not )?loaded )?(?:Not tainted|Tainted:){flags})"},
    {"{flags}", R"((?:[A-Za-z\s>-]*\(?{kernel})?)"},
    {"{symbol}", R"({addresses}(?::\w+:)?{function}\+{offset}(?:/0x[0-9a-f]+)?(?: \[{module}\])?)"},
    {"{lustre_source}", R"((?:{pid}:\d+:)?\(?[\w.-]*:\d*: ?{function}\(\)\)? ?)"},
    {"{inactive}", R"([Ss]ervice thread pid {pid} was inactive for {seconds})"},
    {"{stall}", R"(detected (?:expedited )?stalls? on (?:CPUs/tasks:|CPU|tasks:))"},
    {"{stalled}", R"(stalled for {seconds}\.\d s while (?P<text>[a-z]+(?:\x20[a-z]+)*?))"
                  R"((?:[^a-z\x20]|\x20(?:ulnet|warning|[^a-z])|$))"},
    {"{thread}", R"(thread {pid} "(?P<comm>[^"]*)\x22)"},
    {"{addresses}", R"((?:\[<?[0-9a-f]+>?\] ?)*)"},
    {"{cpu}", R"((?P<cpu>\d+))"},
    {"{pid}", R"((?P<pid>\d+))"},
    {"{seconds}", R"((?P<seconds>\d+))"},
    {"{comm}", R"((?P<comm>\S+?(?: [^\s:]+?){0,2}?))"},
    {"{word}", R"((?P<comm>[^\s">]+))"},
    {"{task}", R"((?P<task>[^\[\]]{1,64}))"},
    {"{kernel}", R"((?P<kernel>\d\.\d+\.\d[\w.+~-]*))"},
    {"{function}", R"((?P<function>\.?[A-Za-z_][\w.]*))"},
    {"{offset}", R"((?P<offset>\d+(?:x[0-9a-f]+)?))"},
    {"{module}", R"((?P<module>[a-z]\w*))"},
    {" ?", R"([\s>]*)"},
    {" ", R"([\s>]+)"},
});

using enum MatchType;
using enum ReportKind;

/// Among the rules for one keyword, the first match wins.
constexpr auto rules = std::to_array<Rule>({
    // Lockups and stalls.
    {"soft", R"(soft lockup\W+CPU#{cpu} stuck for {seconds}s!?(?: \[{task}\])?)", header,
     soft_lockup},
    {"soft", R"(soft lockup detected on CPU#{cpu})", header, soft_lockup},
    {"LOCKUP", R"(LOCKUP on (?:cpu|CPU|other CPUS) ?{cpu})", header, hard_lockup},
    {"CPU", R"(CPU:? ?{cpu} (?:self-detected hard|Hard) LOCKUP(?: @ \S+)?)", header, hard_lockup},
    {"detected", R"({stall} {cpu} \(t=)", header, rcu_stall},
    {"detected", R"({stall} \{ ?{cpu})", header, rcu_stall},
    {"detected", R"({stall}[^(]*?\b{cpu}(?:-\S{3,5})?: \(\d+ (?:ticks|GPs))", header, rcu_stall},
    {"detected", R"({stall}[^(]*?\(CPUs [\d-]+\): P{pid})", header, rcu_stall},
    {"detected", R"({stall})", header, rcu_stall},
    {"detected", R"(detected CPU {cpu} stall)", header, rcu_stall},
    {"kthread", R"(kthread (?:starved for|stack dump))", report_end},
    {"task", R"(task {comm}:{pid} blocked (?:in I/O wait )?for more than {seconds} sec)", header,
     hung_task},
    {"blocked", "blocked for more than {seconds} sec", header, hung_task, R"(\S:{pid} )"},
    {"likely", R"(likely (?:owned|last held) by task \S+?(?: \S+?)??:{pid}\b)", owner},

    // Faults.
    {"unable Unable",
     R"([Uu]nable to handle (?:kernel )?(?P<text>NULL pointer dereference|paging request)"
     R"(|page fault|data access|instruction fetch|\w+ (?:to|from) \S+ memory)(?: at \S+)?)",
     header, oops},
    {"BUG", R"(BUG: kernel (?P<text>NULL pointer dereference))", header, oops},
    {"BUG", R"((?P<text>BUG at \S+:\d+)!)", header, oops},
    {"general",
     R"((?P<text>general protection fault)(?:: [0-9a-f]{4} \[|,? (?:probably|maybe|for non)))",
     header, oops},
    {"invalid divide divide_error", R"((?P<text>invalid opcode|divide.error): 0000 \[)", header,
     oops},
    {"Oops", R"(Oops(?::| -) [\w\s,:-]*\[#?\d+\])", header, oops},

    // Lustre.
    {"ASSERTION", R"(ASSERTION ?\( ?(?P<text>.*?) ?\) failed)", header, lbug, "{lustre_source}"},
    {"ASSERTION", R"(ASSERTION ?\( ?(?P<text>.*?) ?\) failed)", header, lbug},
    {"LBUG", "LBUG", header, lbug, "{lustre_source}"},
    {"service", R"({inactive}[\d.]* seconds\. Watchdog stack)", header_without_stack,
     service_watchdog, R"(\b(?P<comm>[a-z][\w-]+): )"},
    {"service", "{inactive}", header, service_watchdog, R"(\b(?P<comm>[a-z][\w-]+): )"},
    {"service Service", R"({inactive}[\d.]* ?s\w*\. Watchdog stack)", header_without_stack,
     service_watchdog},
    {"service Service", "{inactive}", header, service_watchdog},
    {"service Service", R"(\w+ thread pid {pid} completed after {seconds})", recovery,
     service_watchdog},
    {"Watchdog", R"(Watchdog triggered for pid {pid}: it was inactive for {seconds}(?:\.\d+)?s)",
     header, service_watchdog},
    {"Build", R"(Build Version: v?(?P<text>\d[\w.-]+))", lustre_version},

    // ulnet.
    {"ulnet", R"(ulnet watchdog: {thread} {stalled})", header_without_stack, ulnet_stall},
    {"ulnet", R"(ulnet watchdog: {thread} recovered after {seconds})", recovery, ulnet_stall},
    {"ulnet", R"(ulnet {thread} state \w(?: \(\S+\))?(?:, {stalled})?)", ulnet_task, ulnet_stall},
    {"0x", R"(0x\w+ in (?P<function>\S+)(?: at (?P<text>\S+))? \[(?P<module>\S*)\])", ulnet_frame},
    {"waits", R"(waits for mutex (?P<address>0x[0-9a-f]+)(?: held by thread {pid})?)", owner},

    // Task identification.
    {"PID", R"(PID: {pid} TASK: \w+ CPU: {cpu} COMMAND: "+(?P<comm>[^"\n]*)\x22)", crash_task},
    {"PID", R"(PID: {pid} TASK: \w+ CPU: {cpu}(?: COMMAND: "?{word})?)", crash_task},
    {"CPU", R"(CPU: {cpu} (?:UID: \d+ )?PID: {pid} Comm: {word} {taint})", task},
    {"CPU", R"(CPU: {cpu} (?:UID: \d+ )?PID: {pid} Comm: {comm} {taint})", task},
    {"CPU", R"(CPU: {cpu} (?:UID: \d+ )?PID: {pid}(?: Comm: {word}| at \S+(?: \S+\+0x\S+)?)?)",
     task},
    {"Pid", R"(Pid: {pid}, comm: {word}(?: {kernel})?)", task},
    {"task", R"(task: ?{comm} state:\w (?:running task )?stack: ?\d+ pid: ?{pid})", task},
    {"D I R S T Z",
     R"([A-Z] ?(?:running task (?:on cpu \d+ )?|[0-9a-f]{8,16} )?\d+ {pid}(?: \d+)+)"
     R"( (?:0x[0-9a-f]{8}|\((?:L-|NO)TLB\)))",
     task, backtraces, "{word} "},
    {"backtrace", R"(backtrace for cpu \d+ skipped(?:: idling at \S+)?)", report_end},
    {"backtrace dump", R"(\w+ for (?:cpu|CPU) {cpu})", task},
    {"Process", R"(Process {word} \(pid: {pid})", task_detail},
    {"TASK", R"(TASK = \w+\[{pid}\] '(?P<comm>[^']*)'(?: THREAD: \w+ CPU: {cpu})?)", task_detail},
    {"CPU", R"(CPU{cpu}:[\x20>]*(?:\n|Call|\x22))", cpu_label},
    {"CPU", R"(CPU {cpu}\s)", cpu_label, oops},
    {"Tainted tainted", R"(\w+:?{flags})", task_detail},
    {"RELEASE", "RELEASE: {kernel}", task_detail},
    {"Linux", "Linux version {kernel}", task_detail},

    // Traces and instruction pointers.
    {"Trace", R"(Trace(?: TBD)?:)", trace_start},
    {"Call", R"(Call trace:)", trace_start},
    {"end", R"(end trace [0-9a-f]{16})", report_end},
    {"RIP EIP IP", R"(\w+: ?(?:\d{4}: ?)?{symbol})", interrupted_instruction},
    {"RIP EIP IP", R"(\w+: ?[0-9a-f]{4}: ?{symbol})", interrupted_instruction},
    {"RIP", R"(RIP: ?(?:0010:)?{function}(?:\]| \(\S+:\d))", interrupted_instruction},
    {"pc PC NIP", R"(\w+ ?(?:is at|:)? ?(?:[0-9a-f]{16} \[)?{symbol})", interrupted_instruction},
    {"Exception interrupt", R"(\w+: [0-9a-f]+ at {symbol})", interrupted_instruction},
    {"lr LR", R"(\w+ ?(?:is at|[:=])? ?(?:[0-9a-f]{16} \[)?{symbol})", link_register},
    {"Code", R"(Code:(?: <?[0-9a-f]{2}\b>?)+)", code},
    {"RIP CFAR", R"(\w+:? {symbol})", ignored},
    {"last", R"(last (?:en|dis)abled at \(\d+\): {symbol})", ignored},
    {"WARNING", R"(WARNING: (?:at )?\S+:\d+ (?:at )?{symbol})", ignored},
    {"PANIC", R"(PANIC: "[^"]*\x22)", ignored},
});

constexpr auto fields = std::to_array<std::pair<const char*, std::string_view PatternMatch::*>>({
    {"cpu", &PatternMatch::cpu},
    {"pid", &PatternMatch::pid},
    {"comm", &PatternMatch::comm},
    {"task", &PatternMatch::comm_and_pid},
    {"seconds", &PatternMatch::seconds},
    {"kernel", &PatternMatch::kernel},
    {"function", &PatternMatch::function},
    {"offset", &PatternMatch::offset},
    {"module", &PatternMatch::module},
    {"address", &PatternMatch::address},
    {"text", &PatternMatch::text},
});

std::string expand_macros(std::string pattern) {
  for (const auto& [name, expansion] : macros) boost::replace_all(pattern, name, expansion);
  return "(?s)" + pattern;
}

class Pattern {
 public:
  explicit Pattern(std::string pattern) : regex_(expand_macros(std::move(pattern)), RE2::Latin1) {
    for (const auto& [name, field] : fields) {
      const auto group = regex_.NamedCapturingGroups().find(name);
      if (group != regex_.NamedCapturingGroups().end()) groups_.emplace_back(group->second, field);
    }
  }

  /// Returns the matched text, and stores the capture groups in `result`.
  std::optional<std::string_view> match(std::string_view text, RE2::Anchor anchor,
                                        PatternMatch& result) const {
    // Extracting groups is many times slower than matching, and scales with the text's length, so
    // find the extent of the match first.
    std::array<re2::StringPiece, fields.size() + 1> groups;
    if (!regex_.Match(text, 0, text.size(), anchor, groups.data(), 1)) return std::nullopt;
    const std::string_view matched_text(groups[0].data(), groups[0].size());
    if (groups_.empty()) return matched_text;
    regex_.Match(matched_text, 0, matched_text.size(), RE2::ANCHOR_BOTH, groups.data(),
                 regex_.NumberOfCapturingGroups() + 1);
    for (const auto& [group, field] : groups_) {
      result.*field = {groups.at(group).data(), groups.at(group).size()};
    }
    return matched_text;
  }

 private:
  RE2 regex_;
  std::vector<std::pair<std::size_t, std::string_view PatternMatch::*>> groups_;
};

class Matcher {
 public:
  explicit Matcher(const Rule& rule) : rule_(rule), pattern_(std::string(rule.pattern)) {
    if (!rule.lookbehind.empty()) lookbehind_.emplace(std::string(rule.lookbehind) + '$');
  }

  std::optional<PatternMatch> match(std::string_view text, std::size_t position) const {
    PatternMatch result{.type = rule_.type, .kind = rule_.kind};
    const auto matched_text =
        pattern_.match(text.substr(position, max_match_distance), RE2::ANCHOR_START, result);
    if (!matched_text) return std::nullopt;
    result.matched_text = *matched_text;
    const std::size_t lookbehind_length = std::min(position, max_match_distance);
    if (lookbehind_ &&
        !lookbehind_->match(text.substr(position - lookbehind_length, lookbehind_length),
                            RE2::UNANCHORED, result)) {
      return std::nullopt;
    }
    return result;
  }

 private:
  const Rule& rule_;
  Pattern pattern_;
  std::optional<Pattern> lookbehind_;
};

class KeywordIndex {
 public:
  KeywordIndex() {
    for (const Rule& rule : rules) {
      const Matcher& matcher = matchers_.emplace_back(rule);
      for (std::string_view remaining = rule.keywords; !remaining.empty();) {
        const std::string_view keyword = remaining.substr(0, remaining.find(' '));
        by_keyword_[keyword].push_back(&matcher);
        keyword_filter_[get_filter_index(keyword)] = true;
        remaining.remove_prefix(std::min(keyword.size() + 1, remaining.size()));
      }
    }
  }

  [[nodiscard]] const std::vector<const Matcher*>* find(std::string_view word) const {
    if (!keyword_filter_[get_filter_index(word)]) return nullptr;
    const auto entry = by_keyword_.find(word);
    return entry == by_keyword_.end() ? nullptr : &entry->second;
  }

 private:
  /// An index into `keyword_filter_`, which rejects almost all non-keywords faster than a hash
  /// lookup.
  static std::size_t get_filter_index(std::string_view word) {
    const auto to_byte = [](char c) { return std::size_t{static_cast<unsigned char>(c)}; };
    return ((to_byte(word.front()) * 131) + (to_byte(word.back()) * 17) + (word.size() * 521)) %
           8192;
  }

  std::deque<Matcher> matchers_;
  std::array<bool, 8192> keyword_filter_{};
  boost::unordered_flat_map<std::string_view, std::vector<const Matcher*>,
                            std::hash<std::string_view>>
      by_keyword_;
};

}  // namespace

std::optional<PatternMatch> find_match(std::string_view keyword, std::string_view text,
                                       std::size_t position) {
  static const KeywordIndex index;
  if (const auto* const matchers = index.find(keyword)) {
    for (const Matcher* const matcher : *matchers) {
      if (auto result = matcher->match(text, position)) return result;
    }
  }
  return std::nullopt;
}

}  // namespace ulnet::triage
