# CuTe DSL, TileLang and Helion, in a folder of their own. languages-path.sh joins it to the
# environment, whose torch, Triton, numpy, cuda-bindings and apache-tvm-ffi they then use.
install_languages() {
  local home="$HOME/.cache/kernellab-ci/languages" python="${PYTHON:-python3}"
  # Helion 1.6 cannot be imported on Python 3.11. Only its own search needs scikit-learn.
  local releases=(
    nvidia-cutlass-dsl{,-libs-base,-libs-core,-libs-cu12}==4.9.1
    tilelang==0.1.16 ml-dtypes==0.7.0 tqdm==4.70.2 z3-solver==4.15.4.0
    helion==1.5.2
  )
  local wanted
  wanted="$("$python" --version) ${releases[*]}" || return
  if [ "$(cat "$home/installed" 2>/dev/null)" != "$wanted" ]; then
    rm -rf "$home"
    "$python" -m pip install --quiet --no-cache-dir --no-deps --target "$home" \
      "${releases[@]}" || return
    echo "$wanted" >"$home/installed"
  fi
}
install_languages
