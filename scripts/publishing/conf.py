"""Sphinx's settings for the site. make_site.py copies this file beside the pages."""

project = "cltoolkit"
extensions = ["myst_nb"]
nb_execution_mode = "off"
nb_merge_streams = True
myst_enable_extensions = ["dollarmath"]
myst_dmath_double_inline = True
myst_heading_anchors = 3
highlight_language = "none"
smartquotes = False  # they would turn the two hyphens of a flag into a dash
mathjax_path = "tex-svg-full.js"

html_title = "cltoolkit"
html_static_path = ["_static"]
html_copy_source = False
html_show_copyright = False
html_scaled_image_link = False
html_use_index = False
html_theme = "furo"
html_css_files = ["custom.css"]
html_js_files = ["pictures.js", "sliders.js"]
