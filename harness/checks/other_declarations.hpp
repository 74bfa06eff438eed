// Whether a wrong output would be right under another declaration.
#pragma once

#include "harness/launch/trial.hpp"

namespace kvgate::harness {

// If the trial's first run would pass under one, the finding gets its keys and what they give up.
void name_other_declaration(Trial& trial, Finding& finding);

}  // namespace kvgate::harness
