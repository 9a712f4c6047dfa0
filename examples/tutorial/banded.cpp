// A spec in a file of its own, for any command: attnc check banded.cpp -D band=16

#include <attnc/specs/blocks.h>

using namespace attnc;

void banded(Spec& s) {
  const specs::PaddedBatch a(s);
  const Expr visible = abs(a.i - a.j) <= s.param("band", 64);
  a.attend(s, softmax(a.j, a.product() * a.heads.usual_scale(), visible));
}

ATTNC_SPEC(banded);
