"""Models behind an API, through their providers' own SDKs. Nothing else in visplan calls one."""
