"""The admin's pages. Each class can be registered on any AdminSite."""

from django.contrib import admin

from ..models import AuditEntry, Ban, Counter, Override, Summary
from .audit import AuditEntryAdmin
from .bans import BanAdmin
from .counters import CounterAdmin, OverviewLink
from .overrides import OverrideAdmin

__all__ = ["AuditEntryAdmin", "BanAdmin", "CounterAdmin", "OverrideAdmin", "OverviewLink"]

admin.site.register(Counter, CounterAdmin)
admin.site.register(AuditEntry, AuditEntryAdmin)
admin.site.register(Summary, OverviewLink)
admin.site.register(Ban, BanAdmin)
admin.site.register(Override, OverrideAdmin)
