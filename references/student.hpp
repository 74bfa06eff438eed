#pragma once

namespace kvgate::ref {

// The t within which this share of Student's distribution lies, on both sides.
double student_t(double share, double freedom);

}  // namespace kvgate::ref
