"""Satellite orbits, their passes over a site, and the serving schedule of a cell.

Import each name from its module. Times named `*_s` are seconds after `Orbits.epoch`, lengths are in
km, and a satellite is an index into `Orbits.names`. Only `find_passes` imports pandas.

- `walker`: `Walker`, and the `PRESETS` by name.
- `loading`: `load_orbits(value)` returns the `Orbits` of a path, a `Walker`, a dict or a preset.
- `elements`: `Orbits` is immutable and compares by its `digest`. It has `epoch`, `names`,
  `altitudes_km`, `walker` and `source`. `load_orbits(orbits.to_dict())` restores it from JSON data.
  `orbits.to_seconds(start_time, duration_s)` converts a time, and rejects one far from the epoch.
  It calls `raenv.utils.times.parse_time`, which converts ISO 8601 text or a datetime to UTC.
- `geometry`: `Site(latitude_deg, longitude_deg)`. For arrays that broadcast together,
  `compute_ecef_states(orbits, satellites, times_s)` returns positions and velocities, and
  `compute_look_angles(orbits, site, satellites, times_s)` elevation, azimuth, range and range rate.
- `passes`: `compute_passes(orbits, site, mask_deg, start_s, end_s)` returns `Passes`, as cached
  arrays. `validate_coverage(orbits, site, mask_deg)` rejects a site that is never covered.
  `find_passes` is the public form, which returns a data frame.
- `schedule`: `compute_schedule(passes, start_s, end_s)` returns the `Schedule` of serving
  satellites and gaps, with its `coverage` and `mean_wait_s`. `find_schedule(orbits, site,
  mask_deg, start_s, end_s)` finds the passes too, up to the true end of a final gap.
  `extend_assignments` gives several satellites in view an index each.
"""
