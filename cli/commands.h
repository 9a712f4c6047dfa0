#pragma once

#include <string>

#include "arguments.h"
#include "json.h"

namespace attnc::cli {

/// A command's result, for people and for programs. Commands print only their progress.
struct Report {
  std::string text;
  Json json;
  /// If not empty, the command fails with this message once the result is printed.
  std::string failure;
};

Report list_specs(const Arguments& arguments);
Report show_stage(const Arguments& arguments);
Report run_on_files(const Arguments& arguments);
Report check_kernel(const Arguments& arguments);
Report bench_kernel(const Arguments& arguments);
Report generate_kernel(const Arguments& arguments);

Report tune_shapes(const Arguments& arguments);
Report list_tunings(const Arguments& arguments);
Report export_tunings(const Arguments& arguments);
Report import_tunings(const Arguments& arguments);
Report clear_tunings(const Arguments& arguments);

Report describe_cache(const Arguments& arguments);
Report clear_kernels(const Arguments& arguments);

}  // namespace attnc::cli
