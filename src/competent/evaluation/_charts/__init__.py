"""The drawing functions behind both the HTML report and the displays of ``competent.plot``.

Each takes a matplotlib ``Axes``, the data, and keyword arguments for its main matplotlib call.
Only ``svg.render_svg`` imports matplotlib, so an evaluation that draws nothing does not load it.
"""
