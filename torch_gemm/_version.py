"""The one place that holds the version. pyproject.toml and CMake read this line."""

__version__ = "0.1.0"
