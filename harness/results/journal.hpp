// Records on disk as they arrive, so that a run which is killed loses none.
#pragma once

#include <cstdio>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "harness/core/files.hpp"
#include "harness/results/run_header.hpp"
#include "harness/results/tally.hpp"

namespace kvgate::harness {

// The file is the results file's name with ".journal" added. Its first line is the header, and
// each other line has the records of one kernel on one case. The first of them also has the
// fingerprints of any code that is new to the run.
class Journal {
 public:
  using Visit = std::function<void(const std::vector<Record>&)>;

  // With no `out`, the journal is a nameless temporary file. With `resume`, it starts with the
  // cases that an earlier run finished, and that `wanted` still asks for; without it, an earlier
  // run's journal is set aside. Throws BadInput.
  Journal(Path out, const RunHeader& header, bool resume,
          const std::function<bool(const Record&)>& wanted);

  void append(const std::vector<Record>& records);
  void for_each(const Visit& visit) const;

  struct Ending {
    bool complete;
    double seconds;
    Facts readings;
    std::string error = {};
    std::string steps = {};  // As JSON.
  };
  // Writes the results file, if there is to be one, and removes the journal's.
  void publish(const Tally& tally, const Ending& ending);

 private:
  void discard();
  void set_aside();
  void open();
  void take_over_earlier_run(const std::function<bool(const Record&)>& wanted);
  void write_line(const std::string& line);

  Path out_;
  Path path_;
  std::string header_;
  std::map<std::string, std::string> sources_;  // The fingerprints of the code that has run.
  File file_;
};

// The seed of the moving cases of the run that `--resume` would go on with.
std::optional<Index> earlier_draw(const Path& out);

// Replaces a results file with one that has no record, and says why. With `keep`, its records go to
// the journal first, for --resume.
void write_error_results(const Path& out, const RunHeader& header, const std::string& error,
                         bool keep = false);

}  // namespace kvgate::harness
