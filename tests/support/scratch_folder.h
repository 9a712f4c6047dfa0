#pragma once

#include "attnc/io/temporary_folder.h"

namespace attnc::testing {

using ScratchFolder = TemporaryFolder;

}  // namespace attnc::testing
