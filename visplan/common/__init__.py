"""What every layer needs: errors, seeds, typed settings, safe files and pictures."""
