"""Renders a report as one HTML page, with no script and nothing to fetch."""

from collections.abc import Callable, Mapping

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined


def render_page(package: str, filters: Mapping[str, Callable[..., str]], **values: object) -> str:
    """Fills the package's `page.html`, which extends `frame.html`. All text is escaped."""
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package, "."), PackageLoader(__name__, ".")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(filters, tick=lambda value: f"{value:,.10g}")
    return environment.get_template("page.html").render(values)
