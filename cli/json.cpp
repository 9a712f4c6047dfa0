#include "json.h"

#include <nlohmann/json.hpp>

namespace attnc::cli {

using Tree = nlohmann::ordered_json;

Json::Json() : value_(std::make_shared<Tree>()) {}

Json::Json(const Option& scalar) : Json() {
  std::visit([this](const auto& held) { *value_ = held; }, scalar);
}

Json::Json(const std::vector<Json>& elements) : Json() {
  *value_ = Tree::array();
  for (const Json& element : elements) value_->push_back(*element.value_);
}

Json Json::object(const Members& members) {
  Json result;
  *result.value_ = Tree::object();
  for (const auto& [name, member] : members) (*result.value_)[name] = *member.value_;
  return result;
}

Json Json::verbatim(std::string text) {
  Json result;
  result.text_ = std::move(text);
  return result;
}

std::string Json::dump() const {
  if (!text_.empty()) return text_;
  // A path need not be valid UTF-8.
  return value_->dump(2, ' ', /*ensure_ascii=*/false, Tree::error_handler_t::replace) + '\n';
}

}  // namespace attnc::cli
