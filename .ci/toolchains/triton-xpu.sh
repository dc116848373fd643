# Triton for Intel GPUs. It is also imported as `triton`, so it gets an environment of its own.
# It compiles to SPIR-V with no GPU, no torch and no oneAPI.
install_triton_xpu() {
  local home="$HOME/.cache/kernellab-ci/triton-xpu" release="triton-xpu==3.3.0b1"
  if [ "$(cat "$home/installed" 2>/dev/null)" != "$release" ]; then
    rm -rf "$home"
    "${PYTHON:-python3}" -m venv "$home" &&
      "$home/bin/pip" install --quiet --no-cache-dir --no-compile "$release" || return
    # NVIDIA's assemblers and profiling libraries, a third of the wheel, are never used here.
    rm -rf "$home"/lib/python*/site-packages/triton/backends/nvidia/{bin,lib/cupti}
    echo "$release" >"$home/installed"
  fi
  export KERNELLAB_XPU_PYTHON="$home/bin/python"
}
install_triton_xpu
