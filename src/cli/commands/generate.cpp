// ulnet generate: builds the man page and bash completion from the declared flags.

#include <algorithm>
#include <format>
#include <print>

#include "cli/commands/commands.hpp"

namespace ulnet::cli {
namespace {

using CommandDescription = Flags::Description;

constexpr std::string_view manual_header = R"(.TH ULNET 8 "" "ulnet {}" "System Administration"
.nh
.ad l
.SH NAME
ulnet \- Lustre's network stack, in user space
.SH SYNOPSIS
.B ulnet
.IR COMMAND " [" OPTION ]...
.SH DESCRIPTION
.B ulnet
implements LNet in user space and interoperates with kernel Lustre nodes.
.B ulnet serve
runs a node or a router. The commands that are named after those of
.BR lnetctl (8)
show and change the configuration of the running node.
A long option may be abbreviated to any unique prefix.
.SH COMMANDS
)";

constexpr std::string_view manual_footer = R"(.SH EXIT STATUS
0 on success, 1 on failure, and 2 for an invalid command line or an invalid file passed to
.BR \-\-config .
The commands of
.B ulnet fs
that are named after ls(1) or lfs(1) commands exit as those do.
.SH ENVIRONMENT
.TP
.B ULNET_CONTROL
The control socket path. Overridden by
.BR \-\-control .
.SH FILES
.TP
.I /etc/default/ulnet
Command-line options for
.BR ulnet.service .
.TP
.I /usr/share/doc/ulnet/
The full manual.
)";

constexpr std::string_view completion_script = R"(_ulnet() {{
  local -A candidates=(
{}  )
  local path=ulnet word prefix=${{COMP_WORDS[COMP_CWORD]}}
  for word in "${{COMP_WORDS[@]:1:COMP_CWORD-1}}"; do
    [[ -n ${{candidates["$path $word"]-}} ]] && path+=" $word"
  done
  COMPREPLY=()
  for word in ${{candidates["$path ${{COMP_WORDS[COMP_CWORD-1]}}="]-${{candidates[$path]}}}}; do
    [[ $word == "$prefix"* && ($word != -* || $prefix == -*) ]] && COMPREPLY+=("$word")
  done
  return 0
}}
complete -o default -F _ulnet ulnet
)";

bool is_positional(const Flags::Option& option) { return !option.name.starts_with('-'); }

std::string escape_roff(std::string_view text) {
  std::string escaped = "\\&";
  for (const char character : text) {
    if (character == '-' || character == '\\') escaped += '\\';
    escaped += character;
  }
  return escaped;
}

void print_manual(const CommandDescription& command, const std::string& path) {
  for (const CommandDescription& subcommand : command.subcommands) {
    print_manual(subcommand, path + " " + subcommand.name);
  }
  if (!command.subcommands.empty()) return;
  std::string usage = path;
  std::string options;
  for (const Flags::Option& option : command.options) {
    if (option.name.ends_with("--help")) continue;
    const std::string name = is_positional(option) ? "" : option.name + " ";
    if (option.required) usage += " " + name + option.value_name;
    if (!option.required && is_positional(option)) usage += " [" + option.value_name + "]";
    options += std::format(".TP\n\\fB{}\\fI{}\\fR\n{}\n", escape_roff(name),
                           escape_roff(option.value_name), escape_roff(option.help));
  }
  std::print(".SS {}\n{}.\n{}", escape_roff(usage), escape_roff(command.help), options);
}

/// Returns the entries of the script's `candidates` table: the words that may follow each command,
/// and each option with enumerated values.
std::string format_completion_entries(const CommandDescription& command, const std::string& path) {
  std::string table;
  std::string candidates;
  for (const CommandDescription& subcommand : command.subcommands) {
    candidates += subcommand.name + " ";
    table += format_completion_entries(subcommand, path + " " + subcommand.name);
  }
  for (const Flags::Option& option : command.options) {
    if (is_positional(option)) continue;
    std::string names = option.name;
    std::string values = option.value_name;
    std::ranges::replace(names, ',', ' ');
    std::ranges::replace(values, '|', ' ');
    candidates += names + " ";
    if (values != option.value_name) {
      table += std::format("    ['{} {}=']='{}'\n", path, names, values);
    }
  }
  return std::format("    ['{}']='{}'\n{}", path, candidates, table);
}

}  // namespace

void declare_generate(Flags flags, Caller& /*caller*/) {
  flags.add_subcommand("man", "Print the manual page").set_action([flags] {
    std::print(manual_header, ULNET_VERSION);
    print_manual(flags.get_parent().describe(), "ulnet");
    std::print("{}", manual_footer);
    return ExitStatus::success;
  });
  flags.add_subcommand("bash", "Print the bash completion script").set_action([flags] {
    std::print(completion_script,
               format_completion_entries(flags.get_parent().describe(), "ulnet"));
    return ExitStatus::success;
  });
}

}  // namespace ulnet::cli
