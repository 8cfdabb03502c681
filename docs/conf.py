"""The Sphinx configuration for `make docs`."""

import re
import sys
from typing import Any

import ctensor
from ctensor._runtime.lazy_loading import load_operators

# autodoc finds only the names that are loaded.
load_operators()
for module in (ctensor.autograd, ctensor.cuda):
    vars(module).update({name: getattr(module, name) for name in module.__all__})

project, release = "ctensor", ctensor.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
templates_path = ["_templates"]
default_role = "literal"  # docstrings put code in single backticks
myst_heading_anchors, smartquotes = 3, False
autodoc_typehints, autodoc_inherit_docstrings = "none", False
add_module_names, toc_object_entries_show_parents = False, "hide"
html_theme, html_title, html_show_copyright, html_copy_source = "furo", f"ctensor {release}", False, False


def should_skip_member(app: Any, parent_kind: str, name: str, value: Any, *_: Any) -> bool | None:
    """Skip what a module only imports, and the classes that another page documents."""
    module_name = app.env.current_document.autodoc_module
    if parent_kind != "module" or module_name in ("", "ctensor"):
        return None
    is_own = f"{getattr(value, '__module__', '')}.".startswith(f"{module_name}.")
    is_repeated = isinstance(value, type) and getattr(ctensor, name, None) is value
    is_repeated |= module_name == "ctensor.nn" and name == "DataParallel"
    return True if is_repeated or not (is_own or hasattr(sys.modules[module_name], "__all__")) else None


def shorten_signature(app: Any, kind: str, name: str, value: Any, options: Any, signature: str | None, _: Any) -> Any:
    """Omit the arguments that reference.md describes once for all operators."""
    if not signature:
        return None
    signature = re.sub(r", (axis=Ellipsis|keepdims=Ellipsis|\*trailing)", "", signature)
    return signature.replace("=Ellipsis", "=None").replace(", *)", ")").replace("(*, )", "()"), None


def setup(app: Any) -> None:
    app.connect("autodoc-skip-member", should_skip_member)
    app.connect("autodoc-process-signature", shorten_signature)
