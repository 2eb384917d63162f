"""One model of a printed result, and its renderers: terminal, Markdown, LaTeX, HTML and plots."""
