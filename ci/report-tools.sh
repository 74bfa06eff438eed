# Sourced by ci/test after setup.sh: puts the programs that only the reports' tests use on the PATH.

report_tools=$KVGATE_BUILD/report-tools
export PATH=$PATH:$report_tools/bin:$report_tools/prometheus/usr/bin

if ! type kube-apiserver etcd actionlint &>/dev/null; then
  step "Installing Kubernetes, etcd and actionlint"
  micromamba create --yes --quiet --prefix "$report_tools" --override-channels -c conda-forge \
    kubernetes-server etcd actionlint >/dev/null ||
    echo "warning: could not install them; that needs micromamba" >&2
fi
# Unpacked and not installed, since the package would start a server.
if ! command -v promtool >/dev/null; then
  step "Unpacking promtool"
  mkdir -p "$report_tools"
  (cd "$report_tools" && apt-get download -qq prometheus && dpkg -x prometheus_*.deb prometheus) ||
    echo "warning: could not unpack Debian's prometheus" >&2
fi
