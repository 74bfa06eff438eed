"""Self-contained HTML pages, from templates/. Everything that is put in them is escaped."""

import jinja2

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("kvgate_reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


def render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(**values)
