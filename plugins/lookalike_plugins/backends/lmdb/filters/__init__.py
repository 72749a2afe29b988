"""Filters on metadata, answered from columns in memory."""
