#pragma once

#include <stdexcept>

namespace numprobe {

// Input that numprobe cannot use. The message is written for the user.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class RunExistsError : public Error {
 public:
  using Error::Error;
};

}  // namespace numprobe
