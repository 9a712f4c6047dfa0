#include "attnc/runtime/tune/tuning_json.h"

#include <nlohmann/json.hpp>

namespace attnc {
namespace {

using Json = nlohmann::ordered_json;

constexpr const char* kFormat = "attnc-tuning";
constexpr std::int64_t kVersion = 1;
/// Copying a JSON value recurses, so nesting without limit would overflow the stack.
constexpr int kDeepest = 32;

/// A value and the place where it stands, such as "records[2].seconds", for messages.
class Field {
 public:
  Field(const Json& value, std::string place) : value_(value), place_(std::move(place)) {}

  Field operator[](const std::string& name) const {
    require(value_.is_object(), "an object");
    const std::string place = place_.empty() ? name : place_ + "." + name;
    if (!value_.contains(name)) throw DamagedTuningFile(fmt::format("'{}' is missing", place));
    return {value_.at(name), place};
  }

  std::vector<Field> elements() const {
    require(value_.is_array(), "a list");
    std::vector<Field> fields;
    for (const Json& element : value_) {
      fields.emplace_back(element, fmt::format("{}[{}]", place_, fields.size()));
    }
    return fields;
  }

  std::map<std::string, std::int64_t> counts() const {
    require(value_.is_object(), "an object");
    std::map<std::string, std::int64_t> result;
    for (const auto& member : value_.items()) result[member.key()] = (*this)[member.key()].count();
    return result;
  }

  std::int64_t count() const {
    require(value_.is_number_integer() && value_.get<std::int64_t>() >= 0, "a whole number, 0 or more");
    return value_.get<std::int64_t>();
  }

  double seconds() const {
    require(value_.is_number() && value_.get<double>() >= 0, "a number, 0 or more");
    return value_.get<double>();
  }

  std::string text() const {
    require(value_.is_string(), "a string");
    return value_.get<std::string>();
  }

  void require(bool holds, std::string_view wanted) const {
    if (holds) return;
    throw DamagedTuningFile(fmt::format(
        "{} is {}, but it must be {}", place_.empty() ? "the content" : "'" + place_ + "'",
        value_.is_structured() ? "an " + std::string(value_.type_name()) : value_.dump(), wanted));
  }

 private:
  const Json& value_;
  std::string place_;
};

Json parse_json(std::string_view text) {
  try {
    return Json::parse(text, [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
      if (depth > kDeepest) throw DamagedTuningFile("it is nested too deeply");
      return true;
    });
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();  // It starts with a code in brackets.
    throw DamagedTuningFile(std::string(message.substr(message.find(' ') + 1)));
  }
}

TuningRecord read_record(const Field& field) {
  TuningRecord record;
  record.spec = field["spec"].text();
  record.signature = field["signature"].text();
  record.key.algorithm = field["algorithm"].text();
  record.key.device = field["device"].text();
  record.key.bucket = field["bucket"].counts();
  record.schedule = field["schedule"].text();
  record.seconds = field["seconds"].seconds();
  record.estimated_seconds = field["estimated_seconds"].seconds();
  for (const Field& trial : field["trials"].elements()) {
    record.trials.push_back({trial["schedule"].text(), trial["seconds"].seconds()});
  }
  return record;
}

Json write_record(const TuningRecord& record) {
  Json trials = Json::array();
  for (const TuningTrial& trial : record.trials) {
    trials.push_back({{"schedule", trial.schedule}, {"seconds", trial.seconds}});
  }
  return {{"spec", record.spec},
          {"signature", record.signature},
          {"algorithm", record.key.algorithm},
          {"device", record.key.device},
          {"bucket", record.key.bucket},
          {"schedule", record.schedule},
          {"seconds", record.seconds},
          {"estimated_seconds", record.estimated_seconds},
          {"trials", trials}};
}

}  // namespace

std::string print_tuning_json(const std::vector<TuningRecord>& records) {
  Json file = {{"format", kFormat}, {"version", kVersion}, {"records", Json::array()}};
  for (const TuningRecord& record : records) file["records"].push_back(write_record(record));
  return file.dump(2, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace) + '\n';
}

std::vector<TuningRecord> parse_tuning_json(std::string_view text, std::string_view name) {
  try {
    const Json json = parse_json(text);
    const Field file(json, "");
    file["format"].require(file["format"].text() == kFormat, fmt::format("\"{}\"", kFormat));
    const std::int64_t version = file["version"].count();
    file["version"].require(version >= 1, "1 or more");
    if (version > kVersion) {
      refuse("'{}' has version {}, from a newer attnc; this one reads version {}", name, version, kVersion);
    }
    std::vector<TuningRecord> records;
    for (const Field& record : file["records"].elements()) records.push_back(read_record(record));
    return records;
  } catch (const DamagedTuningFile& fault) {
    throw DamagedTuningFile(fmt::format("'{}' is not a valid tuning file: {}", name, fault.what()));
  }
}

}  // namespace attnc
