#include "command_line.h"

#include <CLI/CLI.hpp>
#include <limits>

#include "attnc/api/c.h"
#include "attnc/dsl/error.h"
#include "attnc/dsl/spelling.h"
#include "attnc/io/spec_words.h"
#include "text.h"

namespace attnc::cli {
namespace {

constexpr int64_t kMostThreads = 1024;

constexpr const char* kOverview = R"(Examples:
  attnc show sdpa -D causal=true --stage source
  attnc run sdpa -i inputs.safetensors -o outputs.safetensors
  attnc bench decode -D heads=32 -D kv_heads=8 -D kv_len=8192

'attnc COMMAND --help' describes a command.
Exit status: 0 done, 2 a mistake in the usage, values or files, 1 anything else.
ATTNC_CACHE_DIR moves the cache of kernels and tuning results.)";

int64_t parse_count(std::string_view flag, const std::string& text, int64_t least, int64_t most) {
  const int64_t count = as_int(flag, text);
  if (count < least || count > most)
    refuse("'{}' is {}, but it must be from {} to {}", flag, count, least, most);
  return count;
}

/// Declares the flags of one command, each of which fills its field of the invocation.
class Flags {
 public:
  Flags(CLI::App& parent, const std::string& name, const std::string& summary, const Command& command,
        Invocation& invocation)
      : app_(*parent.add_subcommand(name, summary)),
        invocation_(invocation),
        arguments_(invocation.arguments) {
    app_.ignore_case();
    app_.preparse_callback([&invocation, command](size_t) { invocation.command = command; });
    app_.add_flag("--json", arguments_.json, "Print the result as JSON");
  }

  void example(const std::string& text) const { app_.footer("Examples:\n  " + text); }

  /// A flag with one value each time that it is given.
  CLI::Option* value(const std::string& flag, const std::string& placeholder, const std::string& help,
                     const std::function<void(const std::string&)>& take) const {
    const auto take_each = [take](const CLI::results_t& values) {
      std::ranges::for_each(values, take);
      return true;
    };
    return app_.add_option(flag, take_each, help)
        ->option_text(placeholder)
        ->type_name(placeholder)
        ->take_all();
  }

  template <typename Field>
  CLI::Option* text(const std::string& flag, const std::string& placeholder, const std::string& help,
                    Field& field) const {
    return value(flag, placeholder, help, [&field](const std::string& word) { field = word; });
  }

  CLI::Option* toggle(const std::string& flag, const std::string& help, bool& field) const {
    return app_.add_flag(flag, field, help);
  }

  /// A flag that runs another command in place of this one, on a file if `placeholder` names one.
  CLI::Option* action(const std::string& flag, const std::string& placeholder, const std::string& help,
                      const Command& command) const {
    const auto choose = [&invocation = invocation_, command](const std::string& path) {
      invocation.command = command;
      invocation.arguments.path = path;
    };
    if (!placeholder.empty()) return value(flag, placeholder, help, choose);
    return app_.add_flag_callback(flag, [choose] { choose(""); }, help)->option_text(" ");
  }

  /// SPEC, which is returned, and the flags that every use of a spec shares.
  CLI::Option* spec(const std::string& targets) const {
    settings("-D", "An option, a dimension such as kv_len=4096, or dtype=f16", arguments_.request.options);
    settings("-S", "Pin a schedule choice, such as splits=16", arguments_.schedule);
    value("--target", "TARGET", targets,
          [&target = arguments_.target](const std::string& word) { target = lower_case(word); });
    value("--threads", "N", "The most threads to use (default: all)",
          [&threads = arguments_.threads](const std::string& word) {
            threads = static_cast<int>(parse_count("--threads", word, 1, kMostThreads));
          });
    value("--grad", "INPUT,...", "Also compute the gradients of these inputs",
          [&grad = arguments_.request.grad](const std::string& word) {
            std::ranges::copy(split_list(word), std::back_inserter(grad));
          });
    value("--pass", "PASS", "With --grad: both (default), forward or backward",
          [&pass = arguments_.request.pass](const std::string& word) {
            pass = spec_words::meaning_of("pass", word, spec_words::kPasses);
          });
    return app_
        .add_option("SPEC", arguments_.request.spec,
                    "A name from 'attnc list', or your own .cpp or .json file")
        ->option_text(" ");
  }

  /// As spec(), for a command that has no tensors to take types and shapes from.
  CLI::Option* spec_without_data() const {
    CLI::Option* name = spec("cpu (default), cuda, auto, or one such as cpu:avx2 or cuda:sm_80");
    value("--with", "NAME[=TYPE[SHAPE]]", "Switch on or describe an input: 'bias=f16[1,heads,q_len,kv_len]'",
          [&with = arguments_.request.with](const std::string& word) { with.push_back(word); });
    return name;
  }

  CLI::Option* seconds(const std::string& flag, const std::string& help) const {
    return value(flag, "SECONDS", help, [flag, &seconds = arguments_.seconds](const std::string& word) {
      seconds = as_real(flag, word);
      if (*seconds <= 0) refuse("'{}' is {}, but it must be positive", flag, word);
    });
  }

  CLI::App& app() const { return app_; }

 private:
  void settings(const std::string& flag, const std::string& help, Options& options) const {
    value(flag, "KEY=VALUE", help,
          [flag, &options](const std::string& word) { add_setting(options, flag + " setting", word); });
  }

  CLI::App& app_;
  Invocation& invocation_;
  Arguments& arguments_;
};

void add_show(CLI::App& app, Invocation& invocation) {
  const Flags flags(app, "show", "Print a spec at one stage of compilation", show_stage, invocation);
  flags.spec_without_data()->required();
  flags.text("--stage", "STAGE",
             "signature (default), algorithm, schedule, cost, mask, tiles, source, ptx or registers",
             invocation.arguments.stage);
  flags.text("--after", "PASS", "The tiles after this pass. An unknown name lists the passes",
             invocation.arguments.after);
  flags.text("-o,--output", "FILE", "Write it to a file. For the mask, FILE.svg is a drawing",
             invocation.arguments.path);
  flags.example(
      "attnc show paged\n  attnc show sdpa -D causal=true --with sinks --stage tiles\n"
      "  attnc show documents -D q_len=2048 --stage mask -o mask.svg\n"
      "  attnc show mine.cpp --stage algorithm --json -o mine.json");
}

void add_run(CLI::App& app, Invocation& invocation) {
  const Flags flags(app, "run", "Run a spec on tensors from files", run_on_files, invocation);
  flags.spec("cpu (default), cuda, auto, reference, or one such as cpu:avx2")->required();
  flags.app()
      .add_option("-i,--input", invocation.arguments.inputs, "A .safetensors or .npz file, or NAME=FILE.npy")
      ->option_text("FILE...")
      ->required();
  flags.text("--state", "FILE", "Continue from the state in an earlier run's output",
             invocation.arguments.state);
  flags.text("-o,--output", "FILE", "The .safetensors or .npz file to write", invocation.arguments.path)
      ->required();
  flags.example("attnc run sdpa -D causal=true -i qkv.npz -i bias=bias.npy -o out.safetensors");
}

void add_check(CLI::App& app, Invocation& invocation) {
  const Flags flags(app, "check", "Compare a kernel with the float64 reference, on random inputs",
                    check_kernel, invocation);
  flags.spec_without_data()->required();
  flags.value("--seed", "N", "Chooses the inputs (default: 0)",
              [&seed = invocation.arguments.seed](const std::string& word) {
                seed = parse_count("--seed", word, 0, std::numeric_limits<int64_t>::max());
              });
  flags.example("attnc check sdpa -D dtype=bf16 -D window_left=64 --with kv_lengths -S splits=3");
}

void add_bench(CLI::App& app, Invocation& invocation) {
  const Flags flags(app, "bench", "Time a kernel on random inputs", bench_kernel, invocation);
  flags.spec_without_data()->required();
  flags.seconds("--seconds", "How long to keep timing (default: 1)");
  flags.example("attnc bench sdpa -D causal=true -D heads=32 -D q_len=2048 -D kv_len=2048");
}

void add_tune(CLI::App& app, Invocation& invocation) {
  const Flags flags(app, "tune", "Search for the fastest schedule, and store it", tune_shapes, invocation);
  flags.spec_without_data();
  flags.text("--workload", "FILE", "A JSON file of shapes to tune", invocation.arguments.workload);
  CLI::Option* budget = flags.seconds("--budget", "The time for each shape (default: 10)");
  flags.toggle("--exhaustive", "Time every candidate, with no budget", invocation.arguments.exhaustive)
      ->option_text(" ")
      ->excludes(budget);

  for (CLI::Option* action :
       {flags.action("--list", "", "Print the stored results", list_tunings),
        flags.action("--export", "FILE", "Write them to a file", export_tunings),
        flags.action("--import", "FILE", "Add a file's results to them", import_tunings),
        flags.action("--clear", "", "Forget them all", clear_tunings)}) {
    action->group("Stored results, with no SPEC");
    for (CLI::Option* other : flags.app().get_options()) {
      if (other != action && !other->check_name("--json") && !other->check_name("--help"))
        action->excludes(other);
    }
  }
  flags.example(
      "attnc tune decode -D heads=32 -D kv_heads=8 -D batch=1,8 -D kv_len=1024,8192,65536\n"
      "  attnc tune --workload serving.json --budget 30\n"
      "  attnc tune --export tuned.json");
}

void add_gen(CLI::App& app, Invocation& invocation) {
  const Flags flags(app, "gen", "Write a kernel's source, C header and manifest", generate_kernel,
                    invocation);
  flags.spec_without_data()->required();
  flags.text("-o,--output", "DIR", "The folder, which is made if need be", invocation.arguments.path)
      ->required();
  flags.text("--name", "NAME", "Names the files and the functions (default: the spec's name)",
             invocation.arguments.name);
  flags.example("attnc gen decode -D dtype=f16 -D kv_len=1024,65536 --target cpu:avx2 -o kernels");
}

void add_cache(CLI::App& app, Invocation& invocation) {
  CLI::App& cache = *app.add_subcommand("cache", "Describe or empty the cache of compiled kernels");
  cache.ignore_case()->require_subcommand(1);
  Flags(cache, "info", "Print where the cache is, and what it holds", describe_cache, invocation);
  Flags(cache, "clear", "Remove the compiled kernels; tuning results stay", clear_kernels, invocation);
}

/// The command that the parser had reached, and the words that call it.
std::pair<const CLI::App*, std::string> innermost(const CLI::App& app) {
  std::pair found{&app, app.get_name()};
  while (!found.first->get_subcommands().empty()) {
    found.first = found.first->get_subcommands().front();
    found.second += " " + found.first->get_name();
  }
  return found;
}

std::vector<std::string> flag_names(const CLI::App& command) {
  std::vector<std::string> names;
  for (const CLI::Option* option : command.get_options()) {
    if (option->nonpositional() && !option->get_group().empty()) names.push_back(option->get_name());
  }
  return names;
}

/// A word that was not understood is the likely cause of whatever else the parser objects to.
void refuse_stray_words(const CLI::App& command) {
  std::vector<std::string> commands;
  for (const CLI::App* known : command.get_subcommands({})) commands.push_back(known->get_name());
  for (const std::string& word : command.remaining()) {
    if (word == "--") continue;
    if (word.starts_with('-')) refuse_unknown("flag", word.substr(0, word.find('=')), flag_names(command));
    if (!commands.empty()) refuse_unknown("command", word, commands);
    refuse("unexpected argument '{}'", word);
  }
  for (const CLI::App* inner : command.get_subcommands()) refuse_stray_words(*inner);
}

[[noreturn]] void refuse_usage(const CLI::App& app, const CLI::ParseError& error) {
  refuse_stray_words(app);
  const auto [command, words] = innermost(app);
  if (command->get_require_subcommand_min() > 0) refuse("'{}' needs a command\n\n{}", words, app.help());
  refuse("{}\n  '{} --help' shows the usage", error.what(), words);
}

Invocation saying(const std::string& text) {
  return {[text](const Arguments&) { return Report{text}; }};
}

}  // namespace

Invocation parse_command_line(int argc, const char* const* argv) {
  CLI::App app("attnc compiles attention variants into fused kernels.", "attnc");
  app.set_help_flag("-h,--help", "Print this help");
  app.set_version_flag("--version", fmt::format("attnc {}\n", attnc_version()), "Print the version");
  app.get_formatter()->label("SUBCOMMAND", "COMMAND");
  app.group("Commands");

  Invocation invocation;
  Flags(app, "list", "Print the specs, a line each", list_specs, invocation);
  for (const auto add : {add_show, add_run, add_check, add_bench, add_tune, add_gen, add_cache}) {
    add(app, invocation);
  }
  // Set last, or the commands would inherit them.
  app.footer(kOverview);
  app.require_subcommand(1);

  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    return saying(app.help());
  } catch (const CLI::CallForVersion& version) {
    return saying(version.what());
  } catch (const CLI::ParseError& error) {
    refuse_usage(app, error);
  }
  return invocation;
}

}  // namespace attnc::cli
