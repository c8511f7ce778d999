"""CISCAL: self-representation with shared and view-specific parts. See docs/ciscal.md."""
