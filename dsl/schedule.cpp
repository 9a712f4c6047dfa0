#include "attnc/dsl/schedule.h"

#include <algorithm>
#include <bit>
#include <sstream>

#include "attnc/dsl/error.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/spelling.h"

namespace attnc {
namespace {

struct Count {
  std::string_view name;
  std::optional<int64_t> Schedule::* field;
  int64_t most;
};

constexpr Count kCounts[] = {
    {"tile_rows", &Schedule::tile_rows, 1024},
    {"tile_stream", &Schedule::tile_stream, 4096},
    {"tile_columns", &Schedule::tile_columns, 4096},
    {"tile_tasks", &Schedule::tile_tasks, 256},
    {"few_stream", &Schedule::few_stream, 4096},
    {"warps", &Schedule::warps, 32},
    {"few_warps", &Schedule::few_warps, 32},
    {"stages", &Schedule::stages, 8},
    {"tile_splits", &Schedule::tile_splits, 256},
    {"passes", &Schedule::passes, 2},
    {"register_rows", &Schedule::register_rows, 16},
    {"register_vectors", &Schedule::register_vectors, 8},
    {"chunk", &Schedule::chunk, 128},
    {"splits", &Schedule::splits, 65536},
    {"split_length", &Schedule::split_length, int64_t{1} << 40},
    {"split_total", &Schedule::split_total, 65536},
};

struct Flag {
  std::string_view name;
  std::optional<bool> Schedule::* field;
};

constexpr Flag kFlags[] = {
    {"batch_invariant", &Schedule::batch_invariant},
    {"deterministic", &Schedule::deterministic},
    {"fp8_weights", &Schedule::fp8_weights},
};

std::vector<std::string> lanes_names() { return {"rows", "width", "mixed"}; }

std::vector<std::string> weights_names() { return {"recompute", "saved"}; }

std::vector<std::string> copies_names() { return {"async", "bulk"}; }

template <typename Enum>
Enum parse_word(const std::string& choice, const Option& value, const std::vector<std::string>& names) {
  return static_cast<Enum>(place_of_word(fmt::format("'{}' value", choice), to_string(value), names));
}

}  // namespace

Schedule Schedule::from(const Options& choices) {
  Schedule schedule;
  for (const auto& [typed, value] : choices) {
    const std::string name = lower_case(typed);
    if (const size_t dot = typed.find('.'); dot != std::string::npos) {
      schedule.by_stage[typed.substr(0, dot)][name.substr(dot + 1)] = value;
    } else if (name == "lanes") {
      schedule.lanes = parse_word<Lanes>(name, value, lanes_names());
    } else if (name == "copies") {
      schedule.copies = parse_word<Copies>(name, value, copies_names());
    } else if (name == "softmax") {
      schedule.softmax = parse_word<Weights>(name, value, weights_names());
    } else if (const auto* flag = std::ranges::find(kFlags, name, &Flag::name); flag != std::end(kFlags)) {
      schedule.*flag->field = as_bool(name, value);
    } else if (const auto* count = std::ranges::find(kCounts, name, &Count::name);
               count != std::end(kCounts)) {
      schedule.*count->field = as_int(name, value);
    } else {
      std::vector<std::string> known = {"lanes", "copies", "softmax"};
      for (const Flag& other : kFlags) known.emplace_back(other.name);
      for (const Count& other : kCounts) known.emplace_back(other.name);
      refuse_unknown("schedule choice", name, known);
    }
  }
  schedule.check();
  // Equal schedules hold equal values, however they were spelled.
  for (auto& [tensor, made] : schedule.by_stage) made = from(made).choices();
  return schedule;
}

Schedule Schedule::parse(std::string_view text) {
  Options choices;
  std::istringstream words{std::string(text)};
  for (std::string word; words >> word;) add_setting(choices, "schedule choice", word);
  return from(choices);
}

Options Schedule::choices() const {
  Options made;
  if (lanes) made["lanes"] = lanes_names()[static_cast<size_t>(*lanes)];
  if (copies) made["copies"] = copies_names()[static_cast<size_t>(*copies)];
  if (softmax) made["softmax"] = weights_names()[static_cast<size_t>(*softmax)];
  for (const Flag& flag : kFlags) {
    if (const auto& value = this->*flag.field) made[std::string(flag.name)] = *value;
  }
  for (const Count& count : kCounts) {
    if (const auto& value = this->*count.field) made[std::string(count.name)] = *value;
  }
  for (const auto& [tensor, own] : by_stage) {
    for (const auto& [name, value] : own) made[tensor + "." + name] = value;
  }
  return made;
}

Schedule Schedule::over(const Schedule& fallback) const {
  Options open = fallback.unqualified().choices();
  // These are three ways to make one choice.
  if (splits || split_length || split_total)
    std::erase_if(open, [](const auto& choice) { return choice.first.starts_with("split"); });
  Options made = choices();
  made.merge(open);
  Schedule both = from(made);
  for (const auto& [tensor, others] : fallback.by_stage)
    both.by_stage[tensor] = of_stage(tensor).over(from(others)).choices();
  return both;
}

Schedule Schedule::of_stage(std::string_view tensor) const {
  const auto found = by_stage.find(tensor);
  return found == by_stage.end() ? Schedule{} : from(found->second);
}

Schedule Schedule::for_stage(const std::string& tensor) const {
  return *this == Schedule{} ? *this : Schedule{.by_stage = {{tensor, choices()}}};
}

Schedule Schedule::unqualified() const {
  Schedule plain = *this;
  plain.by_stage.clear();
  return plain;
}

void Schedule::check() const {
  for (const Count& count : kCounts) {
    if (const auto& value = this->*count.field; value && (*value < 1 || *value > count.most)) {
      refuse("'{}' is {}, but it must be from 1 to {}", count.name, *value, count.most);
    }
  }
  for (const auto& [name, count] : {std::pair("warps", warps), std::pair("few_warps", few_warps)}) {
    if (count && !std::has_single_bit(static_cast<uint64_t>(*count)))
      refuse("'{}' is {}, but it must be a power of two", name, *count);
  }
  if (splits && split_length) refuse("'splits' and 'split_length' both say how to split; give one of them");
  if (split_total && (splits || split_length))
    refuse("'split_total' and '{}' both say how to split; give one of them",
           splits ? "splits" : "split_length");
  for (const auto& [tensor, made] : by_stage) {
    check_name("a stage", tensor);
    const Schedule own = from(made);
    if (own.batch_invariant || own.softmax || own.passes || !own.by_stage.empty()) {
      refuse(
          "'{}' is chosen for the stage '{}', but batch_invariant, softmax and passes are for the whole "
          "kernel",
          to_string(own), tensor);
    }
  }
}

std::string to_string(const Schedule& schedule) {
  std::string text;
  for (const auto& [name, value] : schedule.choices()) {
    text += fmt::format("{}{}={}", text.empty() ? "" : " ", name, to_string(value));
  }
  return text;
}

}  // namespace attnc
