# Nsight Compute reads reports with no GPU, and comes with reports of kernels whose faults are
# known. Beside it goes CUDA 13.0's nvdisasm, the oldest that is supported.
install_nsight_compute() {
  local home="$HOME/.cache/kernellab-ci/nsight-compute"
  local releases="nsight-compute=2025.3.1.4 cuda-nvdisasm=13.0.85"
  if [ "$(cat "$home/installed" 2>/dev/null)" != "$releases" ]; then
    rm -rf "$home"
    # Its dependencies serve only the graphical viewer.
    micromamba create --quiet --yes --no-deps --prefix "$home" --channel conda-forge $releases ||
      return
    echo "$releases" >"$home/installed"
  fi
  export KERNELLAB_NSIGHT_BIN="$home/bin"
}
install_nsight_compute
