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
// each other line has the records of one kernel on one case.
class Journal {
 public:
  using Visit = std::function<void(const std::vector<Record>&)>;

  // With no `out`, the journal is a nameless temporary file. With `resume`, it starts with the
  // cases that an earlier run finished. Throws BadInput.
  Journal(Path out, const RunHeader& header, bool resume);

  void append(const std::vector<Record>& records);
  void for_each(const Visit& visit) const;

  struct Ending {
    bool complete;
    double seconds;
    Facts readings;
  };
  // Writes the results file, if there is to be one, and removes the journal's.
  void publish(const Tally& tally, const Ending& ending);
  // Removes the journal's file; its records can still be read.
  void discard();

 private:
  struct Close {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  void open();
  void take_over_earlier_run();
  void write_line(const std::string& line);

  Path out_;
  Path path_;
  std::string header_;
  std::unique_ptr<std::FILE, Close> file_;
};

}  // namespace kvgate::harness
