"""What can be attached to a primitive: post-ops, scales, zero points, dropout, modes."""
