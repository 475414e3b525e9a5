"""Findings and graphs as pictures: static SVG and HTML, each with a plain-text form."""
