"""Builds ext/ as mpimr._ext, and installs jobs/ as mpimr.jobs. The rest is in pyproject.toml."""

import os
import platform
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, find_namespace_packages, setup

# No fused multiply-add, so that every processor gives the same bits.
FLAGS = ["-O3", "-g0", "-ffp-contract=off", "-fno-strict-aliasing", "-fno-math-errno"]
AVX2 = ["-mavx2", "-mbmi", "-mbmi2"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"]
# The flags of a module whose name ends in one of these.
BUILDS = {"avx2": AVX2, "avx512": AVX512} if platform.machine() in ("x86_64", "AMD64") else {}
SHARED = sorted(str(p) for p in Path("ext").glob("*/*") if p.suffix in (".h", ".pxd", ".pxi"))

extensions = [
    Extension(
        f"mpimr._ext.{source.stem}",
        [str(source)],
        include_dirs=["ext"],
        depends=SHARED,
        extra_compile_args=FLAGS + BUILDS.get(source.stem.rpartition("_")[2], []),
    )
    for source in sorted(Path("ext").glob("*/*.pyx"))
]
# Cython's memoryview code, once instead of in each module.
extensions.append(Extension("mpimr._ext._runtime", ["build/cython/_runtime.c"]))

if __name__ == "__main__":  # Cython's worker processes may import this file
    Path("build/cython").mkdir(parents=True, exist_ok=True)
    setup(
        package_dir={"": "src", "mpimr.jobs": "jobs"},
        packages=[*find_namespace_packages("src"), "mpimr.jobs", "mpimr.jobs.examples"],
        ext_modules=cythonize(
            extensions,
            build_dir="build/cython",
            nthreads=os.cpu_count(),
            include_path=["ext/base", "ext/numbers", "src"],
            shared_utility_qualified_name="mpimr._ext._runtime",
            compiler_directives={
                "language_level": 3,
                "boundscheck": False,
                "wraparound": False,
                "initializedcheck": False,
                "cdivision": True,
                "auto_pickle": False,
                "binding": False,  # plain functions are quicker to compile and to import
            },
        ),
        options={"build_ext": {"parallel": os.cpu_count()}},
    )
