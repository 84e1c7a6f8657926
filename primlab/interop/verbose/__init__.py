"""oneDNN's verbose lines, and whole logs with their sums and findings.

Start with `log`. Its text comes from `sources`, and `markup` and `wraps` undo what pasting did to
it. `reader` puts the lines that `syntax` describes into a `transcript`, and `table` sums them up.
Each line names a `call`. `tensors` and `attributes` read its fields, and `problems` translates it
into a problem. `writer` goes the other way. `rewrites/` changes the layout or the fusion of a log.
"""
