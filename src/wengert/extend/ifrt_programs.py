"""Not supported: programs for XLA's distributed runtime. Orbax imports this name."""

from typing import Any, NoReturn

from wengert._impl.api.unsupported import refuse

__all__ = ["ifrt_programs"]


class _Programs:
    def make_plugin_program(self, *args: Any, **kwargs: Any) -> NoReturn:
        refuse("extend.ifrt_programs", "They need XLA's distributed runtime.")

    make_plugin_compile_options = make_plugin_program


ifrt_programs = _Programs()
