#include "cli/callers/local_caller.hpp"
#include "cli/commands/commands.hpp"
#include "cli/program/process.hpp"

int main(int argc, char** argv) {
  using namespace ulnet::cli;
  reserve_standard_descriptors();
  raise_descriptor_limit();
  LocalCaller caller;
  caller.arguments.assign(argv + 1, argv + argc);
  return run_program("ulnet", "Lustre in user space.", argc, argv,
                     [&caller](Flags program) { add_all_commands(program, caller); });
}
