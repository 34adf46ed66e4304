from pathlib import Path

import nbformat
from nbclient import NotebookClient

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_the_tour_runs_and_shows_mathematics_tables_and_plots(monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)  # the kernel then draws inline
    notebook = nbformat.read(EXAMPLES / "tour.ipynb", as_version=4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": EXAMPLES}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    mime_types = [mime_type for output in outputs for mime_type in output.get("data", {})]
    assert [
        mime_types.count(mime_type) for mime_type in ("text/latex", "text/html", "image/png")
    ] == [4, 1, 4]
    assert not [output for output in outputs if "Warning" in output.get("text", "")]
