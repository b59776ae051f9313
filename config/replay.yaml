# Profile that runs all four detectors, for a recording of unknown content.
format_version: 1
detectors: [switch, component, strand, safety]
