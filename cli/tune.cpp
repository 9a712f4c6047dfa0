// `attnc tune`: the search, and the stored results.

#include <algorithm>
#include <cstdio>

#include "attnc/dsl/error.h"
#include "attnc/io/messages.h"
#include "attnc/runtime/planner.h"
#include "attnc/runtime/samples.h"
#include "attnc/runtime/tuner.h"
#include "attnc/runtime/tuning_store.h"
#include "commands.h"
#include "request.h"
#include "text.h"
#include "verdicts.h"
#include "workload.h"

namespace attnc::cli {
namespace {

void tell(const std::string& line) { std::fprintf(stderr, "%s\n", line.c_str()); }

void tell_progress(const TuneProgress& progress) {
  tell(fmt::format("  {:>3}/{}  {:>8}  best {:>8}  {}", progress.done, progress.total,
                   format_seconds(progress.latest.seconds), format_seconds(progress.best.seconds),
                   progress.latest.schedule));
}

std::vector<Example> requested_shapes(const Arguments& arguments) {
  if (arguments.workload) return read_workload(*arguments.workload, arguments);
  if (arguments.request.spec.empty()) {
    refuse("'attnc tune' needs a SPEC, or one of --workload, --list, --export, --import and --clear");
  }
  std::vector<Example> examples;
  for (const Request& request : expand_lists(arguments.request))
    examples.push_back(Example::of(request, arguments.schedule));
  return examples;
}

/// An empty problem shares its bucket with real ones, which would inherit a meaningless result.
void require_work(const Example& example, const TuningKey& key) {
  for (const auto& [dim, bound] : key.bucket) {
    if (example.problem.symbols.at(dim) == 0) refuse("'{}' is 0, so there is nothing to time", dim);
  }
}

/// The first shape of each bucket. Planning each one here refuses a bad last shape before the first is tuned.
std::vector<Example> one_per_bucket(const std::vector<Example>& examples, const Settings& settings) {
  std::vector<Example> kept;
  std::map<TuningKey, std::string> titles;
  for (const Example& example : examples) {
    example.require_memory();
    const Planner planner(example.as_called(), settings);
    planner.plan();
    require_work(example, planner.key());
    const auto [first, is_new] = titles.emplace(planner.key(), example.title());
    if (is_new) {
      kept.push_back(example);
    } else {
      tell(fmt::format("skipping {}, which shares a result with {}", example.title(), first->second));
    }
  }
  return kept;
}

std::string format_bucket(const TuningRecord& record) {
  return format_options({record.key.bucket.begin(), record.key.bucket.end()});
}

/// Relative to the schedule that attnc would have estimated.
std::string format_speed(const TuningRecord& record, double seconds) {
  return fmt::format("{:.2f}x", record.estimated_seconds / seconds);
}

std::string format_trials(const TuningRecord& record) {
  std::vector<TuningTrial> trials = record.trials;
  std::ranges::sort(trials, {}, &TuningTrial::seconds);
  std::vector<Row> rows = {{"  time", "speed", "schedule"}};
  for (const TuningTrial& trial : trials) {
    rows.push_back({(trial.schedule == record.schedule ? "* " : "  ") + format_seconds(trial.seconds),
                    format_speed(record, trial.seconds), trial.schedule,
                    trial.schedule == record.trials.front().schedule ? "(estimated)" : ""});
  }
  return fmt::format("{} {}, up to {}\n{}\n", record.spec, record.signature, format_bucket(record),
                     format_table(rows));
}

Json to_json(const TuningRecord& record) {
  std::vector<Json> trials;
  for (const TuningTrial& trial : record.trials) {
    trials.push_back(Json::object({{"schedule", trial.schedule}, {"seconds", trial.seconds}}));
  }
  return Json::object({{"spec", record.spec},
                       {"signature", record.signature},
                       {"device", record.key.device},
                       {"bucket", record.key.bucket},
                       {"schedule", record.schedule},
                       {"seconds", record.seconds},
                       {"estimated_seconds", record.estimated_seconds},
                       {"trials", trials}});
}

Json to_json(const std::vector<TuningRecord>& records) {
  std::vector<Json> entries;
  for (const TuningRecord& record : records) entries.push_back(to_json(record));
  return Json::object({{"file", default_tuning_store().path().string()}, {"records", entries}});
}

/// A store that cannot write only warns, which suits a host application. Here, storing is the whole point.
bool reached_disk(const std::vector<TuningRecord>& records) {
  TuningStore reread(default_tuning_store().path());
  return std::ranges::all_of(records,
                             [&](const TuningRecord& record) { return reread.find(record.key).has_value(); });
}

/// As in "exported 3 results to tuned.json".
Report report_change(std::string_view verb, size_t count, std::string_view preposition,
                     const std::string& file) {
  return {fmt::format("{} {} {} {}\n", verb, format_count(count, "result"), preposition, file),
          Json::object({{"file", file}, {std::string(verb), count}})};
}

}  // namespace

Report tune_shapes(const Arguments& arguments) {
  const Settings settings = kernel_settings_of(arguments);
  const std::vector<Example> examples = one_per_bucket(requested_shapes(arguments), settings);
  TuneOptions how{.exhaustive = arguments.exhaustive, .progress = tell_progress};
  how.seconds = arguments.seconds.value_or(how.seconds);

  std::vector<TuningRecord> records;
  std::string text;
  for (const Example& example : examples) {
    tell(fmt::format("tuning {} of {}: {}", records.size() + 1, examples.size(), example.title()));
    const Tensors inputs = sample_inputs(example.problem, Sampling::Full);
    text +=
        format_trials(records.emplace_back(tune(example.variant, example.options, inputs, settings, how)));
  }
  const std::string file = default_tuning_store().path();
  if (!reached_disk(records)) {
    return {text, to_json(records), fmt::format("the results could not be stored in '{}'", file)};
  }
  return {text + report_change("stored", records.size(), "in", file).text, to_json(records)};
}

Report list_tunings(const Arguments& /*arguments*/) {
  const std::vector<TuningRecord> records = default_tuning_store().records();
  std::vector<Row> rows = {{"spec", "signature", "up to", "schedule", "time", "speed", "device"}};
  for (const TuningRecord& record : records) {
    // An imported file may hold any text.
    rows.push_back({printable(record.spec), printable(record.signature), printable(format_bucket(record)),
                    printable(record.schedule), format_seconds(record.seconds),
                    format_speed(record, record.seconds), printable(record.key.device)});
  }
  return {records.empty() ? "nothing has been tuned\n" : format_table(rows), to_json(records)};
}

Report export_tunings(const Arguments& arguments) {
  default_tuning_store().export_to(arguments.path);
  return report_change("exported", default_tuning_store().records().size(), "to", arguments.path);
}

Report import_tunings(const Arguments& arguments) {
  const std::vector<TuningRecord> records = read_tuning_file(arguments.path);
  const size_t count = default_tuning_store().add(records);
  std::vector<std::string> verdicts;
  for (const TuningRecord& record : records) verdicts.push_back(why_unused_here(record));
  return {report_change("imported", count, "from", arguments.path).text +
              format_verdicts(verdicts, "on this machine"),
          with_verdicts({{"file", arguments.path}, {"imported", count}}, verdicts)};
}

Report clear_tunings(const Arguments& /*arguments*/) {
  TuningStore& store = default_tuning_store();
  const size_t count = store.records().size();
  store.clear();
  return report_change("removed", count, "from", store.path());
}

}  // namespace attnc::cli
