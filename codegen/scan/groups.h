#pragma once

#include <string>
#include <vector>

#include "attnc/codegen/analysis/names.h"
#include "attnc/dsl/algorithm.h"

/// Gives scans a narrow boundary, so that one form of them can take the place of another.
namespace attnc::scan {

/// A func that takes something from the states at each step. Its value uses the scans' own axes.
struct Readout {
  std::string name;
  Exprs axes;
};

/// Scans along one time that read each other, and the only funcs that read them.
struct Group {
  std::vector<std::string> scans;
  std::vector<Readout> readouts;
  /// For each scan, a func that holds its last state.
  std::vector<std::string> finals;

  bool has_scan(const std::string& name) const;
  bool reads_state(const Expr& e) const;
};

/// The groups of an algorithm whose funcs are inlined, with their scans alone.
std::vector<Group> find_groups(const Algorithm& algorithm);

/// Gives a group its readouts and finals, and has every other func read those. A readout is the smallest
/// reduction of the state that a reader needs, or failing that the state itself.
void isolate(Group& group, Algorithm& algorithm, Names& names);

/// Removes a group's funcs from the algorithm.
void remove_group(const Group& group, Algorithm& algorithm);

/// `funcs`, each after those that it reads and otherwise as early as it stands, less those that no output
/// needs.
std::vector<FuncDecl> in_order(std::vector<FuncDecl> funcs);

}  // namespace attnc::scan
