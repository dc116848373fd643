# The oldest and the newest Triton that the lab supports, each in a folder for PYTHONPATH.
install_tritons() {
  local home="$HOME/.cache/kernellab-ci/tritons" python="${PYTHON:-python3}" releases="3.4.0 3.9.0"
  local wanted release
  wanted="$("$python" --version) $releases" || return
  if [ "$(cat "$home/installed" 2>/dev/null)" != "$wanted" ]; then
    rm -rf "$home"
    for release in $releases; do
      "$python" -m pip install --quiet --no-cache-dir --no-deps --target "$home/$release" \
        "triton==$release" || return
    done
    echo "$wanted" >"$home/installed"
  fi
  export KERNELLAB_TRITONS="$home"
}
install_tritons
