# Sourced by ci/quickstart and ci/test: installs what is missing, and builds.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
export KVGATE_BUILD=${KVGATE_BUILD:-$PWD/build}
jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}

step() {
  printf '\n== %s (at %d s)\n' "$1" "$SECONDS"
}

# Installs those of these Debian packages that are missing. Where it cannot, the build may still
# succeed, because CMake fetches a library that it does not find.
install_packages() {
  local package missing=() as_root=()
  command -v apt-get >/dev/null || return 0
  for package in "$@"; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  step "Installing ${missing[*]}"
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq -o Acquire::Retries=0 &&
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
      apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null ||
    echo "warning: could not install ${missing[*]}; going on without" >&2
}

install_build_packages() {
  local packages=(libeigen3-dev nlohmann-json3-dev libcli11-dev libfmt-dev libpugixml-dev libdlpack-dev)
  command -v c++ >/dev/null || packages+=(g++)
  command -v cmake >/dev/null || packages+=(cmake)
  command -v ninja >/dev/null || packages+=(ninja-build)
  python3 -c 'import ensurepip' 2>/dev/null || packages+=(python3-venv)
  install_packages "${packages[@]}" "$@"
}

# Leaves the command at .venv/bin/kvgate. The argument is a list of extras, such as [dev].
install_python_package() {
  local site='import sysconfig; print(sysconfig.get_path("purelib"))'
  local install=(.venv/bin/python -m pip install --quiet --disable-pip-version-check --retries 1)
  step "Installing the Python package in .venv"
  if [[ ! -x .venv/bin/python ]]; then
    python3 -m venv .venv
    # Kernels import the PyTorch of the environment that python3 came from.
    python3 -c "$site" >"$(.venv/bin/python -c "$site")/outer-environment.pth"
  fi
  "${install[@]}" 'scikit-build-core>=0.11'
  "${install[@]}" --no-build-isolation --editable ".${1-}" || {
    echo "warning: could not install every Python dependency; some reports may not run" >&2
    "${install[@]}" --no-build-isolation --no-deps --editable .
  }
}

# The arguments are CMake options.
build() {
  local options=()
  step "Building in $KVGATE_BUILD"
  if [[ ! -f $KVGATE_BUILD/CMakeCache.txt ]]; then
    if command -v ninja >/dev/null; then options+=(-G Ninja); fi
    # The code has no warnings under GCC 12, so there ci/test can reuse ci/quickstart's objects.
    if [[ $(${CXX:-c++} -dumpversion) == 12 ]]; then options+=(-DKVGATE_WERROR=ON); fi
    if command -v ccache >/dev/null; then
      options+=(-DCMAKE_{CXX,CUDA}_COMPILER_LAUNCHER=ccache)
    fi
  fi
  cmake -S . -B "$KVGATE_BUILD" --log-level=WARNING "${options[@]}" "$@"
  CCACHE_BASEDIR=$PWD cmake --build "$KVGATE_BUILD" --parallel "$jobs"
}

check_smoke() {
  step "kvgate check smoke"
  .venv/bin/kvgate check smoke --out "$KVGATE_BUILD/smoke.json"
}
