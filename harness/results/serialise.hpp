// Records and their parts as JSON, in the form of schemas/results.schema.json.
#pragma once

#include "harness/core/json_fwd.hpp"
#include "harness/launch/catalogue.hpp"
#include "harness/results/record.hpp"

namespace kvgate::harness {

Json as_json(const Facts& facts);
Json as_json(const Finding& finding);
Json as_json(const Timing& timing);
Json as_json(const KernelInfo& info);
Json as_json(const Record& record);

// These throw Json::exception for a value of another form.
Facts read_facts(const Json& json);
Finding read_finding(const Json& json);
Timing read_timing(const Json& json);
KernelInfo read_kernel_info(const Json& json);
Record read_record(const Json& json);

}  // namespace kvgate::harness
