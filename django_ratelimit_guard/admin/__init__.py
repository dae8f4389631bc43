"""The admin's pages. Each class can be registered on any AdminSite."""

from django.contrib import admin

from ..models import AuditEntry, Counter, Summary
from .audit import AuditEntryAdmin
from .counters import CounterAdmin, OverviewLink

__all__ = ["AuditEntryAdmin", "CounterAdmin", "OverviewLink"]

admin.site.register(Counter, CounterAdmin)
admin.site.register(AuditEntry, AuditEntryAdmin)
admin.site.register(Summary, OverviewLink)
