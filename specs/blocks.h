#pragma once

// The language and every building block: all that a spec's file needs to include.

#include "attnc/specs/blocks/convolution.h"
#include "attnc/specs/blocks/padded.h"
#include "attnc/specs/blocks/pages.h"
#include "attnc/specs/blocks/sequences.h"
