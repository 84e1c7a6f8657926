"""What a log would have run in another layout, or with its steps fused. Nothing is timed here.

A log has no addresses, so a tensor is known only by its dims, type and layout. `layers` has
what the two rewrites share.
"""
