# Sourced by ci/test after setup.sh: puts llama.cpp on the PATH, for the tests of its adapter.

export PATH=$PATH:$KVGATE_BUILD/llama.cpp/bin
# ggml's own libraries need none of the package's dependencies.
if ! command -v llama-cli >/dev/null; then
  step "Installing llama.cpp"
  micromamba create --yes --quiet --prefix "$KVGATE_BUILD/llama.cpp" --override-channels \
    -c conda-forge --no-deps 'llama.cpp=9222=cpu*' >/dev/null ||
    echo "warning: could not install it; that needs micromamba" >&2
fi
