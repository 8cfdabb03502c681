"""`python -m ctensor.include` prints compiler flags. Unlike python3-config, it is in every virtual environment."""

import argparse
import sysconfig

from ctensor.include import get_include


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m ctensor.include", description="Print the compiler's flags.")
    parser.add_argument("--embed", action="store_true", help="also link libpython, for a program that embeds it")
    flags = [f"-I{get_include()}", f"-I{sysconfig.get_path('include')}"]
    if parser.parse_args().embed:
        build_config = sysconfig.get_config_vars()
        # A program that holds a static libpython must export its symbols to extension modules.
        library_flags = (
            "-L{LIBDIR} -Wl,-rpath,{LIBDIR}" if build_config["Py_ENABLE_SHARED"] else "-L{LIBPL} {LINKFORSHARED}"
        )
        flags.append((library_flags + " -lpython{LDVERSION} {LIBS} {SYSLIBS}").format_map(build_config))
    print(*flags)


if __name__ == "__main__":
    main()
