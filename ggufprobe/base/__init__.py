"""What every layer uses: errors, units, folders, options, progress events and statistics."""
