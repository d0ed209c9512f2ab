"""Compiling the LaTeX that the product writes."""

import re
import shutil
import subprocess


def compile_fragments(fragments, folder, missing, packages="booktabs,graphicx", preamble=""):
    """Input them into a two-column article, require a clean run, and return its log. No PDF is made."""
    if not shutil.which("pdflatex"):
        missing("pdflatex is not installed")
    inputs = "".join(f"\\input{{{fragment}}}\\clearpage\n" for fragment in fragments)
    (folder / "paper.tex").write_text(
        f"\\documentclass[twocolumn]{{article}}\\usepackage{{{packages}}}{preamble}\n"
        f"\\begin{{document}}\n{inputs}\\end{{document}}\n"
    )
    command = ["pdflatex", "-draftmode", "-no-shell-escape", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    status = subprocess.run(command, cwd=folder, capture_output=True, timeout=120, check=False).returncode
    log = (folder / "paper.log").read_text(errors="replace")
    assert status == 0, log[-2000:]
    assert not re.findall(r"Overfull .*|Float too large.*|Missing character.*|.*multiply defined", log)
    return log
