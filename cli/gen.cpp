// `attnc gen`.

#include <algorithm>
#include <filesystem>
#include <list>

#include "attnc/dsl/error.h"
#include "attnc/dsl/spelling.h"
#include "attnc/io/file.h"
#include "attnc/runtime/export.h"
#include "commands.h"
#include "request.h"
#include "text.h"
#include "verdicts.h"

namespace attnc::cli {
namespace {

namespace fs = std::filesystem;

/// Makes a folder and its parents, and at the end removes those of them that it made and that stayed empty.
class NewFolder {
 public:
  explicit NewFolder(const fs::path& folder) {
    std::error_code error;
    for (fs::path path = folder; path.has_relative_path() && !fs::exists(fs::symlink_status(path, error));
         path = path.parent_path()) {
      missing_.push_back(path);
    }
    fs::create_directories(folder, error);
    if (!error) return;
    remove_empty();
    refuse("cannot make the folder '{}': {}", folder.string(), error.message());
  }
  NewFolder(const NewFolder&) = delete;
  NewFolder& operator=(const NewFolder&) = delete;
  ~NewFolder() { remove_empty(); }

 private:
  void remove_empty() const {
    std::error_code not_empty;
    for (const fs::path& path : missing_) fs::remove(path, not_empty);
  }

  std::vector<fs::path> missing_;
};

/// No file gets its name before all are written, so a new header never stands beside an old source.
void write_together(const fs::path& folder, const std::map<std::string, std::string>& contents) {
  const NewFolder made(folder);
  std::list<AtomicFile> files;
  for (const auto& [name, content] : contents) files.emplace_back(folder / name).write(content);
  for (AtomicFile& file : files) file.commit();
}

void require_lists_of_sizes(const Request& request, const Algorithm& algorithm) {
  for (const auto& [name, value] : request.options) {
    if (split_list(to_string(value)).size() == 1) continue;
    const auto dim = std::ranges::find(algorithm.dims, lower_case(name),
                                       [](const DimDecl& own) { return lower_case(own.name); });
    if (dim == algorithm.dims.end() || dim->comptime) {
      refuse("'{}' is a list, but the shapes of one kernel may differ in run-time dimensions only", name);
    }
  }
}

}  // namespace

Report generate_kernel(const Arguments& arguments) {
  std::vector<Problem> problems;
  for (const Request& request : expand_lists(arguments.request))
    problems.push_back(Example::of(request, arguments.schedule).problem);
  require_lists_of_sizes(arguments.request, problems.front().algorithm);
  const std::string name = arguments.name.value_or(problems.front().algorithm.name);

  const auto contents = export_kernel(name, problems, kernel_settings_of(arguments));
  write_together(arguments.path, contents);

  std::string text;
  std::vector<std::string> paths;
  for (const auto& [file, content] : contents) {
    text += "wrote " + paths.emplace_back(fs::path(arguments.path) / file) + "\n";
  }
  const std::vector<std::string> verdicts =
      judge_tuning_for_export(problems.front(), kernel_settings_of(arguments));
  return {text + format_verdicts(verdicts, "to this kernel"),
          with_verdicts({{"name", name}, {"files", paths}}, verdicts)};
}

}  // namespace attnc::cli
