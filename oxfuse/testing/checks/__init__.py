"""The fixed checks. Each function named `check_...` in these modules is one, and takes a Target."""
