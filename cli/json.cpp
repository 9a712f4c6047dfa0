#include "json.h"

#include <nlohmann/json.hpp>

namespace attnc::cli {

using Value = nlohmann::ordered_json;

Json::Json() : value_(std::make_shared<Value>()) {}

Json::Json(const Option& scalar) : Json() {
  std::visit([this](const auto& held) { *value_ = held; }, scalar);
}

Json::Json(const std::vector<Json>& elements) : Json() {
  *value_ = Value::array();
  for (const Json& element : elements) value_->push_back(*element.value_);
}

Json Json::object(const Members& members) {
  Json result;
  *result.value_ = Value::object();
  for (const auto& [name, member] : members) (*result.value_)[name] = *member.value_;
  return result;
}

std::string Json::dump() const {
  // A path need not be valid UTF-8.
  return value_->dump(2, ' ', /*ensure_ascii=*/false, Value::error_handler_t::replace) + '\n';
}

}  // namespace attnc::cli
