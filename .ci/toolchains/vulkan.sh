# MLIR's tools, Mesa's Vulkan driver for the CPU (lavapipe), and what builds the tests' modules.
install_vulkan() {
  local packages=(mlir-22-tools libvulkan1 mesa-vulkan-drivers glslang-tools spirv-tools) sudo=()
  .venv/bin/python -m pip install --quiet "vulkan>=1.3.275.1" || return
  if ! dpkg --status "${packages[@]}" >/dev/null 2>&1; then
    [ "$(id -u)" = 0 ] || sudo=(sudo)
    "${sudo[@]}" apt-get update -qq &&
      "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${packages[@]}" >/dev/null || return
  fi
}
install_vulkan
