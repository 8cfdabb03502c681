#!/usr/bin/env bash
# Build the sdist and, from it, a manylinux wheel for each Python version in the arguments. They are written to dist/.
# micromamba installs the Python, GCC and glibc 2.28 that each wheel is built with, so no container is needed.
set -euo pipefail
cd "$(dirname "$0")/.."
max_wheel_bytes=12000000
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset PYTHONPATH

for version in "$@"; do
    prefix=$scratch/$version
    micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge \
        "python=$version" pip patchelf gxx_impl_linux-64=12 sysroot_linux-64=2.28
    "$prefix/bin/python" -m pip install --quiet build auditwheel

    # conda's GCC and Python would record $prefix/lib in each module as a run-time search path.
    sed -i 's/%{!static:-rpath [^}]*}//' "$prefix"/lib/gcc/*/*/specs
    compiler=$prefix/bin/x86_64-conda-linux-gnu-g++
    CC=$compiler CXX=$compiler CXXFLAGS=-DNDEBUG LDCXXSHARED="$compiler -shared -s" \
        "$prefix/bin/python" -m build --quiet --outdir "$prefix/dist"

    PATH=$prefix/bin:$PATH auditwheel repair --plat manylinux_2_28_x86_64 --only-plat "$prefix"/dist/*.whl --wheel-dir dist
    cp "$prefix"/dist/*.tar.gz dist
done

if find dist -name '*.whl' -size "+${max_wheel_bytes}c" | grep .; then
    echo "a wheel must have at most $max_wheel_bytes bytes, but those above are larger" >&2
    exit 1
fi
