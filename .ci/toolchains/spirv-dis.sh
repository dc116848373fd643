# A spirv-dis that knows Intel's recent extensions, which Debian 12's does not.
install_spirv_dis() {
  local home="$HOME/.cache/kernellab-ci/spirv-dis" release="spirv-tools=2026.4"
  if [ "$(cat "$home/installed" 2>/dev/null)" != "$release" ]; then
    rm -rf "$home"
    micromamba create --quiet --yes --prefix "$home" --channel conda-forge "$release" || return
    echo "$release" >"$home/installed"
  fi
  export KERNELLAB_SPIRV_DIS_BIN="$home/bin"
}
install_spirv_dis
