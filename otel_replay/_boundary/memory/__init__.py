"""The program's memory, as far as a tool can reach it from its `self` and its arguments.

`receivers` and `twins` tell one `self` from another. `snapshot` finds what a call changed, and changes it
again in a replay that skips the call. `echoes` does the same for what can't wait until the call has ended.
`aliases` gives back the parts of a result that were the program's own objects.
"""
