#pragma once

#include <memory>
#include <string>

#include "attnc/runtime/cpu/loader.h"

namespace attnc::cpu {

/// Turns header-free C++ into code for this processor, compiling only what the kernel cache lacks.
///
/// Any thread may call it. The module stays loaded until the process is gone, through exit handlers too.
std::shared_ptr<const Module> load_source(const std::string& source);

}  // namespace attnc::cpu
