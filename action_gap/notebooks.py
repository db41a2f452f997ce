"""Progress in a notebook. Rich's own live display would need ipywidgets there, and leave a widget in every cell."""

import html
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SECONDS_BETWEEN = 0.5


def in_notebook() -> bool:
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


@contextmanager
def live_output(lines: Callable[[], list[str]]) -> Iterator[None]:
    """One output that shows the current `lines`, from when there first are any. It is left empty."""
    from IPython.display import HTML, DisplayHandle

    is_over, output = threading.Event(), DisplayHandle()

    def refresh() -> None:
        show = output.display
        while not is_over.wait(_SECONDS_BETWEEN):
            if text := "\n".join(lines()):
                show(HTML(f"<pre>{html.escape(text)}</pre>"))
                show = output.update
        if show == output.update:
            output.update(HTML(""))

    (thread := threading.Thread(target=refresh, daemon=True)).start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
