// `attnc list` and `attnc show`.

#include "attnc/dsl/error.h"
#include "attnc/dsl/print.h"
#include "attnc/dsl/spelling.h"
#include "attnc/io/file.h"
#include "attnc/io/spec_json.h"
#include "attnc/runtime/inspect.h"
#include "attnc/runtime/planner.h"
#include "attnc/runtime/samples.h"
#include "attnc/specs/catalogue.h"
#include "commands.h"
#include "mask_drawing.h"
#include "request.h"
#include "text.h"

namespace attnc::cli {
namespace {

/// A stage's text, and whatever programs can have as data besides.
struct View {
  std::string text;
  Json::Members details;
};

Json describe_tensor(const Problem& problem, DType dtype, const Exprs& shape) {
  std::vector<std::string> axes;
  for (const Expr& extent : shape) axes.push_back(to_string(extent));
  return Json::object({{"dtype", to_string(dtype)}, {"axes", axes}, {"shape", problem.shape_of(shape)}});
}

View view_signature(const Example& example, const Arguments& /*arguments*/) {
  const Problem& problem = example.problem;
  Json::Members inputs;
  for (const InputDecl& input : problem.algorithm.inputs) {
    inputs.emplace_back(input.name, describe_tensor(problem, input.dtype, input.shape));
  }
  Json::Members outputs;
  for (const FuncDecl* output : problem.algorithm.outputs()) {
    outputs.emplace_back(output->name, describe_tensor(problem, output->dtype, output->shape));
  }
  Options options = problem.algorithm.options;
  std::erase_if(options, [](const auto& option) { return is_absent(option.second); });
  return {print_signature(problem.algorithm),
          {{"dimensions", dimensions_of(problem)},
           {"options", options},
           {"inputs", Json::object(inputs)},
           {"optional_inputs", problem.algorithm.optional_inputs},
           {"outputs", Json::object(outputs)}}};
}

View view_algorithm(const Example& example, const Arguments& /*arguments*/) {
  return {print_definitions(example.problem.algorithm)};
}

Planner planner_of(const Example& example, const Arguments& arguments) {
  return {example.as_called(), kernel_settings_of(arguments)};
}

View view_schedule(const Example& example, const Arguments& arguments) {
  const Plan plan = plan_as_built(planner_of(example, arguments));
  View view{print_schedule(plan), {{"schedule", plan.schedule().choices()}, {"origin", plan.origin}}};
  if (!plan.choices.borrowed_from.empty())
    view.details.emplace_back("borrowed_from", plan.choices.borrowed_from);
  return view;
}

Json describe_amount(const Amount& amount) {
  return Json::object({{"value", amount.value}, {"formula", amount.formula}});
}

View view_cost(const Example& example, const Arguments& arguments) {
  const Planner planner = planner_of(example, arguments);
  const Cost cost = planner.cost(planner.plan());
  std::vector<Json> stages;
  for (const Cost::Stage& stage : cost.stages) {
    Json::Members buffers;
    for (const auto& [name, bytes] : stage.buffers) buffers.emplace_back(name, describe_amount(bytes));
    stages.push_back(Json::object({{"writes", stage.writes},
                                   {"flops", describe_amount(stage.flops)},
                                   {"buffers", Json::object(buffers)},
                                   {"dots", stage.dots},
                                   {"matrix_dots", stage.matrix_dots}}));
  }
  return {to_string(cost),
          {{"stages", stages},
           {"flops", describe_amount(cost.flops)},
           {"workspace", describe_amount(cost.workspace)},
           {"warnings", cost.warnings}}};
}

View view_mask(const Example& example, const Arguments& arguments) {
  example.require_memory();
  const Problem problem = example.as_called();
  const TileMap map =
      map_tiles(planner_of(example, arguments).plan(), problem, sample_inputs(problem, Sampling::Full));
  std::vector<Json> tiles;
  for (const TileMap::Tile& tile : map.tiles)
    tiles.push_back(Json::object({{"rows", Shape{tile.top, tile.bottom}},
                                  {"keys", Shape{tile.left, tile.right}},
                                  {"whole", tile.is_whole}}));
  return {
      suffix_of(arguments.path) == ".svg" ? draw_svg(map, example.title()) : draw_text(map, example.title()),
      {{"rows", map.rows}, {"keys", map.keys}, {"tiles", tiles}}};
}

View view_tiles(const Example& example, const Arguments& arguments) {
  return {print_tiles(planner_of(example, arguments), arguments.after)};
}

View view_source(const Example& example, const Arguments& arguments) {
  const Planner planner = planner_of(example, arguments);
  return {planner.source(planner.plan())};
}

CudaListing listing_of(const Example& example, const Arguments& arguments) {
  const Planner planner = planner_of(example, arguments);
  if (planner.target().arch() == nullptr)
    refuse("the stage '{}' needs a CUDA target, such as cuda:sm_80", arguments.stage);
  return list_cuda(planner);
}

View view_ptx(const Example& example, const Arguments& arguments) {
  return {listing_of(example, arguments).ptx};
}

View view_registers(const Example& example, const Arguments& arguments) {
  return {listing_of(example, arguments).log};
}

struct Viewer {
  std::string_view stage;
  View (*view)(const Example&, const Arguments&);
};

constexpr Viewer kViewers[] = {{"signature", view_signature}, {"algorithm", view_algorithm},
                               {"schedule", view_schedule},   {"cost", view_cost},
                               {"mask", view_mask},           {"tiles", view_tiles},
                               {"source", view_source},       {"ptx", view_ptx},
                               {"registers", view_registers}};

const Viewer& find_viewer(std::string_view stage) {
  return entry_named("stage", stage, kViewers, &Viewer::stage);
}

Report report_stage(const Viewer& viewer, const Example& example, const Arguments& arguments) {
  auto [text, members] = viewer.view(example, arguments);
  if (viewer.stage == "algorithm" && arguments.json)
    return {text, Json::verbatim(spec_to_json(example.variant, example.config))};
  members.insert(members.begin(), {{"spec", example.variant.name}, {"stage", viewer.stage}});
  members.emplace_back("text", text);
  return {text, Json::object(members)};
}

}  // namespace

Report list_specs(const Arguments& /*arguments*/) {
  std::vector<Row> rows;
  std::vector<Json> entries;
  for (const Variant& variant : specs::all()) {
    rows.push_back({variant.name, variant.summary});
    entries.push_back(Json::object({{"name", variant.name}, {"summary", variant.summary}}));
  }
  return {format_table(rows), Json::object({{"specs", entries}})};
}

Report show_stage(const Arguments& arguments) {
  const bool has_pass = !arguments.after.empty();
  const Viewer& viewer = find_viewer(!arguments.stage.empty() ? arguments.stage
                                     : has_pass               ? "tiles"
                                                              : "signature");
  if (has_pass && viewer.stage != "tiles")
    refuse("'--after' shows the stage 'tiles', but '--stage' is '{}'", viewer.stage);
  // The early stages use no settings, but a mistake in them is still a mistake.
  settings_of(arguments);
  const std::string& path = arguments.path;
  const bool is_drawing = suffix_of(path) == ".svg";
  if (is_drawing && viewer.stage != "mask")
    refuse("'{}' is a drawing, which only '--stage mask' makes", path);
  Report report = report_stage(viewer, Example::of(arguments.request, arguments.schedule), arguments);
  if (path.empty()) return report;
  write_atomically(path, arguments.json && !is_drawing ? report.json.dump() : report.text);
  return {fmt::format("wrote {}\n", path), Json::object({{"file", path}})};
}

}  // namespace attnc::cli
